//! `byway env`: the variables of `byway run --replace` and `--plugin`, for a job that something else starts.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;

use crate::Result;
use crate::plugin::{self, Plugin};
use crate::replace::{Choice, Replacement};
use crate::text::{print_json, print_lines, printable};

#[derive(clap::Args)]
pub struct Options {
    /// The libraries that byway replaces. Without --plugin the default is all
    #[arg(long, value_name = "LIBRARY", value_delimiter = ',')]
    replace: Vec<Choice>,
    /// The library that is kept, and that byway plugs into
    #[arg(long, value_name = "LIBRARY")]
    plugin: Option<Plugin>,
    /// Print NAME=VALUE with no quotes, for `docker run --env-file` and .deepspeed_env
    #[arg(long, conflicts_with = "json")]
    plain: bool,
    /// Print one JSON object, whose `env` maps names to values
    #[arg(long)]
    json: bool,
}

pub fn main(options: &Options, package: Option<&Path>) -> Result<ExitCode> {
    let is_default = options.replace.is_empty() && options.plugin.is_none();
    let replaced = if is_default { &[Choice::All] } else { &options.replace[..] };
    let plugged = plugin::variables(options.plugin, replaced, package)?;
    let replacement = Replacement::prepare(replaced, package)?;
    let mut variables = BTreeMap::new();
    for (name, value) in replacement.variables().iter().chain(&plugged) {
        // A line break would begin another setting.
        let text = value.to_str().filter(|text| printable(text) == *text);
        variables
            .insert(*name, text.ok_or_else(|| format!("{name} is not plain text: {value:?}"))?);
    }
    if options.json {
        print_json(BTreeMap::from([("env", variables)]))?;
        return Ok(ExitCode::SUCCESS);
    }
    let line = |(name, value)| match options.plain {
        true => Ok(format!("{name}={value}")),
        false => Ok(format!("export {name}={};", shlex::try_quote(value)?)),
    };
    print_lines(&variables.into_iter().map(line).collect::<Result<Vec<_>>>()?)?;
    Ok(ExitCode::SUCCESS)
}
