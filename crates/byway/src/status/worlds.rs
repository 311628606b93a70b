//! The worlds of this process. A program may start many for one job, as it does with NCCL's communicators, and
//! a rank may wait in one for a rank that waits in another. So a world reports for those that it contains.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use byway_base::thread::Locked;
use byway_base::wait::lock_unless_forked;
use byway_engine::SharedEngine;
use byway_engine::collective::digest;
use byway_status::{Hold, Report};
use byway_sys::python;
use byway_transport::AddressTable;

use super::threads;

/// How long to wait for the list's lock, which a fork may have left taken.
const LOCK_WAIT: Duration = Duration::from_millis(100);

/// A forked child inherits the list.
static OPEN: Mutex<Vec<Weak<Rank>>> = Mutex::new(Vec::new());

/// A rank of one world.
pub(super) struct Rank {
    pub shared: Arc<SharedEngine>,
    pub table: Arc<AddressTable>,
    /// The rank of each process, once that has been asked for.
    by_process: Mutex<Option<Arc<HashMap<u64, usize>>>>,
}

/// The open worlds that may report for each other. Empty if there is only one, or if any has several
/// ranks in one process.
fn open() -> Vec<Arc<Rank>> {
    let listed = lock_unless_forked(&OPEN, LOCK_WAIT).map(|it| it.clone());
    let ranks = listed.iter().flatten().filter_map(Weak::upgrade).filter(|it| it.shared.is_own());
    let ranks: Vec<_> = ranks.collect();
    if ranks.len() < 2 || ranks.iter().any(|it| it.has_threads()) { Vec::new() } else { ranks }
}

impl Rank {
    pub(super) fn new(shared: Arc<SharedEngine>, table: Arc<AddressTable>) -> Arc<Self> {
        let rank = Arc::new(Self { shared, table, by_process: Mutex::default() });
        if rank.is_in_a_job()
            && let Some(mut open) = lock_unless_forked(&OPEN, LOCK_WAIT)
        {
            open.retain(|it| it.strong_count() > 0);
            open.push(Arc::downgrade(&rank));
        }
        rank
    }

    /// False for NCCL's plugin, which reports only for itself.
    fn is_in_a_job(&self) -> bool {
        !self.table.numbering().admits_strangers()
    }

    fn processes(&self) -> Vec<u64> {
        self.table.members().iter().map(|&it| self.table.process_of(it)).collect()
    }

    fn by_process(&self) -> Arc<HashMap<u64, usize>> {
        let new = || Arc::new(self.processes().into_iter().zip(0..).collect());
        self.by_process.locked().get_or_insert_with(new).clone()
    }

    /// The world has a new membership.
    pub(super) fn renumber(&self) {
        *self.by_process.locked() = None;
    }

    /// Whether some ranks share a process.
    fn has_threads(&self) -> bool {
        self.by_process().len() < self.table.members().len()
    }

    /// Each rank of another world as a rank of this one, if this one has them all.
    fn ranks_of(&self, other: &Self) -> Option<Vec<usize>> {
        let ranks = self.by_process();
        other.processes().iter().map(|it| ranks.get(it).copied()).collect()
    }

    /// The world that speaks for this one, if another does: the largest that contains it, and of equals
    /// the one that was started first.
    pub(super) fn cover(&self) -> Option<Arc<Self>> {
        let covers =
            open().into_iter().filter(|it| self.is_in_a_job() && it.ranks_of(self).is_some());
        let cover = covers.min_by_key(|it| std::cmp::Reverse(it.table.members().len()));
        cover.filter(|it| !std::ptr::eq(&**it, self))
    }

    fn own_report(&self) -> Option<Report> {
        self.shared.report(digest(self.table.job_name().bytes().map(u64::from)))
    }

    /// `None` once it has closed.
    pub(super) fn report(&self) -> Option<Report> {
        let report = self.whole_report()?;
        // Where the ranks are threads, none is alone, and there may be thousands of threads to look at.
        if self.has_threads() || report.waits.iter().all(|it| it.hold < Hold::Blocked) {
            return Some(report);
        }
        // The threads come first, so that the report shows what any did before it parked or ended.
        let sole_thread = threads::sole();
        Some(Report { sole_thread, ..self.whole_report()? })
    }

    /// With those of the worlds that it contains.
    fn whole_report(&self) -> Option<Report> {
        let mut report = self.own_report()?;
        for other in open().iter().filter(|it| self.is_in_a_job() && !std::ptr::eq(&***it, self)) {
            if let Some(ranks) = self.ranks_of(other)
                && let Some(its) = other.own_report()
            {
                report.absorb(its, &ranks);
            }
        }
        // Python's main thread is the program. Any other that waits for a message is most likely listening.
        for wait in
            report.waits.iter_mut().filter(|it| it.is_on_other_thread && python::is_running())
        {
            wait.hold = wait.hold.min(if wait.awaited.is_collective() {
                Hold::Watched
            } else {
                Hold::Posted
            });
        }
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Some(Report { host, pid: std::process::id(), ..report })
    }
}
