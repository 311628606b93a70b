//! Where the libraries and headers of byway's fronts are: inside this program, or else beside it.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::Result;
use crate::launch::random_name;

/// A shared library of one of byway's fronts.
pub struct Library {
    /// The end of its crate's name.
    front: &'static str,
    /// The feature that has the program carry it.
    feature: &'static str,
    /// Its name once it is unpacked.
    file: &'static str,
    bytes: Option<&'static [u8]>,
}

macro_rules! library {
    ($name:ident, $front:literal, $feature:literal, $file:literal) => {
        pub const $name: Library = Library {
            front: $front,
            feature: $feature,
            file: $file,
            #[cfg(feature = $feature)]
            bytes: Some(include_bytes!(env!(concat!("CARRIED_", $front)))),
            #[cfg(not(feature = $feature))]
            bytes: None,
        };
    };
}
library!(MPI, "mpi", "mpi", "libmpi.so.12");
library!(NCCL, "nccl", "nccl", "libnccl.so.2");
library!(NCCL_NET, "nccl-net", "nccl", "libnccl-net-byway.so");
library!(NVSHMEM, "nvshmem", "nvshmem", "libbyway_nvshmem.so");

impl Library {
    /// `package` is the folder of the Python package, if this program is part of it.
    pub fn locate(&self, package: Option<&Path>) -> Result<PathBuf> {
        let Self { front, feature, file, bytes } = *self;
        if let Some(bytes) = bytes {
            return Ok(unpack(front, &[(file, bytes)])?.join(file));
        }
        let path = self.built(package)?;
        if !path.is_file() {
            let name = front.to_ascii_uppercase();
            return Err(format!(
                "this program does not carry the {name} library, and there is no {path:?}; build that with \
                 `cargo build -p byway-{front}`, or install the program with `--features {feature}`"
            )
            .into());
        }
        Ok(path)
    }

    pub fn exists(&self, package: Option<&Path>) -> bool {
        self.bytes.is_some() || self.built(package).is_ok_and(|it| it.is_file())
    }

    fn built(&self, package: Option<&Path>) -> io::Result<PathBuf> {
        let name = format!("libbyway_{}.so", self.front.replace('-', "_"));
        Ok(match package {
            Some(package) => package.join(name),
            None => env::current_exe()?.with_file_name(name),
        })
    }
}

/// Gives a folder in the user's cache that has these files.
pub fn unpack(topic: &str, files: &[(&str, &[u8])]) -> Result<PathBuf> {
    unpack_in(topic, files, caches())
}

fn caches() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let own = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let last = env::temp_dir().join(format!("byway-{}", rustix::process::geteuid().as_raw()));
    own.map(|cache| cache.join("byway")).into_iter().chain([last]).collect()
}

/// Into the first cache that will do. The folder is named after the bytes, so ranks may race.
fn unpack_in(topic: &str, files: &[(&str, &[u8])], caches: Vec<PathBuf>) -> Result<PathBuf> {
    let mut hasher = blake3::Hasher::new();
    files.iter().for_each(|(_, bytes)| _ = hasher.update(bytes));
    let name = format!("{topic}-{}", &hasher.finalize().to_hex()[..16]);
    let mut refusals = Vec::new();
    for cache in caches {
        let folder = cache.join(&name);
        match files.iter().try_for_each(|(file, bytes)| write(bytes, &cache, &folder.join(file))) {
            Ok(()) => return Ok(folder),
            Err(error) => refusals.push(format!("{cache:?}: {error}")),
        }
    }
    let (topic, refusals) = (topic.to_ascii_uppercase(), refusals.join("; "));
    Err(format!("the files for {topic} cannot be unpacked ({refusals}); set XDG_CACHE_HOME").into())
}

fn write(bytes: &[u8], cache: &Path, path: &Path) -> io::Result<()> {
    check_preloadable(path).map_err(io::Error::other)?;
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
    if !fs::read(path).is_ok_and(|found| found == bytes) {
        make(path.parent().expect("the name has a folder"))?;
        let draft = path.with_file_name(random_name()?);
        let written = File::create_new(&draft).and_then(|mut file| file.write_all(bytes));
        written
            .and_then(|()| fs::rename(&draft, path))
            .inspect_err(|_| drop(fs::remove_file(&draft)))?;
    }
    Ok(())
}

pub fn check_preloadable(file: &Path) -> std::result::Result<(), String> {
    match file.as_os_str().as_encoded_bytes().iter().any(|byte| b": ".contains(byte)) {
        true => Err(format!("{file:?} cannot go on LD_PRELOAD, since it has a space or a colon")),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn unpack(bytes: &[u8], caches: Vec<PathBuf>) -> Result<PathBuf> {
        Ok(unpack_in("nccl", &[("libnccl.so.2", bytes)], caches)?.join("libnccl.so.2"))
    }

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
