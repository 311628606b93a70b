//! Passes the descriptor of shared memory to a peer on this host.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;

use byway_sys::os::{Descriptor, Error};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};

const RECEIVE: &str = "recvmsg(SCM_RIGHTS)";

/// Sends bytes over a connected Unix socket, with a descriptor.
pub(crate) fn send(socket: &Descriptor, bytes: &[u8], file: &Descriptor) -> Result<(), Error> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, files) = (SendAncillaryBuffer::new(&mut space), [file.as_fd()]);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let sent = net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL);
    sent.map(drop).map_err(Error::of("sendmsg(SCM_RIGHTS)"))
}

/// Takes the descriptor that comes with the bytes `expected`, and drops what comes before.
pub(crate) fn receive<const N: usize>(
    socket: &Descriptor,
    expected: [u8; N],
) -> Result<Descriptor, Error> {
    loop {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, mut bytes) = (RecvAncillaryBuffer::new(&mut space), [0; N]);
        let into = &mut [IoSliceMut::new(&mut bytes)];
        net::recvmsg(socket, into, &mut control, RecvFlags::CMSG_CLOEXEC)
            .map_err(Error::of(RECEIVE))?;
        if bytes == expected {
            let file = control.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut files) => files.next(),
                _ => None,
            });
            // The kernel drops a descriptor that there is no room for, and reports no error.
            return file.map(Descriptor::from).ok_or(Error { call: RECEIVE, errno: Errno::MFILE });
        }
    }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    // Up to 256 bytes come whole or not at all.
    getrandom(&mut bytes, GetRandomFlags::empty()).map_err(Error::of("getrandom"))?;
    Ok(bytes)
}

/// A socket at which to receive a descriptor from a peer that has no connection for it.
pub struct DescriptorSocket {
    socket: Descriptor,
    address: DescriptorAddress,
}

/// It travels in an authenticated message. Strangers can see the name, but not the password.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct DescriptorAddress {
    name: u128,
    password: [u8; 16],
}

fn socket() -> Result<Descriptor, Error> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Descriptor::open(|| net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None))
        .map_err(Error::of("socket"))
}

impl DescriptorAddress {
    fn unix(&self) -> SocketAddrUnix {
        let name = format!("byway-{:032x}", self.name);
        SocketAddrUnix::new_abstract_name(name.as_bytes()).expect("the name is short")
    }

    pub fn send(&self, file: &Descriptor) -> Result<(), Error> {
        let socket = socket()?;
        net::connect(&socket, &self.unix()).map_err(Error::of("connect"))?;
        send(&socket, &self.password, file)
    }
}

impl DescriptorSocket {
    pub fn open() -> Result<Self, Error> {
        let address =
            DescriptorAddress { name: u128::from_le_bytes(random()?), password: random()? };
        let socket = socket()?;
        net::bind(&socket, &address.unix()).map_err(Error::of("bind"))?;
        Ok(Self { socket, address })
    }

    pub fn address(&self) -> DescriptorAddress {
        self.address
    }

    /// Takes what has been sent already.
    pub fn receive(&self) -> Result<Descriptor, Error> {
        receive(&self.socket, self.address.password)
    }
}
