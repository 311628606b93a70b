//! A connected stream socket as a wire, for the talks before a pair has its own.

use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd};

use byway_sys::os::{self, Descriptor};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendFlags};

use crate::paths::{Hangup, Wire};

pub(crate) struct SocketWire(pub Descriptor);

impl Wire for SocketWire {
    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        let pieces = [IoSlice::new(head), IoSlice::new(body)];
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let sent = net::sendmsg(&self.0, &pieces, &mut SendAncillaryBuffer::default(), flags);
        sent.unwrap_or_else(|errno| {
            if !matches!(errno, Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) {
                // Makes sure that `read` comes to an end, and that the peer hears of it.
                let _ = net::shutdown(&self.0, net::Shutdown::Both);
            }
            0
        })
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Hangup> {
        match net::recv(&self.0, into, RecvFlags::DONTWAIT) {
            Ok((0, _)) => Err(Hangup::Closed),
            Ok((got, _)) => Ok(got),
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            Err(errno) => Err(Hangup::Broken(os::Error { call: "recv", errno })),
        }
    }

    fn eager_limit(&self, _single_copy: bool) -> usize {
        0
    }

    fn is_socket(&self) -> bool {
        true
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.as_fd())
    }
}
