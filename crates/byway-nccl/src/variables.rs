//! NCCL's variables.

use std::sync::LazyLock;

use byway_sys::nccl_conf;

/// From the environment, or else from NCCL's files. An empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    static FILED: LazyLock<Vec<nccl_conf::Line>> = LazyLock::new(nccl_conf::lines);
    let filed = || FILED.iter().find(|it| it.name == name).map(|it| it.value.clone());
    let value = std::env::var_os(name).map(|it| it.to_string_lossy().into()).or_else(filed)?;
    Some(value.trim().to_owned()).filter(|it| !it.is_empty())
}
