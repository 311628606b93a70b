//! NCCL's variables that choose paths and interfaces, for the fronts that work with NCCL's programs.

use std::fmt::Arguments;
use std::sync::Once;

use byway_base::log::Level;
use byway_sys::nccl_conf::variable;
use byway_transport::config::Interfaces;
use byway_transport::paths::PathSet;

/// Each switch, and the paths that it takes away.
const SWITCHES: [(&str, &[&str]); 3] = [
    ("NCCL_P2P_DISABLE", &["cuda-ipc"]),
    ("NCCL_SHM_DISABLE", &["shm", "cma"]),
    ("NCCL_IB_DISABLE", &["rdma", "gpudirect"]),
];

/// What is left of `BYWAY_PATHS`, if a switch is on.
pub(crate) fn paths(
    given: Option<String>,
    is_on: impl Fn(&str) -> bool,
) -> Result<Option<String>, String> {
    let (names, taken): (Vec<_>, Vec<_>) = SWITCHES.into_iter().filter(|it| is_on(it.0)).unzip();
    let given = given.unwrap_or_default();
    // A list that cannot be read gets its error with the other settings.
    let Some(allowed) = given.parse::<PathSet>().ok().filter(|_| !names.is_empty()) else {
        return Ok(None);
    };
    let gone = PathSet::all()
        .iter()
        .filter(|&it| !allowed.contains(it) || taken.concat().contains(&it.name()));
    let list = format!("^{}", Vec::from_iter(gone.map(|it| it.name())).join(","));
    match list.parse::<PathSet>() {
        Ok(_) => Ok(Some(list)),
        Err(why) => {
            Err(format!("BYWAY_PATHS is {given:?}, and with {} {why}", names.join(" and ")))
        }
    }
}

/// `NCCL_SOCKET_IFNAME`, unless `BYWAY_INTERFACES` is set. A list that does not fit this machine gets a
/// warning and is ignored, since it may have been written for others.
pub(crate) fn interfaces(say: impl Fn(Level, Arguments)) -> Option<String> {
    static WARNING: Once = Once::new();
    let list = variable("NCCL_SOCKET_IFNAME").filter(|_| variable("BYWAY_INTERFACES").is_none())?;
    let Err(why) = Interfaces::parse(&list) else { return Some(list) };
    WARNING.call_once(|| {
        say(Level::Warn, format_args!("NCCL_SOCKET_IFNAME={list:?} is ignored: {why}"))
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
    fn switches_take_paths_from_those_that_byway_allows() {
        assert_eq!(left("", &SWITCHES.map(|it| it.0)), ["tcp", "staged"]);
        assert_eq!(left("shm,cuda-ipc,staged", &["NCCL_P2P_DISABLE"]), ["shm", "staged"]);
        assert_eq!(left("^cma", &["NCCL_IB_DISABLE"]), ["shm", "tcp", "cuda-ipc", "staged"]);
        assert_eq!(
            left("^cuda-ipc", &["NCCL_SHM_DISABLE"]),
            ["rdma", "tcp", "gpudirect", "staged"]
        );
        assert!(paths(None, |_| false).unwrap().is_none());
        let text = paths(Some("shm".into()), |_| true).unwrap_err();
        assert!(text.contains("NCCL_SHM_DISABLE") && text.contains("leaves"), "{text}");
    }
}
