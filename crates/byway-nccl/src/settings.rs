//! NCCL's variables, as options of a world.

use std::sync::Once;
use std::time::Duration;

use byway::front::P2pLevel;
use byway::{Builder, World, front};
use byway_sys::nccl_conf::{leading_number, switch, variable};

use crate::failure::{Failure, Result};
use crate::log::{self, Level};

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
    let say = |level, line: std::fmt::Arguments| {
        log::say(if level == ::log::Level::Info { Level::Info } else { Level::Always }, line)
    };
    let builder = front::follow_nccl(builder, is_on, say).map_err(Failure::argument)?;
    Ok(match log::level() {
        _ if variable("BYWAY_LOG").is_some() => builder,
        Level::Info => builder.log("info"),
        Level::Trace => builder.log("debug"),
        _ => builder,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
