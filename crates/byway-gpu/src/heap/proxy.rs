//! The heap's *proxy*: the thread that takes requests off the two queues, and serves those of other ranks.
//! That takes no driver call, so what a program does on its GPU cannot stop it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use byway_sys::os::Mapping;

use byway_base::clock::Instant;
use byway_base::wait::Neighbours;
use byway_engine::GroupHandle;

use super::memory::Memory;
use super::messages::{Messages, Tag, WINDOW};
use super::ring::{Command, Slot};
use super::watchdog::{TICK, Watchdog};
use super::wire::{self, FULL, PIECE};
use crate::kernels::heap_layout::{Atomics, IN_PAYLOAD, Request};
use byway_base::error::{Error, Result};

/// No signal comes when a kernel posts, so the queue is polled: without pause for this long after
/// anything has happened, and then ever more seldom,
const AWAKE: Duration = Duration::from_micros(500);
/// down to this.
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// What some bytes of a reply are for.
enum Expected<'a> {
    /// Where they go, how many they are, and whose wait they end.
    Bytes((&'a Mapping, usize), usize, Option<Slot<'a>>),
    Word(Option<Slot<'a>>),
}

#[derive(Default)]
struct Batch<'a> {
    serial: u64,
    bytes: Vec<u8>,
    expected: Vec<Expected<'a>>,
    reply_len: usize,
}

#[derive(Default)]
struct Peer<'a> {
    open: Option<Batch<'a>>,
    sent: VecDeque<Batch<'a>>,
}

/// How far the proxy has got in a queue.
#[derive(Clone, Copy, Default)]
struct Cursor {
    ticket: u64,
    /// The bytes of that request that have been dealt with.
    done: usize,
}

struct Proxy<'a> {
    memory: &'a Memory,
    messages: Messages<'a>,
    /// In the kernels' queue, and the host's.
    cursors: [Cursor; 2],
    /// The ranks that have a batch open or unanswered, and those batches' serials.
    peers: BTreeMap<usize, Peer<'a>>,
    unanswered: BTreeSet<u64>,
    serial: u64,
    /// Each with the last serial that it waits for.
    quiets: VecDeque<(u64, Slot<'a>)>,
    /// By the rank whose lock it is: who waits for it, and whether the first of them has it.
    locks: BTreeMap<usize, (VecDeque<Slot<'a>>, bool)>,
}

/// Returns when `stop` is set, or with what ends the job.
pub fn run_proxy(memory: &Memory, group: &GroupHandle, stop: &AtomicBool) -> Result<()> {
    memory.proxy.get_or_init(thread::current);
    let (cursors, peers, unanswered, serial, quiets, locks) = Default::default();
    let messages = Messages::new(group);
    let mut proxy = Proxy { memory, messages, cursors, peers, unanswered, serial, quiets, locks };
    let mut watchdog = Watchdog::new(memory, group);
    let (mut moved_at, mut checked_at) = (Instant::now(), Instant::now());
    let mut neighbours = Neighbours::default();
    while !stop.load(SeqCst) {
        let is_busy =
            !proxy.peers.is_empty() || !proxy.locks.is_empty() || proxy.messages.is_busy();
        // At other times the engine is left to its own thread.
        let drives = is_busy || (memory.state.has_unmapped == 1 && moved_at.elapsed() < AWAKE);
        let moved = (drives && proxy.messages.step()) | proxy.turn(&mut watchdog)?;
        let now = Instant::now();
        if now - checked_at >= TICK {
            checked_at = now;
            watchdog.tick(now, proxy.peers.keys().copied())?;
        }
        match now - moved_at {
            _ if moved => moved_at = now,
            _ if memory.state.atomics == Atomics::Native => thread::park_timeout(TICK),
            idle if idle < AWAKE => neighbours = neighbours.give_way(now),
            idle => thread::park_timeout((idle / 16).min(LONGEST_NAP)),
        }
    }
    Ok(())
}

impl<'a> Proxy<'a> {
    /// Returns whether anything happened.
    fn turn(&mut self, watchdog: &mut Watchdog) -> Result<bool> {
        let mut moved = false;
        for (rank, tag, bytes) in self.messages.collect()? {
            moved = true;
            let broken = |why: &str| Error::peer_gone(rank, format_args!("it sent {why}"));
            match (tag, self.memory.own_view()) {
                (Tag::Leaving, _) => watchdog.note_leaver(rank, Instant::now()),
                (Tag::Batch, Some(heap)) => {
                    let reply = wire::serve(heap, &bytes).map_err(|why| broken(&why))?;
                    self.messages.send(rank, Tag::Reply, reply);
                }
                (Tag::Batch, None) => {
                    return Err(broken("a request for a heap that it has mapped"));
                }
                (Tag::Reply, _) => {
                    self.on_reply(rank, &bytes).ok_or_else(|| broken("a reply to no request"))?
                }
            }
        }
        moved |= self.drain(0) | self.drain(1) | self.poll_locks();
        for (&rank, peer) in &mut self.peers {
            peer.dispatch(rank, &mut self.messages);
        }
        let oldest = self.unanswered.first().copied().unwrap_or(u64::MAX);
        while let Some((_, slot)) = self.quiets.pop_front_if(|(last, _)| *last < oldest) {
            slot.answer(0);
        }
        Ok(moved)
    }

    /// Takes what has been posted to a queue, up to a lap of it.
    fn drain(&mut self, queue: usize) -> bool {
        let ring = [&self.memory.kernels_ring, &self.memory.hosts_ring][queue];
        let first = self.cursors[queue].ticket;
        for ticket in first..first + crate::kernels::heap_layout::SLOTS as u64 {
            let slot = ring.slot(ticket);
            if !slot.posted().is_some_and(|command| self.take(queue, slot, command)) {
                break;
            }
            self.cursors[queue] = Cursor { ticket: ticket + 1, done: 0 };
        }
        self.cursors[queue].ticket > first
    }

    /// Returns false if the rest of it has to wait.
    fn take(&mut self, queue: usize, slot: Slot<'a>, command: Command) -> bool {
        let Command { request, waits, rank, offset, len, first, second } = command;
        let memory = self.memory;
        let is_direct = rank == memory.rank() || memory.state.has_unmapped == 0;
        match request {
            Request::Quiet if self.cursors[0].ticket < first => return false,
            Request::Quiet => self.quiets.push_back((self.serial, slot)),
            Request::Lock => self.locks.entry(rank).or_default().0.push_back(slot),
            Request::Atomic(op) if is_direct => {
                let heap = memory.views[rank].as_ref().expect("it is mapped, in host memory");
                slot.answer(wire::atomic(heap, op, offset, len, [first, second]));
            }
            Request::Atomic(_) => {
                let Some(batch) = self.batch_for(rank) else { return false };
                wire::record(&mut batch.bytes, request, offset, len, [first, second]);
                batch.expected.push(Expected::Word(waits.then_some(slot)));
                batch.reply_len += 8;
            }
            Request::Put | Request::Get => {
                let (local, start) = match first {
                    IN_PAYLOAD => slot.payload(),
                    _ => (memory.own_view().expect("it is in host memory"), first as usize),
                };
                while let done = self.cursors[queue].done
                    && done < len
                {
                    let Some(batch) = self.batch_for(rank) else { return false };
                    let part = PIECE.min(len - done);
                    wire::record(&mut batch.bytes, request, offset + done, part, [0; 2]);
                    if request == Request::Put {
                        wire::append(&mut batch.bytes, local, start + done, part);
                    } else {
                        let waiter = (waits && done + part == len).then_some(slot);
                        batch.expected.push(Expected::Bytes((local, start + done), part, waiter));
                        batch.reply_len += part;
                    }
                    self.cursors[queue].done += part;
                }
                if waits && request == Request::Put {
                    slot.answer(0);
                }
            }
        }
        if !waits {
            slot.leave();
        }
        true
    }

    /// A batch with room for a record, unless the rank's window is full.
    fn batch_for(&mut self, rank: usize) -> Option<&mut Batch<'a>> {
        let peer = self.peers.entry(rank).or_default();
        let is_full = |batch: &Batch| batch.bytes.len().max(batch.reply_len) >= FULL;
        if peer.open.as_ref().is_some_and(is_full) && !peer.dispatch(rank, &mut self.messages) {
            return None;
        }
        Some(peer.open.get_or_insert_with(|| {
            self.serial += 1;
            self.unanswered.insert(self.serial);
            Batch { serial: self.serial, ..Batch::default() }
        }))
    }

    /// Deals out a reply. `None` if it is not what the oldest batch has asked for.
    fn on_reply(&mut self, rank: usize, mut reply: &[u8]) -> Option<()> {
        let peer = self.peers.get_mut(&rank)?;
        let batch = peer.sent.pop_front().filter(|batch| batch.reply_len == reply.len())?;
        if peer.sent.is_empty() && peer.open.is_none() {
            self.peers.remove(&rank);
        }
        for expected in batch.expected {
            let (waiter, value) = match expected {
                Expected::Bytes((to, offset), len, waiter) => {
                    wire::write(to, offset, reply.split_off(..len)?);
                    (waiter, 0)
                }
                Expected::Word(waiter) => {
                    (waiter, u64::from_le_bytes(reply.split_off(..8)?.try_into().ok()?))
                }
            };
            waiter.into_iter().for_each(|slot| slot.answer(value));
        }
        self.unanswered.remove(&batch.serial);
        Some(())
    }

    /// A thread has its lock from the answer until it leaves its slot.
    fn poll_locks(&mut self) -> bool {
        let (memory, mut moved) = (self.memory, false);
        self.locks.retain(|&rank, (waiters, is_held)| {
            let lock =
                memory.shared_page().expect("every heap is mapped").word(memory.lock_of(rank));
            if !*is_held && lock.compare_exchange(0, 1, SeqCst, SeqCst).is_ok() {
                waiters[0].answer(0);
                (*is_held, moved) = (true, true);
            } else if *is_held && waiters.pop_front_if(|slot| slot.has_been_left()).is_some() {
                lock.store(0, SeqCst);
                (*is_held, moved) = (false, true);
            }
            !waiters.is_empty()
        });
        moved
    }
}

impl Peer<'_> {
    /// Sends the open batch if there is one and the window has room, and says whether it did.
    fn dispatch(&mut self, rank: usize, messages: &mut Messages) -> bool {
        let Some(mut batch) = self.open.take_if(|_| self.sent.len() < WINDOW) else { return false };
        messages.send(rank, Tag::Batch, std::mem::take(&mut batch.bytes));
        self.sent.push_back(batch);
        true
    }
}
