//! What the user asked for: options of the API, over `BYWAY_*` variables, over defaults.

mod environment;

mod launcher;
mod membership;
pub(crate) mod nccl;
mod place;
mod rank_claim;
#[cfg(test)]
mod tests;
mod unique_id;

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use byway_base::log::LevelFilter;
use byway_proto::liveness::OUTAGE;
use byway_transport::config::{Config, Interfaces, NicChoice, P2pLevel};
use byway_transport::paths::{PathListError, PathSet};

use crate::Result;
use crate::handle::HandleKey;
use environment::{Environment, invalid, option_name};

pub(crate) use membership::{MAX_SIZE, Membership};
pub(crate) use place::Place;

pub(crate) use rank_claim::RankClaim;
pub(crate) use unique_id::Invitation;
pub use unique_id::UniqueId;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1800);

/// Ten years. Longer timeouts are cut to this, so adding one to an `Instant` cannot overflow.
pub(crate) const MAX_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 86_400);

/// What was set through the API. `None` leaves a setting to the environment.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub rank: Option<usize>,
    pub size: Option<usize>,
    pub rendezvous: Option<String>,
    pub unique_id: Option<UniqueId>,
    pub paths: Option<String>,
    pub strict: Option<bool>,
    pub secret: Option<String>,
    pub interfaces: Option<String>,
    pub ports: Option<String>,
    pub timeout: Option<Duration>,
    pub outage: Option<Duration>,
    pub encrypt: Option<bool>,
    pub log: Option<String>,
    pub p2p_level: Option<P2pLevel>,
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("rank", &self.rank)
            .field("size", &self.size)
            .field("rendezvous", &self.rendezvous)
            .field("unique_id", &self.unique_id)
            .field("paths", &self.paths)
            .field("strict", &self.strict)
            .field("secret", &self.secret.as_ref().map(|_| "hidden"))
            .field("interfaces", &self.interfaces)
            .field("ports", &self.ports)
            .field("timeout", &self.timeout)
            .field("outage", &self.outage)
            .field("encrypt", &self.encrypt)
            .field("log", &self.log)
            .field("p2p_level", &self.p2p_level)
            .finish()
    }
}

/// How a world behaves, checked and with defaults filled in.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub paths: PathSet,
    pub config: Config,
    pub timeout: Duration,
    pub log: LevelFilter,
    pub handle_key: HandleKey,
}

impl Settings {
    /// Fails on a bad value, and on a misspelt `BYWAY_*` variable.
    pub fn resolve(options: &Options) -> Result<Self> {
        Self::resolve_in(options, &Environment::with_nccls_files())
    }

    fn resolve_in(options: &Options, env: &Environment) -> Result<Self> {
        env.check_names()?;
        let strict = switch(options.strict, "BYWAY_STRICT", env)?;
        let timeout = duration(options.timeout, "BYWAY_TIMEOUT", env)?;
        let outage = duration(options.outage, "BYWAY_OUTAGE", env)?;
        let paths = env.setting(&options.paths, "BYWAY_PATHS", parse_paths)?;
        let interfaces = env.setting(&options.interfaces, "BYWAY_INTERFACES", Interfaces::parse)?;
        let log = env.setting(&options.log, "BYWAY_LOG", parse_level)?;
        Ok(Self {
            paths: paths.unwrap_or(PathSet::all()),
            config: Config {
                strict: strict.unwrap_or(false),
                interfaces: interfaces.unwrap_or_default(),
                nics: NicChoice::read(|name| {
                    env.raw(name).map(|value| value.to_string_lossy().into_owned())
                }),
                ports: env.setting(&options.ports, "BYWAY_PORTS", parse_ports)?,
                p2p_level: options.p2p_level,
                outage: outage.unwrap_or(OUTAGE),
                encrypt: switch(options.encrypt, "BYWAY_ENCRYPT", env)?,
                is_helper: false,
                is_polled: false,
            },
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            log: log.unwrap_or(LevelFilter::Warn),
            handle_key: HandleKey::of_secret(secret_between_jobs(options, env)),
        })
    }
}

/// The job's secret, which is empty if none is set.
fn secret<'a>(options: &'a Options, env: &'a Environment) -> &'a [u8] {
    let given = options.secret.as_deref().map(str::as_bytes);
    given.or(env.raw("BYWAY_SECRET").map(|it| it.as_encoded_bytes())).unwrap_or_default()
}

/// `byway run` gives its ranks a secret that no other job has, and keeps the user's own beside it.
fn secret_between_jobs<'a>(options: &'a Options, env: &'a Environment) -> &'a [u8] {
    match env.raw("_BYWAY_JOB_SIZE").filter(|_| options.secret.is_none()) {
        Some(_) => env.raw("_BYWAY_OUTER_SECRET").unwrap_or_default().as_encoded_bytes(),
        None => secret(options, env),
    }
}

fn switch(option: Option<bool>, name: &str, env: &Environment) -> Result<Option<bool>> {
    option.map_or_else(|| env.variable(name, parse_switch), |given| Ok(Some(given)))
}

fn duration(option: Option<Duration>, name: &str, env: &Environment) -> Result<Option<Duration>> {
    let Some(given) = option else { return env.variable(name, parse_timeout) };
    bound_timeout(given).map(Some).map_err(|why| invalid(&option_name(name), &given, &why))
}

/// `BYWAY_TIMEOUT`, if it is set and sound.
pub(crate) fn timeout_variable() -> Option<Duration> {
    Environment::of_process().variable("BYWAY_TIMEOUT", parse_timeout).ok()?
}

fn parse_paths(text: &str) -> Result<PathSet, String> {
    text.parse().map_err(|why: PathListError| why.to_string())
}

fn parse_switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("it must be 1 or 0".into()),
    }
}

fn parse_level(text: &str) -> Result<LevelFilter, String> {
    match text.to_ascii_lowercase().as_str() {
        "off" => Ok(LevelFilter::Off),
        "warn" => Ok(LevelFilter::Warn),
        "info" => Ok(LevelFilter::Info),
        "debug" => Ok(LevelFilter::Debug),
        _ => Err("it must be off, warn, info or debug".into()),
    }
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|&seconds: &f64| seconds >= 0.0);
    let seconds = seconds.ok_or("it must be a number of seconds above zero")?;
    bound_timeout(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

fn bound_timeout(timeout: Duration) -> Result<Duration, String> {
    if timeout.is_zero() {
        return Err("it must be above zero".into());
    }
    Ok(timeout.min(MAX_TIMEOUT))
}

fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let ports = parse_port(first)?..=parse_port(last)?;
    if ports.is_empty() {
        return Err("a range runs from low to high, such as 50000-50100".into());
    }
    Ok(ports)
}

fn parse_port(text: &str) -> Result<u16, String> {
    let port = text.trim().parse().ok().filter(|&port| port != 0);
    port.ok_or_else(|| format!("{text:?} is not a port from 1 to 65535"))
}

/// Whether a launcher's variables give this very process a rank and a size.
pub(crate) fn launched() -> bool {
    launcher::launcher(&Environment::of_process()).is_some() && !RankClaim::is_an_ancestors()
}
