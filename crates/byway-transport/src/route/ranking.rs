//! The one place that turns the outcomes of proofs into the path for a transfer.

use byway_causes::Cause;
use byway_proto::route::{Fault, Verdict};

use crate::paths::{Path, PathSet};
use crate::proof::Timing;

/// A pair's proved paths, best first, and the refused ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ranking {
    proved: Vec<Path>,
    slow: PathSet,
    refused: Vec<(Path, Fault)>,
}

impl Ranking {
    /// Records how a path's proof ended, in place of an earlier outcome.
    pub(crate) fn record(&mut self, path: Path, outcome: Result<(), Fault>) {
        self.proved.retain(|&proved| proved != path);
        self.refused.retain(|(refused, _)| *refused != path);
        match outcome {
            Ok(()) => self.proved.push(path),
            Err(fault) => self.refused.push((path, fault)),
        }
        self.sort();
    }

    /// Records what [timing](crate::proof::weigh) a path beside the next has shown. A slow one goes
    /// behind those that were not found slow.
    pub(crate) fn record_timing(&mut self, paths: [Path; 2], timing: Timing) {
        match timing {
            Timing::Quick => {}
            Timing::Slow => self.slow = self.slow.with(paths[0]),
            Timing::Failed(which, fault) => self.record(paths[which], Err(fault)),
        }
        self.sort();
    }

    /// Takes a path off the route after it died. Returns whether it was on it.
    pub(crate) fn retire(&mut self, path: Path, fault: Fault) -> bool {
        if !self.proved.contains(&path) {
            return false;
        }
        self.record(path, Err(Fault { verdict: Verdict::Died, ..fault }));
        true
    }

    /// Gives a cause to the deaths that had none, and whose evidence has this word.
    pub(crate) fn explain(&mut self, word: &str, cause: Cause) {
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
    pub(crate) fn proved(&self) -> &[Path] {
        &self.proved
    }

    /// The refused paths.
    pub(crate) fn refused(&self) -> &[(Path, Fault)] {
        &self.refused
    }

    /// The path for frames and small messages.
    pub(crate) fn wire(&self) -> Option<Path> {
        self.proved.iter().copied().find(|&path| path.carries_frames())
    }

    /// The path for an offered buffer, which those in `avoid` have failed to move. A wire copies
    /// twice, so on a host route it comes after the other paths, unless they were found slow.
    pub(crate) fn choose(&self, avoid: PathSet) -> Option<Path> {
        let wire = self.wire();
        let usable =
            |&path: &Path| !avoid.contains(path) && (!path.carries_frames() || Some(path) == wire);
        let order = |&path: &Path| (self.slow.contains(path), path.carries_frames());
        self.proved.iter().copied().filter(usable).min_by_key(order)
    }

    /// [`choose`](Self::choose) for a part of `len` bytes.
    pub(crate) fn choose_for(&self, len: usize, avoid: PathSet) -> Option<Path> {
        let unfit = self.proved.iter().filter(|&&path| len < path.provider().least);
        self.choose(unfit.fold(avoid, |avoid, &path| avoid.with(path)))
            .or_else(|| self.choose(avoid))
    }

    /// The refusals that make the route slower than its hardware and the settings allow.
    pub(crate) fn degradations(&self) -> impl Iterator<Item = &(Path, Fault)> {
        self.refused.iter().filter(|(path, fault)| {
            !matches!(fault.verdict, Verdict::Excluded | Verdict::Absent)
                && (!path.provider().is_last_resort || self.proved.is_empty())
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
        host.record_timing([Cma, Tcp], Timing::Slow);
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
}
