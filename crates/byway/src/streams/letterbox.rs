//! Hands a descriptor to a rank of this host, whose address has come in an authenticated message.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;

use byway_sys::os::{Descriptor, Error};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};

/// Strangers can see the name, but not the password.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Address {
    name: u128,
    password: [u8; 16],
}

pub(super) struct Letterbox {
    socket: Descriptor,
    pub address: Address,
}

pub(super) fn random() -> Result<[u8; 16], Error> {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty()).map_err(Error::of("getrandom"))?;
    Ok(bytes)
}

fn socket() -> Result<Descriptor, Error> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Descriptor::open(|| net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None))
        .map_err(Error::of("socket"))
}

impl Address {
    fn unix(&self) -> SocketAddrUnix {
        let name = format!("byway-{:032x}", self.name);
        SocketAddrUnix::new_abstract_name(name.as_bytes()).expect("the name is short")
    }

    pub(super) fn post(&self, file: &Descriptor) -> Result<(), Error> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, files) = (SendAncillaryBuffer::new(&mut space), [file.as_fd()]);
        control.push(SendAncillaryMessage::ScmRights(&files));
        let letter = [IoSlice::new(&self.password)];
        net::sendmsg_addr(socket()?, &self.unix(), &letter, &mut control, SendFlags::NOSIGNAL)
            .map(drop)
            .map_err(Error::of("sendmsg(SCM_RIGHTS)"))
    }
}

impl Letterbox {
    pub(super) fn open() -> Result<Self, Error> {
        let address = Address { name: u128::from_le_bytes(random()?), password: random()? };
        let socket = socket()?;
        net::bind(&socket, &address.unix()).map_err(Error::of("bind"))?;
        Ok(Self { socket, address })
    }

    /// Takes what has been posted already.
    pub(super) fn take(&self) -> Result<Descriptor, Error> {
        const CALL: &str = "recvmsg(SCM_RIGHTS)";
        loop {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let (mut control, mut password) = (RecvAncillaryBuffer::new(&mut space), [0; 16]);
            let letter = &mut [IoSliceMut::new(&mut password)];
            net::recvmsg(&self.socket, letter, &mut control, RecvFlags::CMSG_CLOEXEC)
                .map_err(Error::of(CALL))?;
            if password == self.address.password {
                let file = control.drain().find_map(|message| match message {
                    RecvAncillaryMessage::ScmRights(mut files) => files.next(),
                    _ => None,
                });
                // The kernel drops a descriptor that there is no room for, and reports no error.
                let errno = rustix::io::Errno::MFILE;
                return file.map(Descriptor::from).ok_or(Error { call: CALL, errno });
            }
        }
    }
}
