//! Has a program's own NCCL use byway as its network.

use std::path::Path;

use byway_sys::nccl_conf::variable;

use crate::Result;
use crate::carried::NCCL_NET;
use crate::replace::{Choice, Variable};

/// NCCL silently ignores a longer path.
const LONGEST_PATH: usize = 254;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Plugin {
    /// NCCL keeps its kernels, and byway carries its traffic between hosts
    Nccl,
}

/// `package` is the folder of the Python package, if this program is part of it.
pub fn variables(
    plugin: Option<Plugin>,
    replaced: &[Choice],
    package: Option<&Path>,
) -> Result<Vec<Variable>> {
    let Some(Plugin::Nccl) = plugin else { return Ok(Vec::new()) };
    if replaced.iter().any(|it| [Choice::All, Choice::Nccl].contains(it)) {
        return Err("--plugin nccl keeps NCCL, so --replace cannot name nccl or all".into());
    }
    if let Some(name) = variable("NCCL_NET").filter(|it| !it.eq_ignore_ascii_case("byway")) {
        return Err(format!("NCCL_NET={name:?} would keep NCCL from the plugin; unset it").into());
    }
    let library = NCCL_NET.locate(package)?.into_os_string();
    if library.len() > LONGEST_PATH || library.as_encoded_bytes().contains(&b',') {
        let rule = format!("it has a comma, or more than {LONGEST_PATH} bytes");
        return Err(format!("NCCL cannot load the plugin at {library:?}, since {rule}").into());
    }
    let mut variables = vec![("NCCL_NET_PLUGIN", library.clone())];
    // NCCL takes only one, and a site's may hold all of its settings.
    if variable("NCCL_ENV_PLUGIN").is_none() {
        variables.push(("NCCL_ENV_PLUGIN", library));
    }
    Ok(variables)
}
