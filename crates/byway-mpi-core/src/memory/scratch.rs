//! Host memory for packed data. Large buffers are used again, since faulting one in costs more than filling it.

use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

use byway_base::thread::Locked;

use crate::error::{Class, Result};

/// Shorter ones are left to the allocator.
const SHORTEST_KEPT: usize = 4 << 10;
/// How many are kept, and their bytes in all.
const MOST_KEPT: usize = 64;
const MOST_BYTES: usize = 128 << 20;

static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// Its bytes do not move, and at first they may be any.
pub(crate) struct Scratch {
    bytes: Vec<u8>,
    len: usize,
}

impl Scratch {
    pub fn new(len: usize) -> Result<Self> {
        if len < SHORTEST_KEPT {
            return Ok(vec![0; len].into());
        }
        let mut spare = SPARE.locked();
        if let Some(at) =
            spare.iter().rposition(|it| (len..len.saturating_mul(2)).contains(&it.len()))
        {
            return Ok(Self { bytes: spare.remove(at), len });
        }
        drop(spare);
        let lack = |lack| Class::NoMem.because(byway::Error::from(lack).to_string());
        byway_base::alloc::zeroed(len).map(Self::from).map_err(lack)
    }
}

impl From<Vec<u8>> for Scratch {
    fn from(bytes: Vec<u8>) -> Self {
        Self { len: bytes.len(), bytes }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if (SHORTEST_KEPT..=MOST_BYTES).contains(&self.bytes.len()) {
            let mut spare = SPARE.locked();
            spare.push(std::mem::take(&mut self.bytes));
            while spare.len() > MOST_KEPT || spare.iter().map(Vec::len).sum::<usize>() > MOST_BYTES
            {
                spare.remove(0);
            }
        }
    }
}

impl Deref for Scratch {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}
