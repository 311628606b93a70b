//! Who this rank is, and where it meets the others.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::path::PathBuf;

use super::environment::Environment;
use super::{Options, parse_port};
use crate::{Error, ErrorKind, Result};

/// The most ranks that a world can have.
pub(crate) const MAX_SIZE: usize = 4096;

/// The variables for rank and size, in order of precedence.
const LAUNCHERS: [[&str; 2]; 4] = [
    ["RANK", "WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    // SLURM_NTASKS is also set in a batch script, which is one process and not a job's rank 0.
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
];

/// Where the ranks meet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Tcp { host: String, port: u16 },
    File(PathBuf),
}

/// A rank's place in its job. It has no `Debug`, because it holds the secret.
pub(crate) struct Membership {
    pub rank: usize,
    pub size: usize,
    /// `None` in a world of one.
    pub place: Option<Place>,
    /// Empty when there is none.
    pub secret: Vec<u8>,
}

/// Whether a launcher's variables give this process a rank and a size.
pub(crate) fn launched() -> bool {
    launcher(&Environment::of_process()).is_some()
}

pub(super) fn launcher(env: &Environment) -> Option<[&'static str; 2]> {
    let complete = |names: &[&str; 2]| names.iter().all(|name| env.raw(name).is_some());
    LAUNCHERS.into_iter().find(complete)
}

impl Membership {
    pub fn resolve(options: &Options) -> Result<Self> {
        Self::resolve_in(options, &Environment::of_process())
    }

    pub(super) fn resolve_in(options: &Options, env: &Environment) -> Result<Self> {
        env.check_names()?;
        let (rank, size) = rank_and_size(options, env)?;
        let place = match env.setting(&options.rendezvous, "BYWAY_RENDEZVOUS", Place::parse)? {
            _ if size == 1 => None,
            Some(place) => Some(place),
            None => Some(master(env)?),
        };
        let secret = options.secret.as_deref().map(str::as_bytes);
        let secret = secret.or(env.raw("BYWAY_SECRET").map(|s| s.as_encoded_bytes()));
        Ok(Self { rank, size, place, secret: secret.unwrap_or_default().to_vec() })
    }
}

fn rank_and_size(options: &Options, env: &Environment) -> Result<(usize, usize)> {
    let [rank_name, size_name] = launcher(env).unwrap_or(LAUNCHERS[0]);
    let number = |option: Option<usize>, name| match option {
        Some(_) => Ok(option),
        None => {
            env.variable(name, |text| text.parse().map_err(|_| "it must be a whole number".into()))
        }
    };
    let rank = number(options.rank, rank_name)?;
    let size = number(options.size, size_name)?;
    let source = |option: Option<usize>, name| option.map_or(name, |_| "an option");
    let (rank_from, size_from) = (source(options.rank, rank_name), source(options.size, size_name));
    let text = match (rank, size) {
        (_, Some(size)) if !(1..=MAX_SIZE).contains(&size) => {
            format!("{size_from} gives the size {size}, but a world has 1 to {MAX_SIZE} ranks")
        }
        (Some(rank), Some(size)) if rank < size => return Ok((rank, size)),
        (None, Some(1)) => return Ok((0, 1)),
        (Some(rank), Some(size)) => format!(
            "{rank_from} gives the rank {rank}, but {size_from} gives the size {size}, \
             so the ranks are 0 to {}",
            size - 1
        ),
        (None, Some(_)) => format!("{size_from} gives a size, but {rank_name} is not set"),
        (Some(_), None) => format!("{rank_from} gives a rank, but {size_name} is not set"),
        (None, None) => "no launcher started this process: start it with \
                         `byway run -n 2 PROGRAM`, or set RANK and WORLD_SIZE"
            .into(),
    };
    Err(Error::new(ErrorKind::Setting, text))
}

fn master(env: &Environment) -> Result<Place> {
    let host = env.variable("MASTER_ADDR", parse_host)?;
    let missing = match (host, env.variable("MASTER_PORT", parse_port)?) {
        (Some(host), Some(port)) => return Ok(Place::Tcp { host, port }),
        (Some(_), None) => "MASTER_PORT as well as MASTER_ADDR",
        (None, Some(_)) => "MASTER_ADDR as well as MASTER_PORT",
        (None, None) => "MASTER_ADDR and MASTER_PORT",
    };
    let text = format!(
        "the ranks have nowhere to meet: set BYWAY_RENDEZVOUS to tcp://host:port or \
         file:///path, or set {missing}"
    );
    Err(Error::new(ErrorKind::Setting, text))
}

fn parse_host(text: &str) -> Result<String, String> {
    let bare = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
    let bare = bare.unwrap_or(text);
    if bare.eq_ignore_ascii_case("localhost") {
        return Ok("127.0.0.1".into());
    }
    let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if bare.parse::<IpAddr>().is_ok() || !bare.is_empty() && bare.chars().all(in_name) {
        return Ok(bare.into());
    }
    Err(format!("{text:?} is not a host name or an address"))
}

impl Place {
    fn parse(text: &str) -> Result<Self, String> {
        match text.split_once("://") {
            Some(("tcp", rest)) => {
                let (host, port) = rest.rsplit_once(':').ok_or("it has no port")?;
                let (host, port) = (parse_host(host)?, parse_port(port)?);
                Ok(Self::Tcp { host, port })
            }
            Some(("file", path)) if path.starts_with('/') => Ok(Self::File(path.into())),
            _ => Err("it must be tcp://host:port or file:///absolute/path".into()),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.parse::<Ipv6Addr>().is_ok() => {
                write!(f, "tcp://[{host}]:{port}")
            }
            Self::Tcp { host, port } => write!(f, "tcp://{host}:{port}"),
            Self::File(path) => write!(f, "file://{}", path.to_string_lossy().escape_debug()),
        }
    }
}
