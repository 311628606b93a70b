//! The integers that count things, in their two widths.

use std::ffi::{c_int, c_long, c_longlong};

use byway_mpi_core::{Class, Result};

pub type Aint = c_long;
pub type MpiCount = c_longlong;

/// `int`, or in a function whose name ends in `_c`, `MPI_Count`.
pub trait Count: Copy + Into<i64> + TryFrom<i64> + 'static {
    /// `int`, or `MPI_Aint`.
    type Displacement: Copy + Into<i64> + TryFrom<i64>;
    const IS_LARGE: bool;

    /// `MPI_UNDEFINED` if it does not fit.
    fn or_undefined(count: Option<usize>) -> Self {
        let fitting = count.and_then(|it| Self::try_from(i64::try_from(it).ok()?).ok());
        fitting.or_else(|| Self::try_from(super::MPI_UNDEFINED.into()).ok()).expect("that fits")
    }

    fn exactly(count: usize) -> Result<Self> {
        let fitting = i64::try_from(count).ok().and_then(|it| Self::try_from(it).ok());
        fitting.ok_or_else(|| {
            Class::Count.because(format!("{count} does not fit the call's integers"))
        })
    }

    /// As a number of items.
    #[inline(always)]
    fn count(self) -> Result<usize> {
        natural(self, Class::Count, "a count")
    }
}

/// `MPI_Aint`, or with large counts `MPI_Count`. They differ only to a C compiler.
pub type Bytes<C> = <C as Wide>::Is;

pub trait Wide {
    type Is;
}

impl<C> Wide for C {
    type Is = Aint;
}

pub type Displacement<C> = <C as Count>::Displacement;

impl Count for c_int {
    type Displacement = c_int;
    const IS_LARGE: bool = false;
}

impl Count for MpiCount {
    type Displacement = Aint;
    const IS_LARGE: bool = true;
}

/// Fails with `class` if it is negative.
#[inline(always)]
pub fn natural(number: impl Into<i64>, class: Class, what: &str) -> Result<usize> {
    let number = number.into();
    usize::try_from(number).map_err(|_| class.because(format!("{what} cannot be {number}")))
}

/// For what is known to fit, such as a rank.
#[inline(always)]
pub fn signed(number: usize) -> c_int {
    number as c_int
}
