//! Enqueues a collective: on the board where there is one, and else as its schedule's messages.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::SeqCst;

use byway_proto::collective::{Area, Span, Step, Tuning};
use byway_proto::stream::{Act, Message, SLOTS, Schedule};
use byway_sys::cuda::{self, Stream};

use super::board::Board;
use super::exchange::Exchange;
use super::memory::Store;
use super::pair::Purpose;
use super::track::{COLLECTIVES, MULTIPLIER, Turn};
use super::{Core, Traffic, exposure, valet};
use crate::collectives::{Call, Multiplier, Reduction};
use crate::error::{Error, ErrorKind, Result};
use crate::kernels::{Arithmetic, Enqueuer, Operand};

/// The most operands that one kernel combines.
const OPERANDS: usize = 128;

/// A call as messages.
struct Course<'a> {
    core: &'a Core,
    call: &'a Call,
    board: Option<&'a Board>,
    schedule: Schedule<'a>,
    scratch: u64,
}

impl Core {
    /// Enqueues a collective, and returns its number unless it is captured.
    ///
    /// # Safety
    /// Its buffers are lent until the stream has run it.
    pub(crate) unsafe fn collective(&self, stream: &Stream, call: &Call) -> Result<u64> {
        let mut turn = self.turn(stream, &[COLLECTIVES])?;
        self.check()?;
        let (board, mut traffic) =
            (self.set_up_board(call).map_err(|error| self.fail(error))?, Traffic::default());
        if board.is_some_and(|board| {
            board.works() && exposure::changes(board) != self.served.load(SeqCst)
        }) {
            self.alert_valet();
        }
        // SAFETY: the caller's promise.
        let number = unsafe {
            match board.filter(|_| !call.task.private_counts) {
                Some(board) => {
                    turn.enqueue(|out, ending| board.enqueue(self, out, call, ending, &mut traffic))
                }
                None => self.by_messages(&mut turn, call, board, &mut traffic),
            }
        }?;
        self.count(&traffic);
        Ok(number)
    }

    /// Does beforehand what the group's first collective would.
    pub(crate) fn set_up(&self, call: &Call) -> Result<()> {
        if self.board.get().is_none() {
            let _turn = self.turn(&self.stream, &[COLLECTIVES])?;
            self.set_up_board(call).map_err(|error| self.fail(error))?;
        }
        Ok(())
    }

    /// The group's first call is compared on the host, before any rank waits for another's set-up.
    fn set_up_board(&self, call: &Call) -> Result<Option<&Board>> {
        if let Some(board) = self.board.get() {
            return Ok(board.as_ref());
        }
        self.shared.collective(self.id, call.shadow(), self.timeout)?;
        // Later, another rank of this process may have parked a stream, for which creating one can wait.
        let tools = self.context.stream().and_then(|stream| Ok((stream, self.context.event()?)));
        let tools = tools.map_err(super::driver_error)?;
        let board = Board::form(self)?;
        let board = self.board.get_or_init(|| board).as_ref();
        if board.is_some() {
            self.hire("byway-valet", &self.valet, move |core| {
                valet::run(core, core.board().expect("it is set"), tools)
            })?;
        }
        Ok(board)
    }

    /// # Safety
    /// As for [`collective`](Self::collective).
    unsafe fn by_messages(
        &self,
        turn: &mut Turn,
        call: &Call,
        board: Option<&Board>,
        traffic: &mut Traffic,
    ) -> Result<u64> {
        let lap = SLOTS * Purpose::Collectives.ring(self.roll.members.len()).slot;
        let tuning = Tuning { tiny: 0, small: 128 << 10, near: lap, far: lap, scratch: 64 << 20 };
        let schedule = Schedule::new(&call.task, &self.roll.placement, self.roll.own, &tuning);
        let (peers, scratch) =
            survey(&schedule, board.is_some()).map_err(|error| self.fail(error))?;
        let course = Course { core: self, call, board, schedule, scratch: self.scratch(scratch)? };
        if board.is_none() {
            self.set_up_pairs(
                course.schedule.greeting().iter().map(|it| it.peer),
                Purpose::Collectives,
            )?;
        }
        // A rank that disagrees would never come to the set-up of a pair, so it is greeted first.
        let is_new = |&peer: &usize| self.pair(peer, Purpose::Collectives).is_none();
        let greets_early = peers.iter().any(is_new) && !turn.is_captured();
        let mut enqueue = |greets: bool, runs: bool| {
            // SAFETY: the caller's promise.
            unsafe {
                turn.enqueue(|out, ending| course.enqueue(out, [greets, runs], &ending, traffic))
            }
        };
        if greets_early {
            self.await_end(enqueue(true, false)?, self.timeout)?;
        }
        self.set_up_pairs(peers.into_iter(), Purpose::Collectives)?;
        enqueue(!greets_early, true)
    }

    /// Copies a multiplier that is in GPU memory to the desk, and to where other ranks look for it.
    pub(super) fn fetch_multiplier(
        &self,
        out: &mut Enqueuer,
        call: &Call,
        record: Option<u64>,
    ) -> cuda::Result<()> {
        let Some(Multiplier::At(from)) = call.multiplier else { return Ok(()) };
        let mut step = self.step(COLLECTIVES);
        for to in record.into_iter().chain([self.desk.address(MULTIPLIER)]) {
            step.add_copy(to, from, call.signature.element.size());
        }
        out.step(&step)
    }

    /// A call's multiplier, as the steps after that find it.
    pub(super) fn multiplier(&self, call: &Call) -> Option<Multiplier> {
        call.multiplier.map(|it| match it {
            Multiplier::At(_) => Multiplier::At(self.desk.address(MULTIPLIER)),
            bits => bits,
        })
    }

    /// Whether collectives run on a board, and so have nothing left to set up.
    pub(crate) fn has_board(&self) -> bool {
        self.board().is_some()
    }

    /// The address of at least `len` bytes. Smaller ones are kept, since graphs may use them.
    fn scratch(&self, len: usize) -> Result<u64> {
        let mut stores = self.scratch.lock().unwrap_or_else(PoisonError::into_inner);
        if len > stores.last().map_or(0, |(len, _)| *len) {
            let len = len.max(1 << 20).next_power_of_two();
            let store = Store::new(self.context, len).map_err(|fault| {
                let text = format!("cannot get {len} bytes of scratch memory: {}", fault.evidence);
                self.fail(Error::new(ErrorKind::Gpu, text))
            })?;
            stores.push((len, store));
        }
        Ok(stores.last().map_or(0, |(_, store)| store.address()))
    }
}

/// The ranks that a schedule has messages with, and the scratch memory that it needs.
fn survey(schedule: &Schedule, has_board: bool) -> Result<(BTreeSet<usize>, usize)> {
    let (mut peers, agrees) = (BTreeSet::new(), Cell::new(false));
    let mut note = |act: Act| {
        match act {
            Act::Exchange(messages) => peers.extend(messages.iter().map(|message| message.peer)),
            Act::Local(Step::Reduce(reduce)) if reduce.operands().len() > OPERANDS => {
                let count = reduce.operands().len();
                let text = format!(
                    "a kernel combines at most {OPERANDS} hosts' shares, and this call has {count}"
                );
                return Err(Error::new(ErrorKind::Limit, text));
            }
            Act::Local(_) => {}
            Act::Agree => agrees.set(!has_board),
        }
        Ok(())
    };
    let scratch = schedule.passes(&mut note)?;
    if agrees.get() {
        schedule.barrier(note)?;
    }
    Ok((peers, scratch))
}

impl Course<'_> {
    fn address(&self, span: &Span) -> u64 {
        let start = match span.area {
            Area::Input => self.call.input.address(),
            Area::Output => self.call.output.address(),
            Area::Scratch => self.scratch,
        };
        start + span.offset as u64
    }

    /// The greeting, the rest, or both.
    fn enqueue(
        &self,
        out: &mut Enqueuer,
        [greets, runs]: [bool; 2],
        ending: &[(u64, u64)],
        traffic: &mut Traffic,
    ) -> cuda::Result<()> {
        let mut exchange = Exchange::new(self.core, Purpose::Collectives, COLLECTIVES, traffic);
        match self.board {
            Some(_) if greets => self.act(out, &mut exchange, Act::Agree)?,
            None if greets => self.pass(out, &mut exchange, &self.schedule.greeting())?,
            _ => {}
        }
        if runs {
            self.core.fetch_multiplier(out, self.call, None)?;
            self.schedule.passes(|act| self.act(out, &mut exchange, act))?;
        }
        exchange.finish(
            out,
            [(self.call.output.address(), self.call.output.len())].into_iter(),
            ending,
        )
    }

    fn pass(
        &self,
        out: &mut Enqueuer,
        exchange: &mut Exchange,
        messages: &[Message<Span>],
    ) -> cuda::Result<()> {
        let stamp = self.call.signature.stamp();
        exchange.interleave(out, messages, |span| (self.address(span), stamp))
    }

    fn act(&self, out: &mut Enqueuer, exchange: &mut Exchange, act: Act) -> cuda::Result<()> {
        match (act, self.board) {
            (Act::Exchange(messages), _) => self.pass(out, exchange, messages),
            (Act::Local(step), _) => self.compute(out, step),
            (Act::Agree, Some(board)) => {
                board.enqueue(self.core, out, &self.call.shadow(), Vec::new(), exchange.traffic)
            }
            (Act::Agree, None) => self.schedule.barrier(|act| match act {
                Act::Exchange(messages) => self.pass(out, exchange, messages),
                _ => Ok(()),
            }),
        }
    }

    fn compute(&self, out: &mut Enqueuer, local: Step) -> cuda::Result<()> {
        let (mut step, operand) =
            (self.core.step(COLLECTIVES), |span| Operand::at(self.address(&span)));
        let arithmetic = |scales, last: bool| {
            self.call.reduction.map(|reduction| Arithmetic {
                element: self.call.signature.element,
                reduction,
                scales,
                multiplier: self.core.multiplier(self.call),
                divisor: (last && reduction == Reduction::Average)
                    .then_some(self.core.roll.members.len()),
            })
        };
        step.most_blocks = 128;
        match local {
            Step::Copy(from, to) if self.address(&from) == self.address(&to) => {}
            Step::Copy(from, to) => step.add_copy(self.address(&to), self.address(&from), to.len),
            Step::Scale(from, to) => {
                step.arithmetic = arithmetic(true, false);
                step.add_copy(self.address(&to), self.address(&from), to.len);
            }
            Step::Reduce(reduce) => {
                step.arithmetic = arithmetic(false, reduce.last);
                step.add_move(
                    reduce.into.len,
                    reduce.operands().map(operand),
                    [operand(reduce.into)].into_iter(),
                );
            }
            Step::Send(..) | Step::Receive(..) | Step::Wait => unreachable!("they are an exchange"),
        }
        out.step(&step)
    }
}
