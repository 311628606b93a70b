//! The program's own reduction operations.

use std::sync::Arc;

use byway_mpi_core::{self as mpi, Class, Result};

use super::table::Table;
use crate::abi::{Count, Datatype, Op, builtin};

pub type UserFunction<C> = Option<unsafe extern "C" fn(u64, u64, *mut C, *mut Datatype)>;

/// Combines so many items of a datatype, which have this extent.
type Apply = dyn Fn([u64; 2], usize, Datatype, i64) -> Result + Send + Sync;

/// Each with whether it commutes.
static OPS: Table<Op, (Arc<Apply>, bool)> = Table::new(Class::Op);

impl Op {
    pub fn new<C: Count>(function: UserFunction<C>, commutes: bool) -> Result<Self> {
        const MOST: usize = i32::MAX as usize;
        let function =
            function.ok_or_else(|| Class::Arg.because("the operation's function is null"))?;
        let apply = move |addresses: [u64; 2], count: usize, mut datatype, extent: i64| {
            (0..count).step_by(MOST).try_for_each(|first| {
                let [left, right] =
                    addresses.map(|it| it.wrapping_add_signed(first as i64 * extent));
                // SAFETY: the program has given it as such a function, and both buffers have these items.
                unsafe {
                    function(left, right, &mut C::exactly(MOST.min(count - first))?, &mut datatype)
                };
                Ok(())
            })
        };
        OPS.insert((Arc::new(apply), commutes))
    }

    /// For items of this datatype.
    #[inline(always)]
    pub fn on(self, datatype: Datatype) -> Result<mpi::Op> {
        builtin(self).map_or_else(|| self.user_op(datatype), |op| Ok(mpi::Op::Builtin(op)))
    }

    fn user_op(self, datatype: Datatype) -> Result<mpi::Op> {
        let (apply, extent) = (OPS.get(self)?.0, datatype.for_count(0)?.extent());
        let lease = datatype.lease();
        Ok(mpi::Op::User(Arc::new(move |left, right, count| {
            let _kept = &lease;
            apply([left, right], count, datatype, extent)
        })))
    }

    pub fn commutes(self) -> Result<bool> {
        match builtin(self) {
            Some(op) => Ok(!matches!(op, mpi::Builtin::Replace | mpi::Builtin::NoOp)),
            None => OPS.with(self, |it| it.1),
        }
    }

    pub fn free(self) -> Result {
        OPS.remove(self).map(drop)
    }
}
