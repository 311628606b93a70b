//! NCCL's variables, as options of a world.

use std::sync::Once;
use std::time::Duration;

use byway::front::{P2pLevel, PathSet};
use byway::{Builder, World, front};

use crate::failure::{Failure, Result};
use crate::log::{self, Level};
use crate::variables::{leading_number, variable};

/// Each switch, and the paths that it takes away.
const SWITCHES: [(&str, &[&str]); 3] = [
    ("NCCL_P2P_DISABLE", &["cuda-ipc"]),
    ("NCCL_SHM_DISABLE", &["shm", "cma"]),
    ("NCCL_IB_DISABLE", &["rdma", "gpudirect"]),
];

/// NCCL too ignores what is no number.
pub fn switch(name: &str) -> Option<bool> {
    variable(name)?.parse::<i64>().ok().map(|number| number != 0)
}

/// Otherwise a program may count on its first collective's returning before the other ranks have made theirs.
pub fn connects_at_first_use() -> bool {
    ["NCCL_RUNTIME_CONNECT", "NCCL_CUMEM_ENABLE"].iter().all(|name| switch(name) != Some(false))
}

fn is_on(name: &str) -> bool {
    switch(name) == Some(true) || (name == "NCCL_P2P_DISABLE" && p2p_level() == Some(P2pLevel::Loc))
}

/// NCCL too ignores what is no level.
fn p2p_level() -> Option<P2pLevel> {
    static WARNING: Once = Once::new();
    let text = variable("NCCL_P2P_LEVEL")?;
    parse_level(&text).or_else(|| {
        let why = "it is not LOC, NVL, PIX, PXB, PHB, SYS or a number";
        WARNING.call_once(|| {
            log::say(Level::Always, format_args!("NCCL_P2P_LEVEL={text:?} is ignored: {why}"))
        });
        None
    })
}

/// Of NCCL's rarer levels, each allows the same pairs of GPUs as the one that it is read as.
fn parse_level(text: &str) -> Option<P2pLevel> {
    use P2pLevel::*;
    Some(match &*text.to_ascii_uppercase() {
        "LOC" => Loc,
        "NVL" | "NVB" | "C2C" => Nvl,
        "PIX" => Pix,
        "PXB" | "P2C" | "PXN" => Pxb,
        "PHB" => Phb,
        "SYS" => Sys,
        _ if text.starts_with(|it: char| it.is_ascii_digit()) => {
            let old = leading_number(text).and_then(|it| [Loc, Pix, Pxb, Phb].get(it as usize));
            old.copied().unwrap_or(Sys)
        }
        _ => return None,
    })
}

pub fn builder() -> Result<Builder> {
    let mut builder = World::builder();
    // NCCL has no timeout. A rank may come hours late, and the idle ranks of a server wait in a call.
    if variable("BYWAY_TIMEOUT").is_none() {
        builder = builder.timeout(Duration::MAX);
    }
    if let Some(level) = p2p_level() {
        builder = builder.p2p_level(level);
    }
    if let Some(paths) = paths(variable("BYWAY_PATHS"), is_on)? {
        builder = builder.paths(&paths);
    }
    if let Some(interfaces) = interfaces() {
        builder = builder.interfaces(&interfaces);
    }
    Ok(match log::level() {
        _ if variable("BYWAY_LOG").is_some() => builder,
        Level::Info => builder.log("info"),
        Level::Trace => builder.log("debug"),
        _ => builder,
    })
}

/// What is left of `BYWAY_PATHS`, if a switch is on.
fn paths(given: Option<String>, is_on: impl Fn(&str) -> bool) -> Result<Option<String>> {
    let (names, taken): (Vec<_>, Vec<_>) = SWITCHES.into_iter().filter(|it| is_on(it.0)).unzip();
    let given = given.unwrap_or_default();
    // The engine words the error for a list that it cannot read.
    let Some(allowed) = given.parse::<PathSet>().ok().filter(|_| !names.is_empty()) else {
        return Ok(None);
    };
    let gone = PathSet::all()
        .iter()
        .filter(|&it| !allowed.contains(it) || taken.concat().contains(&it.name()));
    let list = format!("^{}", Vec::from_iter(gone.map(|it| it.name())).join(","));
    match list.parse::<PathSet>() {
        Ok(_) => {
            let names = names.join(" and ");
            log::say(Level::Info, format_args!("with {names}, BYWAY_PATHS counts as {list}"));
            Ok(Some(list))
        }
        Err(why) => Err(Failure::argument(format!(
            "BYWAY_PATHS is {given:?}, and with {} {why}",
            names.join(" and ")
        ))),
    }
}

/// A list that was written for other machines is no reason not to start.
fn interfaces() -> Option<String> {
    static WARNING: Once = Once::new();
    let list = variable("NCCL_SOCKET_IFNAME").filter(|_| variable("BYWAY_INTERFACES").is_none())?;
    let Some(why) = front::check_interfaces(&list) else { return Some(list) };
    WARNING.call_once(|| {
        log::say(Level::Always, format_args!("NCCL_SOCKET_IFNAME={list:?} is ignored: {why}"))
    });
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left(given: &str, on: &[&str]) -> Vec<&'static str> {
        let list = paths(Some(given.into()), |name| on.contains(&name)).unwrap().unwrap();
        list.parse::<PathSet>().unwrap().iter().map(|path| path.name()).collect()
    }

    #[test]
    fn levels_have_names_and_old_numbers() {
        use P2pLevel::*;
        let names = ["LOC", "NVL", "NVB", "pix", "PXB", "PXN", "PHB", "SYS"].map(parse_level);
        assert_eq!(names, [Loc, Nvl, Nvl, Pix, Pxb, Pxb, Phb, Sys].map(Some));
        let numbers = ["0", "1", "2", "3", "4", "5", "77"].map(parse_level);
        assert_eq!(numbers, [Loc, Pix, Pxb, Phb, Sys, Sys, Sys].map(Some));
        assert_eq!(["-1", "NET", "near"].map(parse_level), [None; 3]);
    }

    #[test]
    fn a_start_has_no_limit_unless_one_is_set() {
        let timeout = variable("BYWAY_TIMEOUT").is_none().then_some(Duration::MAX);
        let options = format!("{:?}", builder().unwrap());
        assert!(options.contains(&format!("timeout: {timeout:?}")), "{options}");
    }

    #[test]
    fn switches_take_paths_from_those_that_byway_allows() {
        assert_eq!(left("", &SWITCHES.map(|it| it.0)), ["tcp", "staged"]);
        assert_eq!(left("shm,cuda-ipc,staged", &["NCCL_P2P_DISABLE"]), ["shm", "staged"]);
        assert_eq!(left("^cma", &["NCCL_IB_DISABLE"]), ["shm", "tcp", "cuda-ipc", "staged"]);
        assert_eq!(
            left("^cuda-ipc", &["NCCL_SHM_DISABLE"]),
            ["rdma", "tcp", "gpudirect", "staged"]
        );
        assert!(paths(None, |_| false).unwrap().is_none());
        let text = paths(Some("shm".into()), |_| true).unwrap_err().text;
        assert!(text.contains("NCCL_SHM_DISABLE") && text.contains("leaves"), "{text}");
    }
}
