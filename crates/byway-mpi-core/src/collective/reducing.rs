//! Reductions within one group. The engine does those that it has. For the others the ranks bring the operands
//! together and combine them here. Either way they are combined in the order of the ranks.

use std::slice;

use byway::{Collective, Element, Reduction};

use super::step::{Call, Step};
use super::{Recipients, Root, purpose};
use crate::buffer::Buffer;
use crate::datatype::Basic;
use crate::error::Result;
use crate::memory::Scratch;
use crate::op::{Builtin, Op};
use crate::packed::{Packed, Placement};
use crate::request::Request;

/// Up to this many bytes of all ranks' operands, each rank gathers them all and saves a step.
const MOST_GATHERED: usize = 32 << 10;

impl Recipients {
    fn root(&self) -> Option<usize> {
        match *self {
            Self::Root(Root::Rank(root)) => Some(root),
            _ => None,
        }
    }

    /// Whose result, of those up to each of `size` ranks, is for `rank`.
    fn last_operand(&self, rank: usize, size: usize) -> Option<usize> {
        match *self {
            Self::Scan { is_exclusive } => rank.checked_sub(is_exclusive.into()),
            _ => Some(size - 1),
        }
    }
}

impl Call<'_> {
    #[inline]
    pub(super) fn reduce(
        self,
        input: &Buffer,
        output: Option<&Buffer>,
        op: &Op,
        recipients: &Recipients,
    ) -> Result<Option<Request>> {
        op.check(input.datatype())?;
        let named = || self.with_purpose(purpose::of_reduction(input, op, recipients));
        if let (&Op::Builtin(op), Some(basic)) = (op, input.datatype().basic())
            && let Some(native) = op.native(basic)
            && !matches!(recipients, Recipients::Scan { .. })
        {
            // The engine has only the bitwise twin of a logical operation.
            let call = if op.is_logical() { named() } else { self };
            return call.reduce_natively(input, output, (op, basic, native), recipients);
        }
        named().reduce_here(input, output, op, recipients)
    }

    /// The engine only moves the operands.
    fn reduce_here(
        self,
        input: &Buffer,
        output: Option<&Buffer>,
        op: &Op,
        recipients: &Recipients,
    ) -> Result<Option<Request>> {
        let size = self.comm().size();
        match recipients {
            Recipients::Scattered(counts) => {
                let counts = counts.clone().unwrap_or_else(|| vec![input.count() / size; size]);
                let (shares, op, output) = (sizes_of(input, &counts), op.clone(), output.cloned());
                let (datatype, own) =
                    (input.datatype().clone(), vec![shares[self.comm().rank()]; size]);
                self.end_with(deal(input, [&shares, &own])?, move |blocks| {
                    op.scan(&datatype, blocks.bytes(), size)?;
                    output.map_or(Ok(()), |it| it.unpack(&blocks.bytes()[it.size() * (size - 1)..]))
                })
            }
            _ if self.waits() && input.size().saturating_mul(size) > MOST_GATHERED => {
                self.reduce_in_shares(input, output, op, recipients)
            }
            _ => self.reduce_gathered(input, output, op, recipients),
        }
    }

    #[inline(always)]
    fn reduce_natively(
        self,
        input: &Buffer,
        output: Option<&Buffer>,
        (op, basic, (reduction, element)): (Builtin, Basic, (Reduction, Element)),
        recipients: &Recipients,
    ) -> Result<Option<Request>> {
        let (sources, targets) =
            (slice::from_ref(input), output.map(slice::from_ref).unwrap_or_default());
        let is_aliased = output.is_some_and(|it| it.start() == input.start());
        let is_scattered = matches!(recipients, Recipients::Scattered(_));
        // In place, a scattered result goes to the buffer's start, where the engine would not put it.
        let needs_copy = op.is_logical() || (is_aliased && is_scattered);
        let placement =
            self.placement(Some(input.size()), (!needs_copy).then_some([sources, targets]))?;
        let packed = Packed::output(targets, placement)?;
        let source = match () {
            () if op.is_logical() && self.comm().size() > 1 => {
                // `x AND x` turns each value into 0 or 1.
                let (values, mut truths) = (input.packed()?, input.packed()?);
                Builtin::LogicalAnd.combine(basic, &values, &mut truths);
                Some(truths.into())
            }
            () if needs_copy => Some(Packed::copy_of(sources)?),
            () if is_aliased && !packed.is_copy() => None,
            () => Some(Packed::input(sources, placement)?),
        };
        let counts: Option<Vec<_>> = match recipients {
            Recipients::Scattered(Some(counts)) => {
                Some(sizes_of(input, counts).into_iter().map(|it| it / element.size()).collect())
            }
            _ => None,
        };
        let collective = match recipients.root() {
            Some(root) => Collective::Reduce { reduction, root },
            None if is_scattered => {
                Collective::ReduceScatter { reduction, counts: counts.as_deref() }
            }
            None => Collective::AllReduce { reduction },
        };
        self.end(Step { collective, element, input: source, output: packed })
    }

    /// In one step, for which those that get a result hold every rank's operand.
    fn reduce_gathered(
        self,
        input: &Buffer,
        output: Option<&Buffer>,
        op: &Op,
        recipients: &Recipients,
    ) -> Result<Option<Request>> {
        let (rank, size, len) = (self.comm().rank(), self.comm().size(), input.size());
        let root = recipients.root();
        let collective = root.map_or(Collective::AllGather { counts: None }, |root| {
            Collective::Gather { root, counts: None }
        });
        let all = Scratch::new(if root.is_none_or(|root| root == rank) {
            len.saturating_mul(size)
        } else {
            0
        })?;
        let own = Packed::input(slice::from_ref(input), Placement::OnHost)?;
        let (op, result) = (op.clone(), output.cloned().zip(recipients.last_operand(rank, size)));
        self.end_with(Step::of_bytes(collective, Some(own), all.into()), move |all| {
            let Some((output, last)) = result else { return Ok(()) };
            op.scan(output.datatype(), &mut all.bytes()[..len * (last + 1)], last + 1)?;
            output.unpack(&all.bytes()[len * last..])
        })
    }

    /// In two steps. Each rank combines a share of the items, and hands the results out.
    fn reduce_in_shares(
        self,
        input: &Buffer,
        output: Option<&Buffer>,
        op: &Op,
        recipients: &Recipients,
    ) -> Result<Option<Request>> {
        let (rank, size) = (self.comm().rank(), self.comm().size());
        // A predefined operation needs no whole items, so ranks that group the numbers differently share alike.
        let unit = match (op, input.datatype().basic()) {
            (Op::Builtin(_), Some(basic)) => basic.size(),
            _ => input.datatype().size(),
        };
        let shares: Vec<_> = (0..size).map(|at| (input.size() / unit + at) / size * unit).collect();
        let (len, own) = (shares[rank], vec![shares[rank]; size]);
        let mut blocks = self.run(deal(input, [&shares, &own])?)?;
        op.scan(input.datatype(), blocks.bytes(), size)?;
        let targets = output.filter(|_| recipients.last_operand(rank, size).is_some());
        let output = match targets {
            None if recipients.root().is_none() => Scratch::new(input.size())?.into(),
            _ => {
                Packed::output(targets.map(slice::from_ref).unwrap_or_default(), Placement::OnHost)?
            }
        };
        if let Recipients::Scan { is_exclusive } = *recipients {
            blocks.bytes().rotate_right(if is_exclusive { len } else { 0 });
            let collective = Collective::AllToAll { counts: Some([&own, &shares]) };
            return self.end(Step::of_bytes(collective, Some(blocks), output));
        }
        let (mut last, counts) = (Scratch::new(len)?, Some(&shares[..]));
        last.copy_from_slice(&blocks.bytes()[len * (size - 1)..]);
        let collective = recipients
            .root()
            .map_or(Collective::AllGather { counts }, |root| Collective::Gather { root, counts });
        self.end(Step::of_bytes(collective, Some(last.into()), output))
    }
}

fn sizes_of(buffer: &Buffer, counts: &[usize]) -> Vec<usize> {
    counts.iter().map(|count| count * buffer.datatype().size()).collect()
}

/// The step that brings each rank its share of every rank's input.
fn deal<'a>(input: &Buffer, [shares, own]: [&'a [usize]; 2]) -> Result<Step<'a>> {
    let input = Packed::input(slice::from_ref(input), Placement::OnHost)?;
    let blocks = Scratch::new(own[0].saturating_mul(own.len()))?;
    Ok(Step::of_bytes(
        Collective::AllToAll { counts: Some([shares, own]) },
        Some(input),
        blocks.into(),
    ))
}
