//! `byway nvshmem-flags` and `byway mpi-flags`.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use crate::Result;
use crate::carried::{self, MPI, NVSHMEM};

macro_rules! headers {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../../byway-nvshmem/include/", $name)))),*]
    };
}

const HEADERS: &[(&str, &str)] = &headers!(
    "nvshmem.h" "nvshmemx.h" "byway/calls.h" "byway/library.h" "byway/module.cuh" "byway/types.h" "byway/waits.h"
);

pub fn print_nvshmem(package: Option<&Path>) -> Result<ExitCode> {
    let library = NVSHMEM.locate(package)?;
    let headers = HEADERS.iter().chain(&byway::heap::HEADERS);
    let headers: Vec<_> = headers.map(|(name, text)| (*name, text.as_bytes())).collect();
    let include = carried::unpack("nvshmem", &headers)?;
    let (include, folder) = (word(&include)?, word(library.parent().expect("it is a file"))?);
    writeln!(io::stdout(), "-I{include} -L{folder} -lbyway_nvshmem -Xlinker -rpath={folder}")?;
    Ok(ExitCode::SUCCESS)
}

/// The library goes beside the header, under the name by which a program then asks for it.
pub fn print_mpi(package: Option<&Path>) -> Result<ExitCode> {
    let header = include_bytes!("../../byway-mpi/include/mpi.h");
    let library = std::fs::read(MPI.locate(package)?)?;
    let folder = carried::unpack("mpi", &[("mpi.h", header), ("libmpi.so.12", &library)])?;
    let folder = word(&folder)?;
    writeln!(io::stdout(), "-I{folder} -L{folder} -l:libmpi.so.12 -Xlinker -rpath={folder}")?;
    Ok(ExitCode::SUCCESS)
}

/// The flags pass through a shell's `$(...)`, and through nvcc's own shell.
fn word(folder: &Path) -> Result<&str> {
    let is_plain = |it: char| it.is_alphanumeric() || "/._-+@".contains(it);
    folder.to_str().filter(|text| text.chars().all(is_plain)).ok_or_else(|| {
        format!("{folder:?} cannot be part of a compiler's flag, which has only letters, digits and /._-+@").into()
    })
}
