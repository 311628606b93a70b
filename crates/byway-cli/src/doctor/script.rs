//! `--env`: the remedies as a shell's commands, or as Python for TensorPipe.
//!
//! Standard output has no comments, so it also survives an `eval` without quotes.

use std::io;

use byway_causes::Library;
use byway_doctor::remedies::{Change, Remedies};

use crate::text;

/// In TensorPipe's own order of preference.
const TRANSPORTS: &[&str] = &["shm", "ibv", "uv"];
const CHANNELS: &[&str] =
    &["cma", "mpt_uv", "basic", "cuda_xth", "cuda_ipc", "cuda_gdr", "cuda_basic"];

pub fn print(library: Library, remedies: &Remedies) -> io::Result<()> {
    let name = library.name();
    if !remedies.cured.is_empty() {
        text::say(format_args!("these settings for {name} answer: {}", remedies.cured.join(", ")));
    }
    if !remedies.uncured.is_empty() {
        let causes = remedies.uncured.join(", ");
        text::say(format_args!(
            "no setting of {name} answers: {causes}. `byway doctor` has the fixes"
        ));
    } else if remedies.cured.is_empty() {
        text::say(format_args!("nothing that was found calls for a setting of {name}"));
    }
    text::print_lines(&if library == Library::TensorPipe {
        python(remedies)
    } else {
        shell(remedies)
    })
}

/// The changes that every host needs, and each host with those that only some do.
fn split(remedies: &Remedies) -> (Vec<&Change>, Vec<(&str, Vec<&Change>)>) {
    let hosts = &remedies.hosts;
    let is_common = |change: &&Change| hosts.iter().all(|host| host.changes.contains(change));
    let own =
        hosts.iter().map(|it| (&*it.host, it.changes.iter().filter(|it| !is_common(it)).collect()));
    let own = own.filter(|(_, changes): &(_, Vec<_>)| !changes.is_empty());
    (hosts[0].changes.iter().filter(is_common).collect(), own.collect())
}

fn shell(remedies: &Remedies) -> Vec<String> {
    let command = |change: &&Change| match change {
        Change::Set { name, value } => format!("export {name}={};", quoted(value)),
        Change::Unset { name } => format!("unset {name};"),
        Change::RaiseOpenFiles => r#"ulimit -Sn "$(ulimit -Hn)";"#.into(),
        Change::RaiseLockedMemory => r#"ulimit -Sl "$(ulimit -Hl)";"#.into(),
        Change::LeaveOut { .. } => unreachable!("only TensorPipe has parts to leave out"),
    };
    let (common, own) = split(remedies);
    let own = own.into_iter().map(|(host, changes)| {
        let commands: Vec<_> = changes.iter().map(command).collect();
        format!(r#"if test "$(uname -n)" = {}; then {} fi;"#, quoted(host), commands.join(" "))
    });
    common.iter().map(command).chain(own).collect()
}

/// One word of a shell's. What a terminal or word splitting would act on is spelt out for `printf`.
fn quoted(text: &str) -> String {
    let mut word = String::from("'");
    for byte in text.bytes() {
        match byte {
            b'\'' => word += r"'\''",
            b'*' | b'?' | b'[' | ..=b' ' | 0x7f.. => {
                word += &format!(r#"'"$(printf '\{byte:03o}')"'"#)
            }
            _ => word.push(byte.into()),
        }
    }
    word + "'"
}

fn literal(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        ' '..='~' if !['"', '\\'].contains(&character) => character.to_string(),
        _ => format!("\\U{:08x}", u32::from(character)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

fn python(remedies: &Remedies) -> Vec<String> {
    let raise = |limit| {
        format!(
            "resource.setrlimit(resource.{limit}, (resource.getrlimit(resource.{limit})[1],) * 2)"
        )
    };
    let statement = |change: &&Change| match change {
        Change::Set { name, value } => Some(format!("os.environ[\"{name}\"] = {}", literal(value))),
        Change::Unset { name } => Some(format!("os.environ.pop(\"{name}\", None)")),
        Change::RaiseOpenFiles => Some(raise("RLIMIT_NOFILE")),
        Change::RaiseLockedMemory => Some(raise("RLIMIT_MEMLOCK")),
        Change::LeaveOut { .. } => None,
    };
    let (common, own) = split(remedies);
    let mut lines: Vec<_> = common.iter().filter_map(statement).collect();
    for (host, changes) in own {
        let statements = changes.iter().filter_map(statement).collect::<Vec<_>>().join("; ");
        lines.push(format!("if os.uname().nodename == {}: {statements}", literal(host)));
    }
    if !lines.is_empty() {
        lines.insert(0, "import os, resource".into());
    }
    let lists = [("_transports", TRANSPORTS), ("_channels", CHANNELS)].map(|(option, parts)| {
        let kept: Vec<_> =
            parts.iter().filter(|&&name| !common.contains(&&Change::LeaveOut { name })).collect();
        (kept.len() < parts.len()).then(|| format!("{option}={kept:?}"))
    });
    let options: Vec<_> = lists.into_iter().flatten().collect();
    lines.push(format!(
        "options = dict({})  # TensorPipeRpcBackendOptions(**options)",
        options.join(", ")
    ));
    lines
}
