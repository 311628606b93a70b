//! Route choice: the one place that turns the outcomes of proofs into the path for a transfer.

use std::fmt;
use std::time::Duration;

use byway_causes::Cause;
use serde::{Deserialize, Serialize};

use crate::path::{Memory, Path, PathSet, facts};

/// One of a rank's memories: the host's, or a GPU by its ordinal in that rank's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site(pub u16);

impl Site {
    /// Host memory.
    pub const HOST: Self = Self(0);
    /// The highest ordinal that a site can name.
    pub const MAX_GPU: usize = u16::MAX as usize - 1;

    /// The GPU with this ordinal, which is at most [`MAX_GPU`](Self::MAX_GPU).
    pub fn gpu(ordinal: usize) -> Self {
        Self(ordinal as u16 + 1)
    }

    /// The GPU's ordinal, unless this is the host.
    pub fn ordinal(self) -> Option<usize> {
        usize::from(self.0).checked_sub(1)
    }

    /// The kind of memory.
    pub fn memory(self) -> Memory {
        if self == Self::HOST { Memory::Host } else { Memory::Gpu }
    }
}

/// The two ends of a route, as one of its ranks sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sites {
    /// This rank's end.
    pub own: Site,
    /// The peer's end.
    pub peer: Site,
}

impl Sites {
    /// Host memory at both ends.
    pub const HOST: Self = Self { own: Site::HOST, peer: Site::HOST };

    /// `Gpu` if either end is.
    pub fn memory(self) -> Memory {
        if self == Self::HOST { Memory::Host } else { Memory::Gpu }
    }

    /// The same route as the peer sees it.
    pub fn flipped(self) -> Self {
        Self { own: self.peer, peer: self.own }
    }

    /// Both ends in one number.
    pub fn pack(self) -> u64 {
        u64::from(self.own.0) << 16 | u64::from(self.peer.0)
    }

    /// The reverse of [`pack`](Self::pack).
    pub fn unpack(packed: u64) -> Self {
        Self { own: Site((packed >> 16) as u16), peer: Site(packed as u16) }
    }
}

/// How a path came to be refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Verdict {
    /// A rank's settings leave it out.
    Excluded,
    /// What it needs is not at both ends: a common host, or a GPU.
    Absent,
    /// The proof could not be set up.
    NotTestable,
    /// A call failed.
    Failed,
    /// The proof did not finish by its deadline.
    TimedOut,
    /// The proof's bytes arrived changed.
    Corrupted,
    /// It passed its proof and failed later.
    Died,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Excluded => "excluded",
            Self::Absent => "absent",
            Self::NotTestable => "not testable",
            Self::Failed => "failed",
            Self::TimedOut => "timed out",
            Self::Corrupted => "corrupted",
            Self::Died => "died",
        })
    }
}

/// What stands against a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// How it ended.
    pub verdict: Verdict,
    /// What is suspected.
    pub cause: Option<Cause>,
    /// What was observed.
    pub evidence: String,
}

impl Fault {
    /// A fault with no known cause.
    pub fn new(verdict: Verdict, evidence: impl Into<String>) -> Self {
        Self { verdict, cause: None, evidence: evidence.into() }
    }

    /// Sets the cause.
    #[must_use]
    pub fn because(self, cause: impl Into<Option<Cause>>) -> Self {
        Self { cause: cause.into(), ..self }
    }

    /// Says which rank saw it, unless that has been said.
    #[must_use]
    pub fn on_rank(self, rank: usize) -> Self {
        if self.evidence.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with(" on rank ") {
            return self;
        }
        Self { evidence: format!("{} on rank {rank}", self.evidence), ..self }
    }

    /// The more telling of two ranks' faults, `first` if they are alike. A timeout or a silence is
    /// often just the echo of the other rank's failure.
    pub fn more_telling(first: Self, second: Self) -> Self {
        let is_echo = |f: &Self| {
            f.verdict == Verdict::TimedOut || f.cause == Some(Cause::RdmaPathUnreachable)
        };
        let weight = |f: &Self| (!is_echo(f), f.cause.is_some());
        if weight(&second) > weight(&first) { second } else { first }
    }
}

/// Whether a path that took `time` yields to the next, which took `next` for the same bytes.
/// A proof's bytes fit the caches, so a gap as small as a few system calls and context switches
/// says nothing about large messages.
pub fn is_slow(time: Duration, next: Duration) -> bool {
    time > next * 2 && time - next > Duration::from_micros(500)
}

/// A pair's proved paths, best first, and the refused ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranking {
    proved: Vec<Path>,
    slow: PathSet,
    refused: Vec<(Path, Fault)>,
}

impl Ranking {
    /// Records how a path's proof ended, in place of an earlier outcome.
    pub fn record(&mut self, path: Path, outcome: Result<(), Fault>) {
        self.proved.retain(|&proved| proved != path);
        self.refused.retain(|(refused, _)| *refused != path);
        match outcome {
            Ok(()) => self.proved.push(path),
            Err(fault) => self.refused.push((path, fault)),
        }
        self.sort();
    }

    /// Puts a proved path behind those that were not found [slow](is_slow).
    pub fn demote(&mut self, path: Path) {
        self.slow = self.slow.with(path);
        self.sort();
    }

    /// Takes a path off the route after it died. Returns whether it was on it.
    pub fn retire(&mut self, path: Path, fault: Fault) -> bool {
        if !self.proved.contains(&path) {
            return false;
        }
        self.record(path, Err(Fault { verdict: Verdict::Died, ..fault }));
        true
    }

    /// Gives a cause to the deaths that had none, and whose evidence has this word.
    pub fn explain(&mut self, word: &str, cause: Cause) {
        for (_, fault) in &mut self.refused {
            if fault.verdict == Verdict::Died && fault.evidence.contains(word) {
                fault.cause.get_or_insert(cause);
            }
        }
    }

    fn sort(&mut self) {
        self.proved.sort_by_key(|&path| (self.slow.contains(path), path as u8));
        self.refused.sort_by_key(|(path, _)| *path as u8);
    }

    /// The proved paths, best first.
    pub fn proved(&self) -> &[Path] {
        &self.proved
    }

    /// The refused paths.
    pub fn refused(&self) -> &[(Path, Fault)] {
        &self.refused
    }

    /// The path for frames and small messages.
    pub fn wire(&self) -> Option<Path> {
        self.proved.iter().copied().find(|&path| facts(path).wire)
    }

    /// The path for an offered buffer, which those in `avoid` have failed to move. A wire copies
    /// twice, so on a host route it comes after the other paths, unless they were found slow.
    pub fn choose(&self, avoid: PathSet) -> Option<Path> {
        let wire = self.wire();
        let usable =
            |&path: &Path| !avoid.contains(path) && (!facts(path).wire || Some(path) == wire);
        let order = |&path: &Path| (self.slow.contains(path), facts(path).wire);
        self.proved.iter().copied().filter(usable).min_by_key(order)
    }

    /// [`choose`](Self::choose) for a part of `len` bytes.
    pub fn choose_for(&self, len: usize, avoid: PathSet) -> Option<Path> {
        let too_grand = self.proved.iter().filter(|&&path| len < facts(path).least);
        self.choose(too_grand.fold(avoid, |avoid, &path| avoid.with(path)))
            .or_else(|| self.choose(avoid))
    }

    /// The refusals that make the route slower than its hardware and the settings allow.
    pub fn degradations(&self) -> impl Iterator<Item = &(Path, Fault)> {
        self.refused.iter().filter(|(path, fault)| {
            !matches!(fault.verdict, Verdict::Excluded | Verdict::Absent)
                && (!facts(*path).floor || self.proved.is_empty())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Path::*;

    fn ranking(proved: &[Path], refused: &[(Path, Verdict)]) -> Ranking {
        let mut ranking = Ranking::default();
        proved.iter().for_each(|&path| ranking.record(path, Ok(())));
        for &(path, verdict) in refused {
            ranking.record(path, Err(Fault::new(verdict, "")));
        }
        ranking
    }

    #[test]
    fn large_buffers_take_cma_then_the_wire_in_use() {
        let mut host = ranking(&[Tcp, Cma, Shm], &[]);
        let none = PathSet::default();
        assert_eq!(host.proved(), [Shm, Cma, Tcp]);
        assert_eq!((host.wire(), host.choose(none)), (Some(Shm), Some(Cma)));
        assert_eq!(host.choose(none.with(Cma)), Some(Shm));
        assert_eq!(host.choose(none.with(Cma).with(Shm)), None);
        host.demote(Cma);
        assert_eq!((host.proved(), host.choose(none)), (&[Shm, Tcp, Cma][..], Some(Shm)));
        assert_eq!(host.degradations().count(), 0);
    }

    #[test]
    fn a_short_part_is_registered_only_for_want_of_another_path() {
        let (gpu, none) = (ranking(&[GpuDirect, Staged], &[]), PathSet::default());
        assert_eq!(
            [8, 1 << 20].map(|len| gpu.choose_for(len, none)),
            [Some(Staged), Some(GpuDirect)]
        );
        assert_eq!(gpu.choose_for(8, none.with(Staged)), Some(GpuDirect));
    }

    #[test]
    fn a_retired_path_is_a_refusal_once() {
        let mut gpu = ranking(&[CudaIpc, Staged], &[]);
        assert!(gpu.retire(CudaIpc, Fault::new(Verdict::Failed, "217")));
        assert!(!gpu.retire(CudaIpc, Fault::new(Verdict::Failed, "again")));
        assert_eq!(gpu.refused(), [(CudaIpc, Fault::new(Verdict::Died, "217"))]);
        assert_eq!(gpu.choose(PathSet::default()), Some(Staged));
    }

    #[test]
    fn a_death_can_get_its_cause_later() {
        let mut host = ranking(&[Rdma, Tcp], &[]);
        host.retire(Rdma, Fault::new(Verdict::Failed, "from rxe1:1 to rxe0:1"));
        let causes = ["rxe2:1", "rxe1:1"].map(|port| {
            host.explain(port, Cause::RdmaPortDown);
            host.refused()[0].1.cause
        });
        assert_eq!(causes, [None, Some(Cause::RdmaPortDown)]);
    }

    #[test]
    fn only_the_loss_of_a_better_path_degrades() {
        let degraded = |proved, refused| ranking(proved, refused).degradations().count();
        assert_eq!(degraded(&[Tcp], &[(Shm, Verdict::Absent), (Cma, Verdict::Excluded)]), 0);
        assert_eq!(degraded(&[Shm, Cma], &[(Tcp, Verdict::Failed)]), 0);
        assert_eq!(degraded(&[Shm, Tcp], &[(Cma, Verdict::Failed)]), 1);
        assert_eq!(degraded(&[], &[(Staged, Verdict::Corrupted)]), 1);
    }

    #[test]
    fn slow_means_twice_as_long_and_more_than_noise() {
        let slow = |a, b| is_slow(Duration::from_micros(a), Duration::from_micros(b));
        assert!(slow(1900, 900));
        assert!(!slow(1800, 900));
        assert!(!slow(400, 40));
    }

    #[test]
    fn a_fault_that_is_passed_on_keeps_its_rank() {
        assert_eq!(
            Fault::new(Verdict::Failed, "error 5").on_rank(12).on_rank(0).evidence,
            "error 5 on rank 12"
        );
    }

    #[test]
    fn a_failure_tells_more_than_its_echo() {
        let (echo, real) = (Fault::new(Verdict::TimedOut, "a"), Fault::new(Verdict::Failed, "b"));
        assert_eq!(Fault::more_telling(echo.clone(), real.clone()), real);
        assert_eq!(Fault::more_telling(real.clone(), echo), real);
    }
}
