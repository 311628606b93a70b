//! Who this rank is, and where it meets the others.

use std::fmt;
use std::net::Ipv6Addr;

use super::environment::Environment;
use super::launcher::{PLAIN, default_place, launcher};
use super::place::{Place, parse_host};
use super::{Options, parse_port, switch};
use crate::{Error, ErrorKind, Result};

/// The most ranks that a world can have.
pub(crate) const MAX_SIZE: usize = 4096;

/// A rank's place in its job. It has no `Debug`, because it holds the secret.
pub(crate) struct Membership {
    pub rank: usize,
    pub size: usize,
    /// `None` in a world of one, and where the caller brings the ranks together.
    pub place: Option<Place>,
    /// Empty when there is none.
    pub secret: Vec<u8>,
    /// `BYWAY_ENCRYPT`, if it is set.
    pub encrypt: Option<bool>,
}

impl Membership {
    pub fn resolve(options: &Options) -> Result<Self> {
        Self::resolve_in(options, &Environment::of_process())
    }

    /// For ranks that need no place to meet.
    pub fn without_place(options: &Options) -> Result<Self> {
        Self::without_place_in(options, &Environment::of_process())
    }

    fn without_place_in(options: &Options, env: &Environment) -> Result<Self> {
        env.check_names()?;
        let (rank, size) = rank_and_size(options, env)?;
        let encrypt = switch(options.encrypt, "BYWAY_ENCRYPT", env)?;
        Ok(Self { rank, size, place: None, secret: super::secret(options, env).to_vec(), encrypt })
    }

    pub(super) fn resolve_in(options: &Options, env: &Environment) -> Result<Self> {
        let Self { rank, size, mut secret, encrypt, .. } = Self::without_place_in(options, env)?;
        let given = match &options.unique_id {
            Some(id) => Some(Place::Id(id.clone())),
            None => env.setting(&options.rendezvous, "BYWAY_RENDEZVOUS", Place::parse)?,
        };
        let place = match given {
            _ if size == 1 => None,
            Some(place) => Some(place),
            None => Some(default_place(env, rank, size)?),
        };
        match &place {
            Some(Place::Id(id)) => secret = id.0.secret.into(),
            // No secret at all, but it keeps apart two steps whose numbers lead to one port.
            Some(Place::Step { job, step, .. }) => secret.extend(format!("{job}.{step}").bytes()),
            _ => {}
        }
        Ok(Self { rank, size, place, secret, encrypt })
    }
}

fn rank_and_size(options: &Options, env: &Environment) -> Result<(usize, usize)> {
    let [rank_name, size_name] = launcher(env).unwrap_or(PLAIN);
    let number = |option: Option<usize>, name| match option {
        Some(_) => Ok(option),
        None => env.number(name),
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
            Self::Tcp { host, port } => write!(f, "tcp://{}", endpoint(host, *port)),
            Self::File(path) => write!(f, "file://{}", path.to_string_lossy().escape_debug()),
            Self::Store { host, port } => write!(f, "torchrun's store ({})", endpoint(host, *port)),
            Self::Pmix => f.write_str("the launcher's PMIx server"),
            Self::Pmi(_) => f.write_str("the launcher's PMI server"),
            Self::Step { host, port, job, step } => {
                write!(f, "the port of Slurm step {job}.{step} ({})", endpoint(host, *port))
            }
            Self::Id(id) => write!(f, "the unique id's port {} on {:?}", id.0.port, id.0.addresses),
        }
    }
}

fn endpoint(host: &str, port: u16) -> String {
    match host.parse::<Ipv6Addr>() {
        Ok(_) => format!("[{host}]:{port}"),
        Err(_) => format!("{host}:{port}"),
    }
}
