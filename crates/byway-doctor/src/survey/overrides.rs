//! The settings of other libraries, from the environment and from the files that NCCL reads.

use std::env;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Open MPI's launcher passes its own keys in `OMPI_MCA_` variables, so only some are listed.
const PREFIXES: &str = "NCCL_ NVSHMEM_ UCX_ GLOO_ TP_ OMPI_MCA_btl OMPI_MCA_pml OMPI_MCA_smsc \
                        OMPI_MCA_oob_tcp CUDA_VISIBLE_DEVICES PYTORCH_CUDA_ALLOC_CONF";
const ENVIRONMENT: &str = "the environment";

/// A setting that is in force.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Override {
    /// The variable.
    pub name: String,
    /// Its value.
    pub value: String,
    /// The environment, or a file.
    pub origin: String,
    /// It names a file to be read, which is not there.
    pub dangling: bool,
}

impl Override {
    /// Whether `unset` removes it.
    pub(crate) fn is_in_environment(&self) -> bool {
        self.origin == ENVIRONMENT
    }
}

impl std::fmt::Display for Override {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={} (from {})", self.name, self.value, self.origin)
    }
}

pub(super) fn survey() -> Vec<Override> {
    let mut all: Vec<Override> = Vec::new();
    let mut add = |name: &str, value: &str, origin: &str| {
        let is_known = PREFIXES.split(' ').any(|prefix| name.starts_with(prefix));
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if is_known && is_word && all.iter().all(|earlier| earlier.name != name) {
            let is_read = ["NCCL_GRAPH_FILE", "NCCL_TOPO_FILE"].contains(&name);
            let dangling = is_read && !value.is_empty() && !Path::new(value).is_file();
            all.push(Override {
                name: name.into(),
                value: value.into(),
                origin: origin.into(),
                dangling,
            });
        }
    };
    for (name, value) in env::vars_os() {
        add(&name.to_string_lossy(), &value.to_string_lossy(), ENVIRONMENT);
    }
    for line in byway_sys::nccl_conf::lines() {
        add(&line.name, &line.value, &line.file.to_string_lossy());
    }
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all
}
