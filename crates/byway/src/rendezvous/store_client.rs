//! A client of PyTorch's `TCPStore`, as of PyTorch 2.2.
//!
//! A request is a command byte and its arguments. Keys and values follow their 64-bit lengths, and
//! numbers are in the machine's byte order.

use std::io::{self, Write};
use std::net::TcpStream;

use super::message::MAX_BODY;
use super::tcp_client::receive;
use byway_base::clock::Instant;

const VALIDATE: u8 = 0;
const SET: u8 = 1;
const COMPARE_SET: u8 = 2;
const ADD: u8 = 4;
const DELETE_KEY: u8 = 8;
const MAGIC: u32 = 0x3C85_F7CE;

/// No value of byway's is this.
const ABSENT: &[u8] = b"?";

pub(super) struct Store {
    stream: TcpStream,
    deadline: Instant,
}

impl Store {
    /// Every later call fails past `deadline`.
    pub fn open(mut stream: TcpStream, deadline: Instant) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.write_all(&[&[VALIDATE][..], &MAGIC.to_ne_bytes()].concat())?;
        Ok(Self { stream, deadline })
    }

    /// The store does not reply. It has the value once a later call returns.
    pub fn set(&mut self, key: &str, value: &[u8]) -> io::Result<()> {
        self.request(SET, key, &[sized(value)])
    }

    /// Reads by a comparison that changes nothing: its reply is the value, or for a missing key
    /// the value compared with. A plain read of a missing key throws in the older of the servers.
    pub fn get(&mut self, key: &str) -> io::Result<Option<Vec<u8>>> {
        self.request(COMPARE_SET, key, &[sized(ABSENT), sized(ABSENT)])?;
        let len = self.number()? as usize;
        if len > 2 * MAX_BODY {
            return Err(io::Error::other("the port is taken by a program that is not a store"));
        }
        Ok(Some(self.bytes(len)?).filter(|value| value != ABSENT))
    }

    /// Adds one to a counter that starts at zero, and returns the sum.
    pub fn count(&mut self, key: &str) -> io::Result<u64> {
        self.request(ADD, key, &[1u64.to_ne_bytes().into()])?;
        self.number()
    }

    pub fn delete(&mut self, key: &str) -> io::Result<()> {
        self.request(DELETE_KEY, key, &[])?;
        self.number().map(drop)
    }

    fn request(&mut self, command: u8, key: &str, rest: &[Vec<u8>]) -> io::Result<()> {
        let request = [vec![command], sized(format!("/byway/{key}").as_bytes()), rest.concat()];
        self.stream.set_write_timeout(Some((self.deadline - Instant::now()).max(super::GRACE)))?;
        self.stream.write_all(&request.concat())
    }

    fn number(&mut self) -> io::Result<u64> {
        let bytes = self.bytes(size_of::<u64>())?;
        Ok(u64::from_ne_bytes(bytes.try_into().expect("as many bytes as were asked for")))
    }

    fn bytes(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        receive(&self.stream, &mut bytes, len, self.deadline)?;
        Ok(bytes)
    }
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_ne_bytes(), bytes].concat()
}
