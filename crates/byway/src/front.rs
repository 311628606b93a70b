//! What byway's fronts for other languages need beyond the public interface. None of it is a promise.

use std::ffi::OsString;
use std::fmt;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use byway_sys::cuda::{Context, GpuMemory};
use slotmap::{Key, KeyData};

pub use crate::collectives::Multiplier;
use crate::engine::OpId;
use crate::error::Error;
use crate::group::Group;
use crate::paths::{Janitor, are_streams_parked};
pub use crate::request::front::Claim;
use crate::settings::{Interfaces, Level, MAX_TIMEOUT, Membership, launched};

/// Names an operation without borrowing its request, so that one thread can wait for it while
/// another cancels it. It means something to the groups of its own world only, and once the
/// operation is forgotten it counts as ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pending(pub(crate) OpId);

impl Pending {
    /// It is never 0.
    pub fn bits(self) -> u64 {
        self.0.data().as_ffi()
    }

    /// The reverse of [`bits`](Self::bits).
    pub fn from_bits(bits: u64) -> Self {
        Self(KeyData::from_ffi(bits).into())
    }
}

/// Why a wait ended without its answer. Nothing was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfinished {
    /// Its time ran out.
    TimedOut,
    /// Its `go_on` said no.
    Interrupted,
}

/// Waits until one of `operations` has ended, and asks `go_on` now and then: on the process's
/// first thread, ten times a second.
///
/// `enough` ends the wait too. It is asked often, under the engine's lock, and after a [`nudge`].
#[inline]
pub fn await_any(
    group: &Group,
    operations: &[Pending],
    timeout: Duration,
    go_on: impl FnMut() -> bool,
    enough: Option<&mut dyn FnMut() -> bool>,
) -> Result<(), Unfinished> {
    if !group.shared().is_own() {
        return Ok(());
    }
    group.shared().await_any(operations.iter().map(|it| it.0), timeout, go_on, enough)
}

/// Wakes every [`await_any`] that has an `enough`.
pub fn nudge(group: &Group) {
    if group.shared().is_own() {
        group.shared().nudge();
    }
}

/// Whether an operation has ended. With `poll`, it makes some progress if it has not.
pub fn has_ended(group: &Group, operation: Pending, poll: bool) -> bool {
    if !group.shared().is_own() {
        return true;
    }
    let mut engine = if poll { group.shared().lock() } else { group.shared().peek() };
    if poll && !engine.is_over(operation.0) {
        group.shared().step(&mut engine);
    }
    engine.is_over(operation.0)
}

/// The sends of the group's world that have not ended.
pub fn unfinished_sends(group: &Group) -> Vec<Pending> {
    match group.shared().is_own() {
        true => group.shared().peek().unfinished_sends().map(Pending).collect(),
        false => Vec::new(),
    }
}

/// How long the group's operations may take.
pub fn timeout(group: &Group) -> Duration {
    group.timeout()
}

/// Lets the operations of a group, and of those made from it, wait for ever. It must come before any
/// call on a GPU.
pub fn lift_timeout(group: &mut Group) {
    group.timeout = MAX_TIMEOUT;
}

/// How a member has gone without closing its world, if one has. Only ranks that this one has dealt
/// with are watched, unless `watch_all`.
pub fn death_in(group: &Group, watch_all: bool) -> Option<Error> {
    let mut engine = group.shared().is_own().then(|| group.shared().peek())?;
    let others = || group.world_ranks().into_iter().enumerate().filter(|it| it.0 != group.rank());
    if watch_all {
        others().for_each(|(_, rank)| engine.reach(rank));
    }
    others().find_map(|(_, rank)| engine.death_of(rank))
}

/// For a front whose users read outputs without asking whether they are sound. Where a failed
/// operation's output cannot be spoiled, the process ends. It must come before any call on a GPU.
pub fn guard_results(group: &mut Group) {
    group.guarded = true;
}

/// Like [`Group::abort`], but every member gets this error.
pub fn abort_because(group: &Group, error: Error) {
    group.abort_with(Some(error));
}

/// Whether a stream has a collective of the group's yet to finish, or with `or_messages` anything.
pub fn is_enqueued(group: &Group, or_messages: bool) -> bool {
    let streams = group.streams.get().filter(|_| group.shared().is_own());
    streams.is_some_and(|it| it.has_a_collective() || (or_messages && it.is_busy()))
}

/// The rank and the size that a launcher has given this process, if one has.
pub fn place_in_job() -> Result<Option<(usize, usize)>, Error> {
    let member = launched().then(|| Membership::without_place(&Default::default())).transpose()?;
    Ok(member.map(|member| (member.rank, member.size)))
}

/// Binds a group to a context, and does what its first collective on a stream would wait for. It is a
/// collective.
pub fn open_streams(group: &Group, context: &'static Context) -> Result<(), Error> {
    group.open_streams(context)
}

/// After that, does what the first messages on streams with these ranks would wait for.
pub fn connect(group: &Group, ranks: &[usize]) -> Result<(), Error> {
    ranks.iter().try_for_each(|&rank| group.check_rank(rank))?;
    group.streams.get().map_or(Ok(()), |streams| streams.connect(ranks.iter().copied()))
}

/// Whether a message on a stream with this rank, or for `None` a collective with even counts, is known
/// to have nothing to set up, and so to be enqueued without the other ranks.
pub fn is_set_up(group: &Group, rank: Option<usize>) -> bool {
    group.streams.get().is_some_and(|streams| match rank {
        Some(rank) => rank < group.size() && streams.is_connected(rank),
        None => group.size() == 1 || streams.has_board(),
    })
}

/// Frees GPU memory, but not yet if that would wait for a stream that waits for another rank.
pub fn free(memory: GpuMemory) {
    static JANITOR: LazyLock<Janitor> = LazyLock::new(Janitor::default);
    if are_streams_parked() {
        drop(JANITOR.adopt(memory));
    }
}

/// Why this would not do as `BYWAY_INTERFACES`, if it would not.
pub fn check_interfaces(list: &str) -> Option<String> {
    Interfaces::parse(list).err()
}

/// What `byway run --replace nccl` tells the library: the abstract socket that is to hear of its use,
pub const NCCL_REPORTS: &str = "_BYWAY_NCCL_REPORTS";
/// and the command that runs the program, with a word on each line.
pub const NCCL_PROGRAM: &str = "_BYWAY_NCCL_PROGRAM";

static PROGRAM: OnceLock<Vec<OsString>> = OnceLock::new();

/// Gives the command that runs the `byway` program, where that is no file of its own.
pub fn set_program(command: Vec<OsString>) {
    PROGRAM.get_or_init(|| command);
}

/// What [`set_program`] was first given.
pub fn program() -> Option<&'static [OsString]> {
    PROGRAM.get().map(Vec::as_slice)
}

/// Takes a level (`warn`, `info` or `debug`) and a line, and says whether it has dealt with them.
/// It is called on any thread, under the engine's lock, so it must not wait.
pub type Listener = fn(&'static str, fmt::Arguments) -> bool;

static LISTENER: OnceLock<Listener> = OnceLock::new();

/// Offers `listener` every line before it goes to standard error. The first call counts.
pub fn set_listener(listener: Listener) {
    LISTENER.get_or_init(|| listener);
}

pub(crate) fn divert(level: Level, line: fmt::Arguments) -> bool {
    let level = match level {
        Level::Off | Level::Warn => "warn",
        Level::Info => "info",
        Level::Debug => "debug",
    };
    LISTENER.get().is_some_and(|listener| listener(level, line))
}
