//! `byway run --replace`: has an unedited program use byway in another library's place.

use std::ffi::OsString;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use crate::Result;
use crate::launch::random_name;
use crate::text::say;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Library {
    /// The agent of `torch.distributed.rpc`
    Tensorpipe,
}

pub struct Replacement {
    /// For the program.
    pub variables: Vec<(&'static str, OsString)>,
    /// Each process in which it has taken effect sends a datagram here.
    reports: UnixDatagram,
}

impl Replacement {
    /// `package` is the folder of the Python package, if this program is part of it.
    pub fn prepare(library: Library, package: Option<&Path>) -> Result<Self> {
        let Library::Tensorpipe = library;
        let folder = package.map_or_else(installed_package, |it| Ok(it.into()))?.join("_replace");
        let mut path = env::join_paths([&folder])
            .map_err(|_| format!("{folder:?} cannot go on PYTHONPATH, since it has a colon"))?;
        if let Some(rest) = env::var_os("PYTHONPATH").filter(|it| !it.is_empty()) {
            path.extend([":".into(), rest]);
        }
        let name = format!("byway-replaced-{}", random_name()?);
        let reports = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        reports.set_nonblocking(true)?;
        Ok(Self {
            variables: vec![("PYTHONPATH", path), ("_BYWAY_REPLACED", name.into())],
            reports,
        })
    }

    /// Call it when the program has ended.
    pub fn warn_if_unused(self) {
        if self.reports.recv(&mut [0]).is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock) {
            say(
                "--replace tensorpipe never took effect on this machine: the program did not reach \
                 init_rpc with that backend, or its Python ignores PYTHONPATH (-E, -I or -S)",
            );
        }
    }
}

fn installed_package() -> Result<PathBuf> {
    let code = "import importlib.util as it, os, sys
sys.stdout.buffer.write(os.fsencode(os.path.dirname(it.find_spec('byway').origin)))";
    match Command::new("python3").args(["-c", code]).stdin(Stdio::null()).output() {
        Ok(found) if found.status.success() => Ok(OsString::from_vec(found.stdout).into()),
        _ => {
            Err("--replace tensorpipe needs byway's Python package, which python3 does not find; \
                  install it, and use the `byway` program that comes with it"
                .into())
        }
    }
}
