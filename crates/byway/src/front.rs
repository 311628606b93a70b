//! What byway's fronts for other languages need beyond the public interface. None of it is a promise.

use std::ffi::OsString;
use std::fmt;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use byway_sys::cuda::{Context, GpuMemory};
use slotmap::{Key, KeyData};

use crate::clock::Instant;
pub use crate::collectives::Multiplier;
pub use crate::engine::OnDeath;
use crate::engine::OpId;
use crate::error::Error;
use crate::group::Group;
use crate::paths::{Janitor, are_streams_parked};
pub use crate::request::front::Claim;
use crate::settings::{
    Interfaces, Level, MAX_TIMEOUT, Membership, RankClaim, launched, timeout_variable,
};
pub use crate::world::linger;
use crate::world::{World, outwait};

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
/// first thread ten times a second, and on others twice.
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

/// For a group that is about to be dropped. Refuses the messages that no receive waits for, and waits
/// until its own sends have ended, as a world that closes does.
pub fn finish_sends(group: &Group, mut go_on: impl FnMut() -> bool) {
    if group.shared().is_own() {
        group.shared().lock().stop_receiving(group.id());
        outwait(group.shared(), group.timeout(), &mut go_on, |engine| {
            engine.awaited_in(group.id())
        });
    }
}

/// Whether the group has an operation that has not ended, on the host or on a stream.
pub fn is_busy(group: &Group) -> bool {
    group.shared().is_own()
        && (is_enqueued(group, true) || { group.shared().peek().is_busy(group.id()) })
}

/// Chooses what a world's waits for any source do when a rank dies.
pub fn set_on_death(world: &World, on_death: OnDeath) {
    world.shared().peek().set_on_death(on_death);
}

/// Gives a world MPI's rules. A death fails a wait for any source, a small send to a rank that has
/// finished succeeds, and the process keeps its rank from its children for as long as it lives.
pub fn follow_mpi(world: &World) {
    set_on_death(world, OnDeath::Fail);
    world.shared().peek().drop_late_sends();
    std::mem::forget(RankClaim::new(world.rank(), world.size()));
}

/// The time for which this process has run, from some moment on. It leaves out stops, provided
/// that a world is open.
pub fn running_time() -> Duration {
    Instant::now().since_origin()
}

/// The timeout for a program that has `asked` for one, where `BYWAY_TIMEOUT` is to have a say too.
/// That replaces the `usual` one, and shortens any other.
pub fn choose_timeout(asked: Duration, usual: Duration) -> Duration {
    timeout_variable().map_or(asked, |set| if asked == usual { set } else { set.min(asked) })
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
