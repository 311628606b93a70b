//! One lane of a running collective: where it has got to, its scratch memory, and its arithmetic.

use byway_proto::collective::{Area, MAX_LANES, Plan, Reduce, Span};
use byway_sys::os;
use byway_sys::os::with_default_floats;
use smallvec::SmallVec;

use byway_transport::memory::Region;

use super::plans::LaneSteps;
use crate::collective::arithmetic::{self, Finish};
use crate::collective::sums::{Adder, Sum};
use crate::collective::{Call, Reduction};
use crate::group::{GroupId, RankMap};
use byway_base::alloc::{OutOfMemory, zeroed};

/// The most bytes that are copied or combined before the engine gets a turn.
pub(super) const QUANTUM: usize = 2 << 20;
/// A buffer this long does not stay in the caches beside the others.
const UNCACHED: usize = 8 << 20;
/// Scratch memory begins on a cache line. Asking the allocator for that would fragment its heap.
const LINE: usize = 64;
/// The index of the extra lane, in which the members check that they have made the same call.
pub(super) const AGREEMENT: usize = MAX_LANES;

/// The most operands that are added where they lie.
pub(super) const MAX_OPERANDS: usize = 16;

#[derive(Default)]
pub(super) struct Lane {
    /// The next step, and how much of it is done if it is a copy.
    pub at: usize,
    copied: usize,
    /// The pass to begin next.
    pub pass: usize,
    /// The other lanes have had their turn since its last wait.
    pub gave_way: bool,
    pub unfinished: usize,
    scratch: Vec<u8>,
}

/// What a lane's steps refer to.
pub(super) struct Scope<'a> {
    pub id: GroupId,
    pub rank_map: &'a RankMap,
    pub call: &'a Call,
    pub plan: &'a Plan,
    pub tag: u64,
    /// The pass whose step is being run, which is added to the tag.
    pub pass: u64,
    pub adder: Option<Adder>,
    /// What is left of the quantum.
    pub budget: usize,
    /// It is worth waiting a moment for a message.
    pub may_wait: bool,
    /// Other lanes may want a turn.
    pub has_other_lanes: bool,
}

impl Lane {
    #[inline(always)]
    pub(super) fn region(&mut self, call: &Call, span: Span) -> Region {
        let area = match span.area {
            Area::Input => call.input,
            Area::Output => call.output,
            // SAFETY: it is moved or freed only while the lane has no transfer unfinished, and a
            // schedule never writes what a transfer is using.
            Area::Scratch => unsafe {
                let start = (self.scratch.as_mut_ptr() as u64).next_multiple_of(LINE as u64);
                Region::new(start, self.scratch.len().saturating_sub(LINE), None)
            },
        };
        assert!(span.offset + span.len <= area.len());
        area.part(span.offset, span.len)
    }

    /// Makes the next pass's steps the current ones, if there is a next.
    #[inline(always)]
    pub(super) fn begin_pass(
        &mut self,
        part: &mut LaneSteps,
        index: usize,
        scope: &Scope,
    ) -> Result<bool, OutOfMemory> {
        let Scope { plan, rank_map, call, .. } = scope;
        let pass = self.pass;
        if pass >= if index == AGREEMENT { 1 } else { plan.passes } {
            return Ok(false);
        }
        if part.pass.replace(pass) != Some(pass) {
            let pass = Some(pass).filter(|_| index != AGREEMENT);
            let needed =
                plan.write(&call.task, rank_map.placement(), rank_map.own(), pass, &mut part.steps);
            if needed > self.scratch.len().saturating_sub(LINE) {
                self.scratch = zeroed(needed + LINE).inspect_err(|_| part.pass = None)?;
            }
        }
        (self.at, self.copied, self.pass) = (0, 0, pass + plan.lanes);
        Ok(true)
    }

    /// Copies up to a quantum. Returns whether that was all.
    #[inline]
    pub(super) fn copy(&mut self, spans: [Span; 2], scope: &mut Scope) -> bool {
        let [from, mut to] =
            spans.map(|span| self.region(scope.call, span).part(self.copied, usize::MAX));
        if from.address() != to.address() {
            let len = from.len().min(QUANTUM);
            // SAFETY: both are that long, and a schedule copies only between spans that are apart.
            unsafe { os::copy(from.bytes().as_ptr(), to.bytes_mut()[..len].as_mut_ptr(), len) };
            scope.budget = scope.budget.saturating_sub(len);
            if len < from.len() {
                self.copied += len;
                return false;
            }
        }
        self.copied = 0;
        true
    }

    pub(super) fn scale(&mut self, spans: [Span; 2], scope: &mut Scope) {
        let call = scope.call;
        let Some(reduction @ Reduction::ScaledSum(factor)) = call.reduction else {
            unreachable!("only a scaled sum scales")
        };
        let [from, to] = spans.map(|span| self.region(scope.call, span));
        let finish = Finish::Multiply(factor);
        with_default_floats(|| {
            arithmetic::reduce(call.signature.element, reduction, &[from], finish, to)
        });
        scope.budget = scope.budget.saturating_sub(to.len());
    }

    #[inline(always)]
    pub(super) fn start_of(&mut self, span: Span, scope: &Scope) -> *const u8 {
        self.region(scope.call, span).address() as *const u8
    }

    /// Combines operands that have all been received.
    #[inline(never)]
    pub(super) fn reduce(&mut self, reduce: &Reduce, ends_pass: bool, scope: &mut Scope) {
        let call = scope.call;
        if scope.adder.is_some() {
            let operands: SmallVec<[_; MAX_OPERANDS]> =
                reduce.operands().map(|it| self.start_of(it, scope)).collect();
            // SAFETY: they are this call's regions.
            return unsafe { self.add(reduce, &operands, ends_pass, scope) };
        }
        let reduction = call.reduction.expect("only a reduction combines any bytes");
        let operands: SmallVec<[_; 16]> =
            reduce.operands().map(|span| self.region(call, span)).collect();
        let finish = scope.divisor(reduce).map_or(Finish::Nothing, Finish::Divide);
        let into = self.region(call, reduce.into);
        with_default_floats(|| {
            arithmetic::reduce(call.signature.element, reduction, &operands, finish, into)
        });
        scope.budget = scope.budget.saturating_sub(into.len() * operands.len());
    }

    /// # Safety
    /// The operands must be readable for the length of the step's.
    #[inline(always)]
    pub(super) unsafe fn add(
        &mut self,
        reduce: &Reduce,
        operands: &[*const u8],
        ends_pass: bool,
        scope: &mut Scope,
    ) {
        let (Call { input, output, .. }, into) = (scope.call, self.region(scope.call, reduce.into));
        let (own, uncached) = (reduce.own(), input.len() >= UNCACHED);
        let next = own.offset.saturating_add(scope.plan.stride());
        let sum = Sum {
            operands,
            into,
            divisor: scope.divisor(reduce),
            next: (uncached && own.area == Area::Input && next < input.len())
                .then(|| (input.address() as usize + next) as *const u8),
            bypasses: uncached && ends_pass && !input.overlaps(output),
        };
        let add = scope.adder.expect("the call is a sum");
        // SAFETY: the caller's promise, and a schedule never splits an element.
        with_default_floats(|| unsafe { add(&sum) });
        scope.budget = scope.budget.saturating_sub(into.len() * operands.len());
    }
}

impl Scope<'_> {
    #[inline(always)]
    fn divisor(&self, reduce: &Reduce) -> Option<usize> {
        let averages = reduce.last && matches!(self.call.reduction, Some(Reduction::Average));
        averages.then_some(self.rank_map.members().len())
    }
}
