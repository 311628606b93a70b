//! Learns whether a replacement took effect. Each process in which one does sends a datagram.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use byway::front;

use super::{Library, Replacement, Variable};
use crate::launch::random_name;
use crate::text::say;

pub struct Reports {
    prefix: String,
    /// One each, since a socket's queue is short.
    sockets: Vec<(Library, UnixDatagram)>,
    named: Vec<Library>,
}

impl Reports {
    /// `None` if nothing is replaced.
    pub fn listen(replacement: &Replacement) -> io::Result<Option<Self>> {
        if replacement.libraries.is_empty() {
            return Ok(None);
        }
        let prefix = format!("byway-replaced-{}-", random_name()?);
        let bind = |&library: &Library| {
            let address = SocketAddr::from_abstract_name(prefix.clone() + library.name())?;
            let socket = UnixDatagram::bind_addr(&address)?;
            socket.set_nonblocking(true)?;
            Ok((library, socket))
        };
        let sockets = replacement.libraries.iter().map(bind).collect::<io::Result<_>>()?;
        Ok(Some(Self { prefix, sockets, named: replacement.named.clone() }))
    }

    /// Launchers may be nested, so it lists them all.
    pub fn variable(&self) -> Variable {
        let outer = std::env::var(front::REPORTS).unwrap_or_default();
        (front::REPORTS, format!("{} {outer}", self.prefix).trim_end().into())
    }

    /// Call it when the program has ended.
    pub fn warn_of_unused(self) {
        let used = self.sockets.iter().filter(|(_, socket)| socket.recv(&mut [0]).is_ok());
        let used: Vec<_> = used.map(|&(library, _)| library).collect();
        if used.is_empty() && self.named.is_empty() {
            warn("all", "used none of NCCL, Gloo and TensorPipe, or dropped its environment");
        }
        for library in self.named.into_iter().filter(|it| !used.contains(it)) {
            let why = match library {
                Library::Nccl => {
                    "made no communicator, or has NCCL linked statically, or was started without \
                     LD_PRELOAD"
                }
                Library::Gloo => {
                    "made no Gloo group, or its Python ignores PYTHONPATH (-E, -I or -S)"
                }
                Library::Tensorpipe => {
                    "did not reach init_rpc with that backend, or its Python ignores PYTHONPATH \
                     (-E, -I or -S)"
                }
                Library::Mpi => {
                    "did not call MPI_Init, or has MPI linked statically, or was started without \
                     LD_PRELOAD"
                }
            };
            warn(library.name(), why);
        }
    }
}

fn warn(name: &str, why: &str) {
    say(format_args!("--replace {name} never took effect on this machine: the program {why}"));
}
