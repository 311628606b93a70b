//! What a user learns of a message.

use byway_proto::route::Memory;
use byway_transport::paths::Path;

/// How a send or a receive went. Of a collective it has this rank, and the length of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The rank at the other end.
    pub peer: usize,
    /// The message's tag.
    pub tag: u64,
    /// The bytes in all of the message's parts.
    pub len: usize,
    /// The path that carried the largest part. `None` for a message to oneself.
    pub path: Option<Path>,
}

#[doc(hidden)]
impl Status {
    #[inline(always)]
    pub fn new(peer: usize, tag: u64, len: usize, path: Option<Path>) -> Self {
        Self { peer, tag, len, path }
    }
}

/// A message that is waiting to be received.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The rank that sent it.
    pub source: usize,
    /// Its tag.
    pub tag: u64,
    /// The header given to `Group::send_parts`, or nothing.
    pub header: Vec<u8>,
    /// Its buffers, in order.
    pub parts: Vec<Part>,
}

impl Envelope {
    /// The bytes in all the parts.
    pub fn len(&self) -> usize {
        self.parts.iter().map(|part| part.len).sum()
    }

    /// Whether the parts hold no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// One buffer of a waiting message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Part {
    /// Its length in bytes.
    pub len: usize,
    /// Where the sender has it. It can be received into either kind.
    pub memory: Memory,
}
