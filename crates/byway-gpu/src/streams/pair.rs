//! A ring of slots each way between two ranks, and the steps that move chunks through them.
//!
//! A *wide* ring has the same bytes in many slots, and only the batch kernel uses it. It carries the
//! messages of ranks that share memory but no GPU. With peer access each rank's flags are on its own GPU.
//! `wide_ring.cuh` has its protocol.

use byway_proto::stream::{Chunk, Ring, SLOTS};

use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock};
use std::thread;

use byway_base::thread::{Locked, cannot_spawn};

use super::marks::{MARK_LEN, Mark};
use super::threads::Threads;
use crate::connection::{self, Config, GpuConnection, Placement, SetupExchange, Users};
use crate::device::{Device, setup_error};
use crate::kernels::{Channel, Check, MOST_SLOTS, Operand, Step};
use crate::page::Page;
use byway_base::error::Result;
use byway_transport::memory::PAGE_ALIGNMENT;

/// Each slot has a *control*: the stamp of the chunk in it, and then these words.
const CONTROL_LEN: usize = 256;
pub(super) const CHUNK_LEN: usize = 24;
/// All that travels with a chunk.
pub(super) const HEADER_LEN: usize = 32;
/// Where a relayed chunk has landed.
pub(super) const ARRIVAL: usize = HEADER_LEN;
/// The flags that the receiver and the sender wait for.
pub(super) const FULL: usize = 64;
pub(super) const EMPTY: usize = 128;
/// After each flag: a stream is waiting for it.
pub(super) const MARK: usize = 8;
/// The controls of both rings. In the page the marks of the batch kernel's waits follow.
const CONTROLS_LEN: usize = 2 * MOST_SLOTS * CONTROL_LEN;
/// The shortest chunk of a wide ring.
const SHORTEST: usize = 16 << 10;
/// After a wide ring's slots come the lines of a message of one such chunk, and on a GPU then the controls.
const LINES_LEN: usize = 2 * SHORTEST;
const _: () = assert!(LINES_LEN + CONTROLS_LEN <= PAGE_ALIGNMENT);

/// What a pair carries. Each has its own, since they are not ordered with each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Collectives,
    Messages,
}

impl Purpose {
    /// Collectives may involve every rank, so in a large group they get smaller slots.
    pub(super) fn ring(self, size: usize) -> Ring {
        let (share, shortest) = match self {
            Self::Messages => (1, 64 << 10),
            Self::Collectives => (size.next_power_of_two(), 512 << 10),
        };
        Ring { slot: ((16 << 20) / share).clamp(64 << 10, 2 << 20), shortest }
    }
}

pub(super) struct Pair {
    connection: GpuConnection,
    member: usize,
    purpose: Purpose,
    ring: Ring,
}

impl Pair {
    fn open(device: &Device, member: usize, purpose: Purpose) -> Result<Self> {
        let (own, ring) = (device.group().own(), purpose.ring(device.group().size()));
        let config = Config {
            purpose: 1 + purpose as u64,
            page_len: CONTROLS_LEN + 4 * MARK_LEN,
            staging_lens: [SLOTS * ring.slot + PAGE_ALIGNMENT; 2],
            users: Users::Pair,
        };
        let members = [own.min(member), own.max(member)];
        let connection = GpuConnection::open(device, &members, &config)?;
        let pair =
            Self { connection: connection.expect("any placement will do"), member, purpose, ring };
        if pair.controls_on_gpus().is_some() {
            let lines = pair.channel(false).slots + (SLOTS * ring.slot) as u64;
            connection::fill(device, lines, &[0; LINES_LEN + CONTROLS_LEN]).map_err(setup_error)?;
            SetupExchange::new(device.group(), &members, config.purpose).all_gather(())?;
        } else if !pair.is_wide() {
            let empty = Self::slots().filter(|&(sends, _)| sends || pair.connection.is_relayed());
            let flags = empty.map(|(sends, slot)| pair.control(sends, slot) + EMPTY);
            flags.for_each(|flag| pair.page().set_flag(flag, 1));
        }
        Ok(pair)
    }

    pub(super) fn is_wide(&self) -> bool {
        self.purpose == Purpose::Messages
            && !self.connection.is_relayed()
            && !self.connection.shares_gpu()
    }

    fn slot_count(&self) -> usize {
        if self.is_wide() { MOST_SLOTS } else { SLOTS }
    }

    /// The addresses of this rank's controls and of the other's, if they are on the GPUs.
    fn controls_on_gpus(&self) -> Option<[u64; 2]> {
        let offset = SLOTS * self.ring.slot + LINES_LEN;
        let after_lines = |at| self.connection.staging(at) + offset as u64;
        (self.is_wide() && self.connection.placement() == Placement::Gpu)
            .then(|| [false, true].map(|sends| after_lines(self.receiver(sends))))
    }

    /// The mark of the batch kernel's waits to send, or to receive.
    pub(super) fn mark(&self, sends: bool) -> Mark<'_> {
        Mark::new(
            self.page(),
            CONTROLS_LEN + MARK_LEN * self.connection.own() * 2 + MARK_LEN * usize::from(sends),
        )
    }

    /// The length of a message's chunks in the batch kernel.
    pub(super) fn chunk_len(&self, len: usize) -> usize {
        if !self.is_wide() {
            return self.ring.chunk_len(len);
        }
        // Two for each block, so that one can be read while the next is written.
        let chunks = (2 * self.channel(true).most_blocks).min(MOST_SLOTS);
        len.div_ceil(chunks)
            .next_power_of_two()
            .clamp(SHORTEST, self.ring.slot * SLOTS / MOST_SLOTS)
    }

    pub(super) fn connection(&self) -> &GpuConnection {
        &self.connection
    }

    pub(super) fn page(&self) -> &Page {
        self.connection.page()
    }

    pub(super) fn member(&self) -> usize {
        self.member
    }

    pub(super) fn purpose(&self) -> Purpose {
        self.purpose
    }

    pub(super) fn ring(&self) -> &Ring {
        &self.ring
    }

    /// Every slot that a step can use, and whether it is of the outbound ring.
    pub(super) fn slots() -> impl Iterator<Item = (bool, usize)> {
        [true, false].into_iter().flat_map(|sends| (0..SLOTS).map(move |slot| (sends, slot)))
    }

    /// A ring lies in its receiver's staging buffer.
    pub(super) fn receiver(&self, sends: bool) -> usize {
        self.connection.own() ^ usize::from(sends)
    }

    pub(super) fn control(&self, sends: bool, slot: usize) -> usize {
        (self.receiver(sends) * MOST_SLOTS + slot) * CONTROL_LEN
    }

    /// The flag that this rank's streams wait for.
    pub(super) fn awaited(&self, sends: bool, slot: usize) -> usize {
        self.control(sends, slot) + if sends { EMPTY } else { FULL }
    }

    pub(super) fn channel(&self, sends: bool) -> Channel {
        let controls = self.controls_on_gpus().unwrap_or([self.page().address(0); 2]);
        Channel {
            controls: controls.map(|start| start + self.control(sends, 0) as u64),
            slots: self.connection.staging(self.receiver(sends)),
            mark: self.mark(sends).address(),
            member: self.member,
            sends,
            is_relayed: self.connection.is_relayed(),
            slot_count: self.slot_count(),
            slot_len: self.ring.slot * SLOTS / self.slot_count(),
            most_blocks: if self.connection.placement() == Placement::Gpu {
                MOST_SLOTS
            } else {
                SLOTS
            },
        }
    }

    /// Has a step send or receive a chunk of the message at `address`. A stamp is `what`, and the
    /// message's length.
    pub(super) fn add<T>(&self, step: &mut Step, chunk: &Chunk<T>, address: u64, what: [u64; 2]) {
        let (page, sends) = (self.page(), chunk.message.sends);
        let (control, awaited) =
            (page.address(self.control(sends, chunk.slot)), self.awaited(sends, chunk.slot));
        let slot = self.channel(sends).slots + (chunk.slot * self.ring.slot) as u64;
        let (own, stamp) =
            (address + chunk.offset as u64, [what[0], what[1], chunk.message.len as u64]);
        step.marks.push((page.address(awaited + MARK), 1));
        step.awaits.push(page.address(awaited));
        step.raises.push(control + if sends { FULL } else { EMPTY } as u64);
        if sends {
            let header = stamp.into_iter().chain([chunk.len as u64]);
            step.stamps.extend((control..).step_by(8).zip(header));
            step.add_copy(slot, own, chunk.len);
        } else {
            step.checks.push(Check { record: control, member: self.member, stamp });
            let from = match self.connection.is_relayed() {
                true => Operand::named_at(control + ARRIVAL as u64),
                false => Operand::at(slot),
            };
            step.add_move(chunk.len, [from].into_iter(), [Operand::at(own)].into_iter());
        }
    }
}

/// A group's pairs, which are set up at their first use.
pub(super) struct Pairs {
    /// By member and purpose: the lock under which the pair is set up, and then its place in `open`.
    by_member: Vec<[(Mutex<()>, OnceLock<usize>); 2]>,
    open: boxcar::Vec<Pair>,
}

impl Pairs {
    pub(super) fn new(size: usize) -> Self {
        Self {
            by_member: (0..size).map(|_| Default::default()).collect(),
            open: boxcar::Vec::new(),
        }
    }

    pub(super) fn get(&self, member: usize, purpose: Purpose) -> Option<&Pair> {
        self.by_member[member][purpose as usize].1.get().map(|&at| &self.open[at])
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Pair> {
        self.open.iter().map(|(_, pair)| pair)
    }

    /// Each pair with each of its [slots](Pair::slots).
    pub(super) fn slots(&self) -> impl Iterator<Item = (&Pair, bool, usize)> {
        self.iter().flat_map(|pair| Pair::slots().map(move |(sends, slot)| (pair, sends, slot)))
    }

    /// Sets up all the pairs at once, so that the order in which the peers come does not matter. A failure
    /// is the group's.
    pub(super) fn set_up(
        &self,
        device: &Device,
        threads: &Threads,
        members: impl Iterator<Item = usize>,
        purpose: Purpose,
    ) -> Result<()> {
        let mut new = members
            .filter(|&member| self.get(member, purpose).is_none())
            .collect::<BTreeSet<_>>()
            .into_iter();
        let Some(first) = new.next() else { return Ok(()) };
        let set_up = |member: usize| {
            let (lock, slot) = &self.by_member[member][purpose as usize];
            let _alone = lock.locked();
            if slot.get().is_none() {
                let pair =
                    Pair::open(device, member, purpose).map_err(|error| device.group().fail(error));
                let pair = pair.map(|pair| *slot.get_or_init(|| self.open.push(pair)));
                threads.request_check();
                pair?;
            }
            Ok(())
        };
        thread::scope(|scope| {
            let start = |member| {
                let started = thread::Builder::new()
                    .name("byway-prove".into())
                    .spawn_scoped(scope, move || set_up(member));
                started.map_err(|error| device.group().fail(cannot_spawn(error)))
            };
            let others = new.map(start).collect::<Result<Vec<_>>>()?;
            set_up(first)?;
            others.into_iter().try_for_each(|thread| thread.join().expect("a set-up panicked"))
        })
    }
}
