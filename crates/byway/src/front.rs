//! What byway's fronts for other languages need beyond the public interface. It is not a stable API.

use std::fmt::Arguments;
use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::error::Error;
use byway_base::log::Level;
pub use byway_base::log::to_stderr;
pub use byway_engine::collective::{Multiplier, Purpose};
pub use byway_engine::{OnDeath, Unfinished};
use byway_sys::cuda::{Context, Event, GpuMemory};
use byway_sys::nccl_conf;
use byway_transport::config::Interfaces;
pub use byway_transport::config::P2pLevel;
pub use byway_transport::helper::{ignore_remembered_verdicts, program, set_program};
use byway_transport::memory::{deferred, gate};
use byway_transport::paths::Activity;
pub use byway_transport::paths::PathSet;

use crate::group::Group;
pub use crate::group::{
    Begun, Claim, Pending, Reservation, begin_receive, resume, run_for, start_for, try_end,
};
use crate::handle::Handle;
pub use crate::replacement::{PROGRAM, REPORTS, begin_replacing};
use crate::settings::{Membership, RankClaim, launched, nccl, timeout_variable};
pub use crate::world::linger;
use crate::world::{Builder, World};

/// Waits until one of `operations` has ended, and asks `go_on` now and then: on the process's
/// first thread ten times a second, and on others twice.
///
/// `enough` ends the wait too. It is asked often, under the engine's lock, and after a [`wake_all`].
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
    group.shared().await_any(operations.iter().map(|it| it.id()), timeout, go_on, enough)
}

/// Wakes every [`await_any`] that has an `enough`.
pub fn wake_all(group: &Group) {
    if group.shared().is_own() {
        group.shared().wake_all();
    }
}

/// Whether an operation has ended. With `poll`, it makes some progress if it has not.
pub fn has_ended(group: &Group, operation: Pending, poll: bool) -> bool {
    const STEPS: usize = 8;
    if !group.shared().is_own() {
        return true;
    }
    let mut engine = if poll { group.shared().lock() } else { group.shared().peek() };
    // A message to oneself takes several steps, and programs count on one test to end it.
    for _ in 0..if poll { STEPS } else { 0 } {
        if engine.is_over(operation.id()) || group.shared().step(&mut engine) != Activity::Moved {
            break;
        }
    }
    engine.is_over(operation.id())
}

/// For a group that is about to be dropped. Refuses the messages that no receive waits for, and waits
/// until its own sends have ended, as a world that closes does.
pub fn finish_sends(group: &Group, mut go_on: impl FnMut() -> bool) {
    if group.shared().is_own() {
        group.shared().finish_sends(group.id(), group.timeout(), &mut go_on);
    }
}

/// Whether the group has an operation that has not ended, on the host or on a stream.
pub fn is_busy(group: &Group) -> bool {
    group.shared().is_own()
        && (is_enqueued(group, true) || { group.shared().peek().is_busy(group.id()) })
}

/// Whether the world has given up a peer that was out of reach, and may be alive.
pub fn has_given_up_a_peer(world: &World) -> bool {
    world.shared().is_own() && world.shared().peek().has_given_up_a_peer()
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

/// Makes the world drop a message that is too long for its receive, as MPI does. By default it stays queued.
pub fn drop_misfits(world: &World) {
    world.shared().peek().drop_misfits();
}

/// Sets how long the world's operations may take, and those of the groups that are made from it.
pub fn set_timeout(world: &mut World, timeout: Duration) {
    world.group_mut().set_timeout(timeout);
}

/// A number that is the same for the members that share a host, and for no others.
pub fn host_of(group: &Group, rank: usize) -> usize {
    group.handle().rank_map().members()[rank].host
}

/// The time for which this process has run, from some moment on. It leaves out stops, provided
/// that a world is open.
pub fn running_time() -> Duration {
    Instant::now().since_origin()
}

/// Combines the timeout that a program has `asked` for with `BYWAY_TIMEOUT`. If it asked for its library's
/// default, `usual`, the variable replaces that. Otherwise the shorter of the two counts.
pub fn choose_timeout(asked: Duration, usual: Duration) -> Duration {
    timeout_variable().map_or(asked, |set| if asked == usual { set } else { set.min(asked) })
}

/// How long the group's operations may take.
pub fn timeout(group: &Group) -> Duration {
    group.timeout()
}

/// Bounds the thread blocks of the group's kernels. It must come before any call on a GPU.
pub fn limit_blocks(group: &Group, most: usize) {
    group.configure_streams(|options| options.most_blocks = Some(most));
}

/// What [`limit_blocks`] has set.
pub fn block_limit(group: &Group) -> Option<usize> {
    group.stream_options().most_blocks
}

/// The GPU memory that the group has allocated on this rank for its work on streams.
pub fn gpu_bytes(group: &Group) -> usize {
    group.open_streams().map_or(0, |streams| streams.gpu_bytes())
}

/// Like [`Group::abort`], but every member gets this error.
pub fn abort_because(group: &Group, error: Error) {
    group.abort_with(Some(error));
}

/// Whether a stream has a collective of the group's yet to finish, or with `or_messages` anything.
pub fn is_enqueued(group: &Group, or_messages: bool) -> bool {
    let streams = group.open_streams();
    streams.is_some_and(|it| it.has_a_collective() || (or_messages && it.is_busy()))
}

/// An event after the stream's work, if the rank takes turns on its GPU with another of the group, and the
/// stream is not being captured.
///
/// # Safety
/// `stream` is a live `CUstream` that the group has enqueued on.
pub unsafe fn record_if_taking_turns(group: &Group, stream: usize) -> Option<Event> {
    let context = group.open_streams().filter(|it| it.takes_turns())?.context();
    // SAFETY: the caller's promise.
    let stream = unsafe { context.borrow_stream(stream) };
    let end = stream.capture().ok()?.is_none().then(|| context.event().ok())??;
    stream.record(&end).ok().map(|()| end)
}

/// Reads each rank's handle. An error says whose cannot be read.
pub fn read_handles(texts: &[impl AsRef<str>]) -> Result<Vec<Handle>, Error> {
    let read = |(rank, text): (usize, &_)| {
        let whose =
            |error: Error| error.reworded(format!("{error}, as given for rank {rank}")).about(rank);
        AsRef::<str>::as_ref(text).parse().map_err(whose)
    };
    texts.iter().enumerate().map(read).collect()
}

/// Sets how long the group's operations may take. The group must not have been used yet.
pub fn set_group_timeout(group: &mut Group, timeout: Duration) {
    group.set_timeout(timeout);
}

/// The rank and the size that a launcher has given this process, if one has.
pub fn place_in_job() -> Result<Option<(usize, usize)>, Error> {
    let member = launched().then(|| Membership::without_place(&Default::default())).transpose()?;
    Ok(member.map(|member| (member.rank, member.size)))
}

/// Binds a group to a context, and loads the kernels. Its staging memory is made by the first call that needs it.
pub fn open_streams(group: &Group, context: &'static Context) -> Result<(), Error> {
    group.streams(context).map(drop)
}

/// Likewise, and does what its first collective on a stream would wait for. It is a collective.
pub fn set_up_streams(group: &Group, context: &'static Context) -> Result<(), Error> {
    group.set_up_streams(context)
}

/// After that, does what the first messages on streams with these ranks would wait for.
pub fn connect(group: &Group, ranks: &[usize]) -> Result<(), Error> {
    ranks.iter().try_for_each(|&rank| group.check_rank(rank))?;
    group.open_streams().map_or(Ok(()), |streams| streams.connect(ranks.iter().copied()))
}

/// Whether a message on a stream with this rank has nothing to set up.
pub fn is_connected(group: &Group, rank: usize) -> bool {
    group.open_streams().is_some_and(|streams| rank < group.size() && streams.is_connected(rank))
}

/// Whether a collective with even counts is enqueued without the other ranks, as one launch whatever its size.
pub fn is_collective_one_launch(group: &Group) -> bool {
    group.open_streams().is_some_and(|it| group.size() == 1 || it.is_collective_one_launch())
}

/// The same for a batch that has a message with each of these ranks.
pub fn is_batch_one_launch(group: &Group, ranks: &[usize]) -> bool {
    ranks.iter().all(|&rank| rank < group.size())
        && group.open_streams().is_some_and(|streams| streams.is_batch_one_launch(ranks))
}

/// Frees GPU memory by dropping it. A free waits for every stream, so it is deferred while a stream
/// waits for another rank.
pub fn free(memory: GpuMemory) {
    if gate::are_streams_parked() {
        deferred::free(memory);
    }
}

/// Why `list` is not a valid `BYWAY_INTERFACES`. `None` if it is valid.
pub fn check_interfaces(list: &str) -> Option<String> {
    Interfaces::parse(list).err()
}

/// Applies those of NCCL's variables that choose paths and interfaces. `is_on` reads a switch.
pub fn follow_nccl(
    mut builder: Builder,
    is_on: impl Fn(&str) -> bool,
    say: impl Fn(Level, Arguments),
) -> Result<Builder, String> {
    if let Some(paths) = nccl::paths(nccl_conf::variable("BYWAY_PATHS"), is_on)? {
        say(Level::Info, format_args!("with NCCL's switches, BYWAY_PATHS counts as {paths}"));
        builder = builder.paths(&paths);
    }
    Ok(nccl::interfaces(say).iter().fold(builder, |it, list| it.interfaces(list)))
}
