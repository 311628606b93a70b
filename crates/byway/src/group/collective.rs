//! Calling collectives.

use byway_proto::route::Memory;

use super::Group;
use super::request::{Progress, Request};
use crate::buffer::sealed::{Readable, Writable};
use crate::buffer::{Buffer, BufferMut, Loan, Owned, RawBuffer};
use byway_base::error::Result;
use byway_engine::collective::{Buffers, Call, Collective, Form, Purpose, Reduction};

impl Group {
    /// Runs a collective from one buffer into another. A buffer that this rank's part does not use
    /// may be empty. Either every rank's buffers are host memory, or every rank's are on its GPU.
    ///
    /// A group runs its collectives one at a time, in the order of their calls. After one has failed,
    /// all later ones fail with the same error; [`subgroup`](Self::subgroup) makes a new start.
    ///
    /// ```
    /// # let world = byway::World::builder().build_local(1)?.remove(0);
    /// use byway::Collective;
    ///
    /// let mut all = vec![0usize; world.size()];
    /// world.run(Collective::AllGather { counts: None }, &[world.rank() + 7], &mut all)?;
    /// assert_eq!(all[0], 7);
    /// # Ok::<(), byway::Error>(())
    /// ```
    pub fn run<I: Buffer + ?Sized, O: BufferMut + ?Sized>(
        &self,
        collective: Collective,
        input: &I,
        output: &mut O,
    ) -> Result<()> {
        // SAFETY: both stay borrowed until the operation has ended.
        unsafe { self.run_lent(collective, Purpose::NONE, Some(input.lend()), output.lend_mut()) }
    }

    /// Runs a collective whose input is in its output, or the reverse.
    pub fn run_in_place<B: BufferMut + ?Sized>(
        &self,
        collective: Collective,
        buffer: &mut B,
    ) -> Result<()> {
        // SAFETY: it stays borrowed until the operation has ended.
        unsafe { self.run_lent(collective, Purpose::NONE, None, buffer.lend_mut()) }
    }

    /// Starts a [`run`](Self::run). The request holds the buffers. Giving it up fails the group's
    /// collectives on every member.
    pub fn start<I: Buffer + Owned, O: BufferMut + Owned>(
        &self,
        collective: Collective,
        input: I,
        mut output: O,
    ) -> Request<'_, (I, O)> {
        // SAFETY: the request owns both, whose bytes do not move, until the operation has ended.
        let progress = unsafe {
            self.start_lent(collective, Purpose::NONE, Some(input.lend()), output.lend_mut())
        };
        Request::new(self, progress, (input, output))
    }

    /// Starts a [`run_in_place`](Self::run_in_place).
    pub fn start_in_place<B: BufferMut + Owned>(
        &self,
        collective: Collective,
        mut buffer: B,
    ) -> Request<'_, B> {
        // SAFETY: the request owns it, and its bytes do not move, until the operation has ended.
        let progress =
            unsafe { self.start_lent(collective, Purpose::NONE, None, buffer.lend_mut()) };
        Request::new(self, progress, buffer)
    }

    /// Returns when every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.run_in_place(Collective::Barrier, &mut [0u8; 0])
    }

    /// Fills every rank's buffer with the root's.
    pub fn broadcast<B: BufferMut + ?Sized>(&self, buffer: &mut B, root: usize) -> Result<()> {
        self.run_in_place(Collective::Broadcast { root }, buffer)
    }

    /// Replaces every rank's buffer by the reduction of them all.
    pub fn all_reduce<B: BufferMut + ?Sized>(
        &self,
        buffer: &mut B,
        reduction: Reduction,
    ) -> Result<()> {
        self.run_in_place(Collective::AllReduce { reduction }, buffer)
    }

    /// The all-gather of a split. Its signature keeps it from matching a user's all-gather.
    pub(super) fn gather_for_split(&self, own: &[u64], all: &mut [u64]) -> Result<()> {
        let gather = Collective::AllGather { counts: None };
        // SAFETY: both stay borrowed until the operation has ended.
        let mut call = unsafe { self.call(gather, Some(own.lend()), all.lend_mut()) }?;
        call.signature.form = Form::Split;
        self.handle.collective(call)
    }

    /// # Safety
    /// The buffers must stay lent until the operation made from the result has ended, which for
    /// `run_lent` is when it returns.
    #[inline(always)]
    pub(super) unsafe fn call(
        &self,
        collective: Collective,
        input: Option<Loan>,
        output: Loan,
    ) -> Result<Call> {
        self.check_rank(0)?;
        // SAFETY: the caller's promise.
        let lend = |loan: Loan| (loan.element(), unsafe { loan.region() });
        let (element, region) = lend(output);
        let (in_place, output) = (input.is_none(), (region?, element));
        let input = input
            .map(lend)
            .map_or(Ok(output), |(element, region)| region.map(|region| (region, element)))?;
        let buffers = Buffers { input, output, in_place };
        let mut call = Call::new(collective, buffers, self.rank(), self.size())?;
        call.guard_average(self.handle.rank_map().placement());
        Ok(call)
    }

    unsafe fn run_lent(
        &self,
        collective: Collective,
        purpose: Purpose,
        input: Option<Loan>,
        output: Loan,
    ) -> Result<()> {
        if names_a_gpu(input.as_ref(), &output) {
            // SAFETY: the caller's promise.
            return unsafe { self.start_lent(collective, purpose, input, output) }
                .wait(self, self.timeout())
                .map(drop);
        }
        // SAFETY: the caller's promise.
        let mut call = unsafe { self.call(collective, input, output) }?;
        call.signature.purpose = purpose;
        self.handle.collective(call)
    }

    unsafe fn start_lent(
        &self,
        collective: Collective,
        purpose: Purpose,
        input: Option<Loan>,
        output: Loan,
    ) -> Progress {
        let on_gpu = names_a_gpu(input.as_ref(), &output);
        // SAFETY: the caller's promise.
        let started = unsafe { self.call(collective, input, output) }.and_then(|mut call| {
            call.signature.purpose = purpose;
            let len = call.output.len();
            Ok(match if on_gpu { self.context_of(&call)? } else { None } {
                Some(context) => {
                    // SAFETY: the caller's promise.
                    Progress::on_gpu(unsafe { self.start_on_gpu(context, call) }?, len)
                }
                None => Progress::posted(Ok(self.shared().lock().post_collective(self.id(), call))),
            })
        });
        started.unwrap_or_else(|error| Progress::posted(Err(error)))
    }
}

/// Runs a collective as a step of a front's own call, which the ranks must agree on too. With no `input` it is
/// in place. Kernels do not compare purposes, so with one the buffers should be the host's.
#[inline(always)]
pub fn run_for(
    purpose: Purpose,
    group: &Group,
    collective: Collective,
    input: Option<RawBuffer>,
    mut output: RawBuffer,
) -> Result<()> {
    // SAFETY: whoever made them has promised that they last until the operation has ended.
    unsafe {
        group.run_lent(collective, purpose, input.as_ref().map(|it| it.lend()), output.lend_mut())
    }
}

/// Starts a [`run_for`].
pub fn start_for<'a>(
    purpose: Purpose,
    group: &'a Group,
    collective: Collective,
    input: Option<RawBuffer>,
    mut output: RawBuffer,
) -> Request<'a, ()> {
    let input = input.as_ref().map(|it| it.lend());
    // SAFETY: as in `run_for`.
    let progress = unsafe { group.start_lent(collective, purpose, input, output.lend_mut()) };
    Request::new(group, progress, ())
}

#[inline(always)]
fn names_a_gpu(input: Option<&Loan>, output: &Loan) -> bool {
    input.into_iter().chain([output]).any(|loan| loan.memory() == Memory::Gpu)
}
