//! A connected stream socket as a wire.

use std::io::IoSlice;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use byway_proto::frame::MAX_EAGER;
use byway_sys::os;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendFlags};

use crate::paths::{Hangup, Wire};

const SEND: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);
/// Up to here, joining the pieces of a frame costs less than handing the kernel two.
const JOIN: usize = 2048;

pub(crate) struct SocketWire {
    socket: OwnedFd,
    /// Lets one call fetch a header with its body, and the frames after it.
    ahead: Box<[u8]>,
    unread: Range<usize>,
    joined: Vec<u8>,
}

impl SocketWire {
    /// A wire that takes up to `ahead` bytes from the socket before they are asked for.
    pub(crate) fn new(socket: OwnedFd, ahead: usize) -> Self {
        Self {
            socket,
            ahead: vec![0; ahead].into(),
            unread: 0..0,
            joined: Vec::with_capacity(JOIN),
        }
    }
}

impl AsFd for SocketWire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn receive(socket: &OwnedFd, into: &mut [u8]) -> Result<usize, Hangup> {
    match net::recv(socket, into, RecvFlags::DONTWAIT) {
        Ok((0, _)) => Err(Hangup::Closed),
        Ok((got, _)) => Ok(got),
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        Err(errno) => Err(Hangup::Broken(os::Error { call: "recv", errno })),
    }
}

impl Wire for SocketWire {
    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        let sent = if head.len() + body.len() <= JOIN {
            self.joined.clear();
            self.joined.extend_from_slice(head);
            self.joined.extend_from_slice(body);
            net::send(&self.socket, &self.joined, SEND)
        } else {
            let pieces = [IoSlice::new(head), IoSlice::new(body)];
            net::sendmsg(&self.socket, &pieces, &mut SendAncillaryBuffer::default(), SEND)
        };
        sent.unwrap_or_else(|errno| {
            if !matches!(errno, Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) {
                // Makes sure that `read` comes to an end, and that the peer hears of it.
                let _ = net::shutdown(&self.socket, net::Shutdown::Both);
            }
            0
        })
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Hangup> {
        if self.unread.is_empty() {
            if into.len() >= self.ahead.len() {
                return receive(&self.socket, into);
            }
            self.unread = 0..receive(&self.socket, &mut self.ahead)?;
        }
        let len = into.len().min(self.unread.len());
        into[..len].copy_from_slice(&self.ahead[self.unread.start..][..len]);
        self.unread.start += len;
        Ok(len)
    }

    fn eager_limit(&self, single_copy: bool) -> usize {
        if single_copy { 64 << 10 } else { MAX_EAGER }
    }

    fn is_socket(&self) -> bool {
        true
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }

    fn arm(&mut self, _blocked: bool) -> bool {
        self.unread.is_empty()
    }

    fn is_delivered(&self) -> bool {
        !os::unacknowledged_bytes(&self.socket).is_ok_and(|bytes| bytes > 0)
    }
}
