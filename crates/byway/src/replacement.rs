//! What a library that stands in for another has to do with the `byway` program.

use std::ffi::OsString;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::{env, io};

use byway_transport::helper::set_program;

/// What `byway run --replace` tells a replacement. Each word of this, with the library's name after
/// it, is an abstract socket that is to hear of its use.
pub const REPORTS: &str = "_BYWAY_REPORTS";
/// The command that runs the `byway` program, with colons between its words.
pub const PROGRAM: &str = "_BYWAY_PROGRAM";

/// A program has begun to use this library, in the place of the one called `name`.
pub fn begin_replacing(name: &str) {
    for prefix in env::var(REPORTS).unwrap_or_default().split_whitespace() {
        // The launcher may be gone, or on another machine.
        let _ = report(prefix, name);
    }
    if let Some(command) = named_program().or_else(program_beside) {
        set_program(command);
    }
}

/// Tells `byway run --replace` that it has taken effect.
fn report(prefix: &str, name: &str) -> io::Result<usize> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket
        .send_to_addr(name.as_bytes(), &SocketAddr::from_abstract_name(format!("{prefix}{name}"))?)
}

fn named_program() -> Option<Vec<OsString>> {
    Some(env::split_paths(&env::var_os(PROGRAM)?).map(OsString::from).collect())
}

fn program_beside() -> Option<Vec<OsString>> {
    let program = byway_sys::os::own_library()?.canonicalize().ok()?.with_file_name("byway");
    program.is_file().then(|| vec![program.into()])
}
