//! Routes: how a pair's proved paths are ranked, when dead ones are tried again, and what a user sees.

mod ranking;
mod reproof;

use std::fmt;
use std::net::IpAddr;

use byway_causes::Cause;
use byway_proto::route::{Memory, Sites, Verdict};

pub(crate) use ranking::Ranking;
pub(crate) use reproof::{Reproof, is_transient, may_come_up};

use crate::gpu::uuid_name;
use crate::paths::Path;
use byway_base::error::{Error, ErrorKind};

/// The UUIDs of this rank's GPU and the peer's, where a route has them.
pub(crate) type Devices = [Option<[u8; 16]>; 2];

/// The proved paths between two ranks for one kind of memory, and why the others were refused.
///
/// It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// This rank, and the peer.
    pub ranks: [usize; 2],
    /// `Gpu` if either end is a GPU.
    pub memory: Memory,
    /// The GPU at each end, as `GPU-<uuid>`. `None` for host memory, or where CUDA did not start.
    pub devices: [Option<String>; 2],
    /// The paths that passed their proof, best first.
    pub paths: Vec<Path>,
    /// The peer's address on each `tcp` link that is up. Empty if the pair does not use `tcp`.
    pub links: Vec<IpAddr>,
    /// This rank's RDMA port and the peer's, such as `mlx5_0:1`, for each connection of `rdma` or
    /// `gpudirect` that is up.
    pub nics: Vec<[String; 2]>,
    /// The paths that are not in use.
    pub refused: Vec<Refusal>,
    /// A better path has its hardware at both ends and is not excluded, yet it failed.
    pub degraded: bool,
}

/// Why a path is not on a route.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// The path.
    pub path: Path,
    /// How it came to be refused.
    pub verdict: Verdict,
    /// The id of the suspected cause, such as `ptrace-denied`.
    pub cause: Option<&'static str>,
    /// What was observed: the call that failed, its error, and on which rank.
    pub evidence: String,
    degrades: bool,
}

impl Route {
    pub(crate) fn new(
        ranks: [usize; 2],
        sites: Sites,
        devices: Devices,
        ranking: &Ranking,
        links: Vec<IpAddr>,
        nics: Vec<[String; 2]>,
    ) -> Self {
        let refused = ranking.refused().iter().map(|(path, fault)| Refusal {
            path: *path,
            verdict: fault.verdict,
            cause: fault.cause.map(Cause::id),
            evidence: fault.evidence.clone(),
            degrades: ranking.degradations().any(|(degrading, _)| degrading == path),
        });
        Self {
            ranks,
            memory: sites.memory(),
            devices: devices.map(|uuid| uuid.map(uuid_name)),
            paths: ranking.proved().to_vec(),
            links,
            nics,
            refused: refused.collect(),
            degraded: ranking.degradations().next().is_some(),
        }
    }

    pub(crate) fn degradations(&self) -> impl Iterator<Item = &Refusal> {
        self.refused.iter().filter(|refusal| refusal.degrades)
    }

    fn pair(&self) -> String {
        let [own, peer] = self.ranks;
        format!("ranks {} and {}", own.min(peer), own.max(peer))
    }

    fn memory_name(&self) -> &'static str {
        if self.memory == Memory::Host { "host memory" } else { "GPU memory" }
    }

    /// Says what is used in place of a refused path, and why.
    pub(crate) fn detour(&self, refusal: &Refusal) -> String {
        format!("{} {}", self.pair(), self.detour_clause(refusal))
    }

    /// The same for each path that degrades the route, without the ranks.
    #[doc(hidden)]
    pub fn detours(&self) -> impl Iterator<Item = String> {
        self.degradations().map(|refusal| self.detour_clause(refusal))
    }

    fn detour_clause(&self, refusal: &Refusal) -> String {
        let alike = self
            .paths
            .iter()
            .find(|&&path| path.carries_frames() || !refusal.path.carries_frames());
        let used = alike.map_or("no path", |path| path.name());
        let memory = self.memory_name();
        format!("are moving {memory} by `{used}`, not `{}`: {}", refusal.path, refusal.reason())
    }

    /// The error of a transfer that this route cannot, or in strict mode may not, carry.
    #[doc(hidden)]
    pub fn obstacle(&self, strict: bool) -> Error {
        let (pair, memory) = (self.pair(), self.memory_name());
        let list = |refusals: &mut dyn Iterator<Item = &Refusal>| {
            refusals.map(Refusal::to_string).collect::<Vec<_>>().join("; ")
        };
        let error = if strict && self.degraded && !self.paths.is_empty() {
            let text = format!(
                "the route for {memory} between {pair} is degraded, which BYWAY_STRICT forbids: {}",
                list(&mut self.degradations())
            );
            Error::new(ErrorKind::Degraded, text)
        } else if self.refused.is_empty() {
            Error::new(
                ErrorKind::NoPath,
                format!("no path could move this {memory} between {pair}"),
            )
        } else {
            Error::new(
                ErrorKind::NoPath,
                format!(
                    "no path can move {memory} between {pair}: {}",
                    list(&mut self.refused.iter())
                ),
            )
        };
        error.about(self.ranks[1])
    }
}

impl Refusal {
    fn reason(&self) -> String {
        match self.cause {
            Some(cause) => format!("{} [{cause}]", self.evidence),
            None => self.evidence.clone(),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}: {}", self.path, self.verdict, self.reason())
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} to rank {}, {}", self.ranks[0], self.ranks[1], self.memory_name())?;
        if self.devices != [None, None] {
            let [own, peer] =
                self.devices.each_ref().map(|device| device.as_deref().unwrap_or("host"));
            write!(f, " ({own} to {peer})")?;
        }
        let names: Vec<_> = self.paths.iter().map(|path| path.name()).collect();
        write!(f, ": {}", if names.is_empty() { "no path".into() } else { names.join(", ") })?;
        for (at, link) in self.links.iter().enumerate() {
            write!(f, "{} {link}", if at == 0 { " to" } else { " and" })?;
        }
        for (at, [own, peer]) in self.nics.iter().enumerate() {
            write!(f, "{} {own} to {peer}", if at == 0 { ", by" } else { " and" })?;
        }
        self.refused.iter().try_for_each(|refusal| write!(f, "; {refusal}"))
    }
}
