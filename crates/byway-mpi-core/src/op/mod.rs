//! Reduction operations.

mod numbers;

use std::sync::Arc;

use byway::{Element, Reduction};
use serde::{Deserialize, Serialize};

use crate::buffer::Buffer;
use crate::datatype::{Basic, Datatype, Number};
use crate::ensure;
use crate::error::{Class, Result};
use crate::memory::{Memory, Scratch};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Builtin {
    Max,
    Min,
    Sum,
    Product,
    LogicalAnd,
    LogicalOr,
    LogicalXor,
    And,
    Or,
    Xor,
    MinLoc,
    MaxLoc,
    /// Only for windows, like the next.
    Replace,
    NoOp,
}

impl Builtin {
    #[inline(always)]
    pub(crate) fn applies_to(self, basic: Basic) -> bool {
        use Builtin::*;
        match (self, basic) {
            (Replace | NoOp, _) => true,
            (_, Basic::Pair(..)) | (MinLoc | MaxLoc, _) => {
                matches!((self, basic), (MinLoc | MaxLoc, Basic::Pair(..)))
            }
            (_, Basic::Complex(_)) => matches!(self, Sum | Product),
            (_, Basic::Logical(_)) => !matches!(self, Sum | Product),
            (_, Basic::Number(number)) => {
                !number.is_float() || matches!(self, Max | Min | Sum | Product)
            }
        }
    }

    /// The kind that it would combine in a datatype.
    #[inline]
    pub(crate) fn check(self, datatype: &Datatype) -> Result<Basic> {
        let Some(basic) = datatype.basic() else {
            ensure!(
                datatype.size() == 0,
                Op,
                "{self:?} does not apply to a datatype of several kinds"
            );
            return Ok(Basic::Number(Number::U8));
        };
        ensure!(self.applies_to(basic), Op, "{self:?} does not apply to {basic:?}");
        Ok(basic)
    }

    /// Replaces the packed items in `right` by `left op right`.
    pub(crate) fn combine(self, basic: Basic, left: &[u8], right: &mut [u8]) {
        numbers::combine(self, basic, left, right);
    }

    pub(crate) fn is_logical(self) -> bool {
        matches!(self, Self::LogicalAnd | Self::LogicalOr | Self::LogicalXor)
    }

    /// What the engine calls it, if the engine has it. A logical one is right only on 0 and 1.
    #[inline]
    pub(crate) fn native(self, basic: Basic) -> Option<(Reduction, Element)> {
        let number = match basic {
            Basic::Number(number) | Basic::Logical(number) => number,
            Basic::Complex(number) if self == Self::Sum => number,
            Basic::Complex(_) | Basic::Pair(..) => return None,
        };
        let element = match number {
            Number::I8 => Element::I8,
            Number::I16 => Element::I16,
            Number::I32 | Number::WideChar => Element::I32,
            Number::I64 | Number::Long => Element::I64,
            Number::U8 => Element::U8,
            Number::U16 => Element::U16,
            Number::U32 => Element::U32,
            Number::U64 | Number::UnsignedLong => Element::U64,
            Number::F16 => Element::F16,
            Number::Bf16 => Element::Bf16,
            Number::F32 => Element::F32,
            Number::F64 => Element::F64,
            Number::I128 | Number::F128 | Number::LongDouble => return None,
        };
        let reduction = match self {
            Self::Max => Reduction::Max,
            Self::Min => Reduction::Min,
            Self::Sum => Reduction::Sum,
            Self::Product => Reduction::Product,
            Self::And | Self::LogicalAnd => Reduction::And,
            Self::Or | Self::LogicalOr => Reduction::Or,
            Self::Xor | Self::LogicalXor => Reduction::Xor,
            Self::MinLoc | Self::MaxLoc | Self::Replace | Self::NoOp => return None,
        };
        Some((reduction, element))
    }
}

/// An item's bounds that lie further than this from its data are not those of a structure.
const MOST_PADDING: i64 = 64 << 10;

/// It is given the addresses of two buffers on the host and their count, and combines the first into the second.
type Function = dyn Fn(u64, u64, usize) -> Result + Send + Sync;

#[derive(Clone)]
pub enum Op {
    Builtin(Builtin),
    /// It is always applied in the order of the ranks, so it need not commute.
    User(Arc<Function>),
}

impl Op {
    /// Fails unless a reduction can apply it to the datatype.
    #[inline]
    pub fn check(&self, datatype: &Datatype) -> Result {
        match *self {
            Self::Builtin(op @ (Builtin::Replace | Builtin::NoOp)) => {
                Err(Class::Op.because(format!("{op:?} is only for windows")))
            }
            Self::Builtin(op) => op.check(datatype).map(drop),
            Self::User(_) => Ok(()),
        }
    }

    /// `MPI_Reduce_local`.
    pub fn reduce(&self, left: &Buffer, right: &Buffer) -> Result {
        self.check(right.datatype())?;
        ensure!(
            left.size() == 0 || left.start() != right.start(),
            Buffer,
            "the two buffers are the same"
        );
        let mut left = left.packed()?;
        right.change_in(right.memory()?, |packed| self.combine(right.datatype(), &mut left, packed))
    }

    /// Replaces the packed items in `right` by `left op right`.
    fn combine(&self, datatype: &Datatype, left: &mut [u8], right: &mut [u8]) -> Result {
        let function = match self {
            _ if right.is_empty() => return Ok(()),
            Self::User(function) => function,
            Self::Builtin(op) => {
                return op.check(datatype).map(|basic| op.combine(basic, left, right));
            }
        };
        let count = right.len() / datatype.size();
        let (first, len) = datatype.reach(count)?;
        // The program's function may assign whole structures, with the bytes that the datatype leaves out.
        let ((lower, extent), (data, data_len)) =
            ((datatype.lower_bound(), datatype.extent()), datatype.true_span());
        let [before, after] =
            [data.saturating_sub(lower), (lower + extent).saturating_sub(data + data_len)]
                .map(|it| it.clamp(0, MOST_PADDING));
        let (first, len) = (first.wrapping_sub(before), len.saturating_add(before + after));
        // It may also rely on the alignment that its own buffers have.
        let shift = first.rem_euclid(16);
        let spread = |packed: &[u8]| -> Result<_> {
            let mut room = Scratch::new((shift + len) as usize)?;
            let address = (room.as_mut_ptr() as u64).wrapping_add_signed(shift.wrapping_sub(first));
            // SAFETY: its items lie within `room`, which is kept beside it.
            let buffer = unsafe { Buffer::new(address, count, datatype.clone()) }?;
            buffer.unpack_to(Memory::Host, packed).map(|()| (address, buffer, room))
        };
        if first == 0 && before + after == 0 && datatype.is_contiguous(count) {
            return function(left.as_mut_ptr() as u64, right.as_mut_ptr() as u64, count);
        }
        let ((left, _, _left_room), (address, result, _right_room)) =
            (spread(left)?, spread(right)?);
        function(left, address, count)?;
        result.pack_from(Memory::Host, right)
    }

    /// Replaces each of `count` packed blocks by the reduction of all up to it.
    pub(crate) fn scan(&self, datatype: &Datatype, blocks: &mut [u8], count: usize) -> Result {
        let len = blocks.len().checked_div(count).unwrap_or_default();
        (1..count).try_for_each(|at| {
            let (left, right) = blocks[(at - 1) * len..][..2 * len].split_at_mut(len);
            self.combine(datatype, left, right)
        })
    }
}
