//! What the atomic calls do to their target. The caller keeps other updates out meanwhile.

use serde::{Deserialize, Serialize};

use crate::buffer::Buffer;
use crate::datatype::Basic;
use crate::ensure;
use crate::error::Result;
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
    let copies = match change {
        Change::Apply(Builtin::NoOp, _) => return target.pack_from(memory, old),
        Change::Apply(..) => 1,
        Change::SwapIfEqual => 2,
    };
    ensure!(
        operand.len() == copies * target.size(),
        Type,
        "the operand is not as long as the target"
    );
    target.change_in(memory, |held| {
        old.copy_from_slice(&held[..old.len()]);
        match (change, operand.split_at(held.len())) {
            (Change::Apply(op, basic), _) => op.combine(basic, operand, held),
            (Change::SwapIfEqual, (new, expected)) if expected == held => held.copy_from_slice(new),
            (Change::SwapIfEqual, _) => {}
        }
        Ok(())
    })
}
