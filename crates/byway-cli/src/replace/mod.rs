//! `byway run --replace`: has an unedited program use byway in another library's place.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, io};

use byway::front;

use crate::Result;
use crate::carried::{NCCL, check_preloadable};
use crate::launch::random_name;
use crate::text::say;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Library {
    /// `libnccl.so.2`, in any program that loads it
    Nccl,
    /// The agent of `torch.distributed.rpc`
    Tensorpipe,
}

pub struct Replacement {
    library: Library,
    /// For the program.
    pub variables: Vec<(&'static str, OsString)>,
    /// Each process in which it has taken effect sends a datagram here.
    reports: UnixDatagram,
}

impl Replacement {
    /// `package` is the folder of the Python package, if this program is part of it.
    pub fn prepare(library: Library, package: Option<&Path>) -> Result<Self> {
        let name = format!("byway-replaced-{}", random_name()?);
        let reports = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        reports.set_nonblocking(true)?;
        let variables = match library {
            Library::Nccl => {
                let file = NCCL.locate(package)?;
                check_preloadable(&file)?;
                let program = match front::program() {
                    Some(command) => command.join(OsStr::new("\n")),
                    None => env::current_exe()?.into(),
                };
                vec![
                    first_on("LD_PRELOAD", file),
                    (front::NCCL_PROGRAM, program),
                    (front::NCCL_REPORTS, name.into()),
                ]
            }
            Library::Tensorpipe => {
                let folder =
                    package.map_or_else(installed_package, |it| Ok(it.into()))?.join("_replace");
                env::join_paths([&folder]).map_err(|_| {
                    format!("{folder:?} cannot go on PYTHONPATH, since it has a colon")
                })?;
                vec![first_on("PYTHONPATH", folder), ("_BYWAY_REPLACED", name.into())]
            }
        };
        Ok(Self { library, variables, reports })
    }

    /// Call it when the program has ended.
    pub fn warn_if_unused(self) {
        if self.reports.recv(&mut [0]).is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock) {
            say(match self.library {
                Library::Nccl => {
                    "--replace nccl never took effect on this machine: the program made no \
                     communicator, or has NCCL linked statically, or was started without LD_PRELOAD"
                }
                Library::Tensorpipe => {
                    "--replace tensorpipe never took effect on this machine: the program did not reach \
                     init_rpc with that backend, or its Python ignores PYTHONPATH (-E, -I or -S)"
                }
            });
        }
    }
}

/// `byway nccl-path`.
pub fn print_nccl_path(package: Option<&Path>) -> Result<ExitCode> {
    let file = NCCL.locate(package)?;
    io::stdout().write_all(&[file.as_os_str().as_encoded_bytes(), b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}

/// A variable that holds a list, with one more entry in front.
fn first_on(name: &'static str, entry: PathBuf) -> (&'static str, OsString) {
    let rest = env::var_os(name).filter(|it| !it.is_empty());
    (name, Vec::from_iter([entry.into()].into_iter().chain(rest)).join(OsStr::new(":")))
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
