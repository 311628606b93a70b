//! `--beside nccl`: finds the library, says which it is, and joins its ranks.

mod calls;
mod one_gpu;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fmt};

use byway::World;
use byway_sys::cuda::Context;
use byway_sys::nccl::{Communicator, Nccl, UniqueId};
use serde::Serialize;

use crate::Result;
pub use calls::{calls, data_type};
pub use one_gpu::restart_with_settings;

const FILE: &str = "libnccl.so.2";

/// A library with NCCL's interface, and what a report says of it.
#[derive(Serialize)]
pub struct Loaded {
    #[serde(skip)]
    library: &'static Nccl,
    version: String,
    path: String,
    /// It is byway's replacement, and not NCCL.
    is_byway: bool,
    /// The `NCCL_*` variables that are set.
    settings: BTreeMap<String, String>,
}

impl Loaded {
    /// The given file, or else the one that the loader finds, or else that of Python's wheel.
    pub fn find(given: Option<&Path>) -> Result<Self> {
        let open = |file: &Path| {
            let library = Nccl::open(path::absolute(file)?.as_os_str());
            Result::Ok(library.map_err(|why| format!("cannot load {file:?} as NCCL: {why}"))?)
        };
        let library = match given {
            Some(file) => open(file)?,
            None => Nccl::open(OsStr::new(FILE)).or_else(|why| {
                open(&in_wheel().ok_or(format!(
                    "NCCL was not found ({why}), and Python has no nvidia-nccl wheel; give its file with --nccl"
                ))?)
            })?,
        };
        let lossy = |text: OsString| text.to_string_lossy().into_owned();
        let variables = env::vars_os().map(|(name, value)| (lossy(name), lossy(value)));
        Ok(Self {
            library,
            version: library.version()?,
            path: library.path().map_or(FILE.into(), |path| lossy(path.into())),
            is_byway: library.is_byway(),
            settings: variables.filter(|(name, _)| name.starts_with("NCCL_")).collect(),
        })
    }

    /// Makes a communicator of the world's ranks.
    pub fn join(&self, world: &World, context: &'static Context) -> Result<Communicator> {
        let mut id = if world.rank() == 0 { self.library.unique_id()? } else { UniqueId([0; 128]) };
        world.broadcast(&mut id.0, 0)?;
        Ok(self.library.join(context, id, world.size(), world.rank())?)
    }
}

impl fmt::Display for Loaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { version, path, .. } = self;
        match self.is_byway {
            true => write!(f, "NOT NCCL: {path} is byway's own replacement for NCCL {version}")?,
            false => write!(f, "NCCL {version} from {path}")?,
        }
        let mut lead = ", with";
        for (name, value) in &self.settings {
            write!(f, "{} {name}={value}", std::mem::take(&mut lead))?;
        }
        Ok(())
    }
}

/// Where `pip install nvidia-nccl-cu13`, or PyTorch, has put it.
fn in_wheel() -> Option<PathBuf> {
    let code = "import importlib.util as it, os, sys
folder = next(iter(it.find_spec('nvidia.nccl').submodule_search_locations))
sys.stdout.buffer.write(os.fsencode(folder))";
    let found =
        Command::new(crate::python()).args(["-c", code]).stdin(Stdio::null()).output().ok()?;
    let folder = PathBuf::from(OsString::from_vec(found.stdout));
    found.status.success().then(|| folder.join("lib").join(FILE))
}
