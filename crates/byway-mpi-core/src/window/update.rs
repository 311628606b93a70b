//! What the atomic calls do to their target. The caller keeps other updates out meanwhile.

use serde::{Deserialize, Serialize};

use crate::buffer::Buffer;
use crate::datatype::Basic;
use crate::error::{Class, Result};
use crate::memory::Memory;
use crate::op::Builtin;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Change {
    Apply(Builtin, Basic),
    /// Its operand is the new value, and then the one that is expected.
    SwapIfEqual,
}

/// `old`, unless it is empty, gets what the target held.
#[inline]
pub(super) fn update(
    target: &Buffer,
    memory: Memory,
    (change, operand): (Change, &[u8]),
    old: &mut [u8],
) -> Result {
    match change {
        Change::Apply(Builtin::NoOp, _) => target.pack_from(memory, old),
        _ => target.change_in(memory, |held| apply(held, (change, operand), old)),
    }
}

/// The same on the target's packed bytes.
#[inline]
pub(super) fn apply(held: &mut [u8], (change, operand): (Change, &[u8]), old: &mut [u8]) -> Result {
    old.copy_from_slice(&held[..old.len()]);
    match (change, operand.split_at_checked(held.len())) {
        (Change::Apply(Builtin::NoOp, _), _) => {}
        (Change::Apply(op, basic), Some((_, []))) => op.combine(basic, operand, held),
        (Change::SwapIfEqual, Some((new, expected))) if expected == held => {
            held.copy_from_slice(new)
        }
        (Change::SwapIfEqual, Some(_)) => {}
        _ => return Err(Class::Type.because("the operand is not as long as the target")),
    }
    Ok(())
}

impl Change {
    pub fn only_reads(self) -> bool {
        matches!(self, Self::Apply(Builtin::NoOp, _))
    }
}
