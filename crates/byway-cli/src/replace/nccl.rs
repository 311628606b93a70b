//! Where byway's `libnccl.so.2` is: inside this program, or else beside it.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::Result;
use crate::launch::random_name;

#[cfg(feature = "nccl")]
const CARRIED: Option<&[u8]> = Some(include_bytes!(env!("CARRIED_NCCL")));
#[cfg(not(feature = "nccl"))]
const CARRIED: Option<&[u8]> = None;

/// Cargo's name for it.
const BUILT_AS: &str = "libbyway_nccl.so";

/// `package` is the folder of the Python package, if this program is part of it.
pub fn locate(package: Option<&Path>) -> Result<PathBuf> {
    if let Some(library) = CARRIED {
        return unpack(library, caches());
    }
    let path = match package {
        Some(package) => package.join(BUILT_AS),
        None => env::current_exe()?.with_file_name(BUILT_AS),
    };
    if !path.is_file() {
        return Err(format!(
            "this program does not carry the NCCL library, and there is no {path:?}; build that with \
             `cargo build -p byway-nccl`, or install the program with `--features nccl`"
        )
        .into());
    }
    Ok(path)
}

fn caches() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let own = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let last = env::temp_dir().join(format!("byway-{}", rustix::process::geteuid().as_raw()));
    own.map(|cache| cache.join("byway")).into_iter().chain([last]).collect()
}

/// Into the first folder that will do. The file is named after its bytes, so ranks may race.
fn unpack(library: &[u8], caches: Vec<PathBuf>) -> Result<PathBuf> {
    let name = format!("nccl-{}/libnccl.so.2", &blake3::hash(library).to_hex()[..16]);
    let mut refusals = Vec::new();
    for cache in caches {
        match write(library, &cache, &name) {
            Ok(path) => return Ok(path),
            Err(error) => refusals.push(format!("{cache:?}: {error}")),
        }
    }
    let refusals = refusals.join("; ");
    Err(format!("the NCCL library cannot be unpacked ({refusals}); set XDG_CACHE_HOME").into())
}

fn write(library: &[u8], cache: &Path, name: &str) -> io::Result<PathBuf> {
    let path = cache.join(name);
    super::check_preloadable(&path).map_err(io::Error::other)?;
    let make = |folder: &Path| DirBuilder::new().recursive(true).mode(0o700).create(folder);
    make(cache)?;
    // What is found there will be run.
    let (user, link, folder) =
        (rustix::process::geteuid().as_raw(), cache.symlink_metadata()?, cache.metadata()?);
    if link.uid() != user || folder.uid() != user || folder.mode() & 0o002 != 0 {
        return Err(io::Error::other("other users can write to it"));
    } else if rustix::fs::statvfs(cache)?.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("its file system is mounted noexec"));
    }
    if !fs::read(&path).is_ok_and(|found| found == library) {
        make(path.parent().expect("the name has a folder"))?;
        let draft = path.with_file_name(random_name()?);
        let written = File::create_new(&draft).and_then(|mut file| file.write_all(library));
        written
            .and_then(|()| fs::rename(&draft, &path))
            .inspect_err(|_| drop(fs::remove_file(&draft)))?;
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn unpacking_passes_over_unfit_folders_and_mends_a_damaged_copy() {
        let root = tempfile::tempdir().unwrap();
        let [open, spaced, good] = ["open", "a space", "good"].map(|it| root.path().join(it));
        fs::create_dir(&open).unwrap();
        fs::set_permissions(&open, fs::Permissions::from_mode(0o777)).unwrap();
        let refusal = unpack(b"one", vec![open.clone(), spaced.clone()]).unwrap_err().to_string();
        assert!(refusal.contains("other users") && refusal.contains("LD_PRELOAD"), "{refusal}");

        let path = unpack(b"one", vec![open, spaced, good.clone()]).unwrap();
        assert!(path.starts_with(&good) && path.ends_with("libnccl.so.2"));
        fs::write(&path, b"on").unwrap();
        assert_ne!(unpack(b"two", vec![good.clone()]).unwrap(), path);
        assert_eq!(unpack(b"one", vec![good]).unwrap(), path);
        assert_eq!(fs::read(path).unwrap(), b"one");
    }
}
