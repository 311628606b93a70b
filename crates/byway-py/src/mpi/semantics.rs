//! The operations, groups and grids of `byway-mpi-core`, for `byway.MPI`.

use std::sync::Mutex;

use byway_mpi_core::{self as mpi, Basic, Builtin, Class, Likeness, Number, Op, Peer};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::PROC_NULL;

/// An `MPI.Exception`.
fn raise(error: mpi::Error) -> PyErr {
    Python::attach(|py| {
        let arguments = (format!("{:?}", error.class()), error.to_string());
        let made =
            py.import("byway.MPI._errors").and_then(|it| it.call_method1("of_class", arguments));
        made.map_or_else(|error| error, PyErr::from_value)
    })
}

fn natural(number: i64, class: Class) -> PyResult<usize> {
    usize::try_from(number).map_err(|_| raise(class.because(format!("{number} is negative"))))
}

/// From a type string such as `f8`, or two of them for a value and its index.
fn basic(codes: &[String]) -> Option<Basic> {
    use Number::*;
    const NUMBERS: [(&str, Number); 12] = [
        ("i1", I8),
        ("i2", I16),
        ("i4", I32),
        ("i8", I64),
        ("u1", U8),
        ("u2", U16),
        ("u4", U32),
        ("u8", U64),
        ("f2", F16),
        ("E2", Bf16),
        ("f4", F32),
        ("f8", F64),
    ];
    let number = |code: &String| NUMBERS.iter().find(|it| it.0 == code).map(|it| it.1);
    match codes {
        [value, index] => Some(Basic::Pair(number(value)?, number(index)?)),
        [code] if code == "b1" => Some(Basic::Logical(U8)),
        [code] if code == "c8" => Some(Basic::Complex(F32)),
        [code] if code == "c16" => Some(Basic::Complex(F64)),
        [code] => number(code).map(Basic::Number),
        _ => None,
    }
}

/// A predefined operation on one kind of item.
#[pyclass(frozen, module = "byway._native")]
pub struct Combiner(Op, mpi::Datatype);

#[pymethods]
impl Combiner {
    /// `None` if the operation does not apply to the kind.
    #[staticmethod]
    fn of(name: &str, codes: Vec<String>) -> Option<Self> {
        static DATATYPES: Mutex<Vec<mpi::Datatype>> = Mutex::new(Vec::new());
        let basic = basic(&codes)?;
        // As in the engine's reductions, booleans are added and multiplied logically.
        let op = Op::Builtin(match (name, basic) {
            ("LOR", _) | ("SUM", Basic::Logical(_)) => Builtin::LogicalOr,
            ("LAND", _) | ("PROD", Basic::Logical(_)) => Builtin::LogicalAnd,
            ("LXOR", _) => Builtin::LogicalXor,
            ("SUM", _) => Builtin::Sum,
            ("PROD", _) => Builtin::Product,
            ("MIN", _) => Builtin::Min,
            ("MAX", _) => Builtin::Max,
            ("BAND", _) => Builtin::And,
            ("BOR", _) => Builtin::Or,
            ("BXOR", _) => Builtin::Xor,
            ("MINLOC", _) => Builtin::MinLoc,
            ("MAXLOC", _) => Builtin::MaxLoc,
            _ => return None,
        });
        let mut made = DATATYPES.lock().ok()?;
        let known = made.iter().find(|it| it.basic() == Some(basic)).cloned();
        let datatype =
            known.unwrap_or_else(|| made.push_mut(mpi::Datatype::predefined(basic)).clone());
        op.check(&datatype).is_ok().then_some(Self(op, datatype))
    }

    fn __call__<'py>(
        &self,
        py: Python<'py>,
        left: &[u8],
        right: &[u8],
    ) -> PyResult<Bound<'py, PyBytes>> {
        if left.len() != right.len() {
            return Err(PyValueError::new_err("the operands differ in length"));
        }
        PyBytes::new_with(py, right.len(), |result| {
            result.copy_from_slice(right);
            let count = left.len() / self.1.extent() as usize;
            // SAFETY: both have that many items, and are borrowed. Only the result is written.
            let [left, result] = [left.as_ptr(), result.as_mut_ptr()]
                .map(|it| unsafe { mpi::Buffer::new(it as u64, count, self.1.clone()) });
            left.and_then(|left| self.0.reduce(&left, &result?)).map_err(raise)
        })
    }
}

/// Some of the world's ranks, in an order.
#[pyclass(frozen, module = "byway._native")]
pub struct Ranks(mpi::Group);

#[pymethods]
impl Ranks {
    #[new]
    fn new(world_ranks: Vec<usize>) -> Self {
        Self(world_ranks.into_iter().collect())
    }

    fn __len__(&self) -> usize {
        self.0.size()
    }

    fn place_of(&self, world_rank: usize) -> Option<usize> {
        self.0.place_of(world_rank)
    }

    fn places_in(&self, other: &Self) -> Vec<Option<usize>> {
        self.0.places_in(&other.0)
    }

    fn include(&self, ranks: Vec<i64>) -> PyResult<Self> {
        let ranks =
            ranks.into_iter().map(|it| natural(it, Class::Rank)).collect::<PyResult<Vec<_>>>()?;
        self.0.include(ranks).map(Self).map_err(raise)
    }

    fn union(&self, other: &Self) -> Self {
        Self(self.0.union(&other.0))
    }

    fn intersection(&self, other: &Self) -> Self {
        Self(self.0.intersection(&other.0))
    }

    fn difference(&self, other: &Self) -> Self {
        Self(self.0.difference(&other.0))
    }

    /// 0 if they are identical, 1 if only the order differs, and else 2.
    fn compare(&self, other: &Self) -> u8 {
        match self.0.compare(&other.0) {
            Likeness::Identical => 0,
            Likeness::Similar => 1,
            Likeness::Unequal => 2,
        }
    }
}

/// A Cartesian topology.
#[pyclass(frozen, module = "byway._native")]
pub struct Grid(mpi::Cartesian);

#[pymethods]
impl Grid {
    /// From each dimension's length and whether it is periodic, for a communicator of `ranks`.
    #[new]
    fn new(dimensions: Vec<(i64, bool)>, ranks: usize) -> PyResult<Self> {
        let checked = dimensions
            .into_iter()
            .map(|(len, periodic)| Ok((natural(len, Class::Dims)?, periodic)));
        mpi::Cartesian::new(checked.collect::<PyResult<_>>()?, ranks).map(Self).map_err(raise)
    }

    #[getter]
    fn dimensions(&self) -> Vec<(usize, bool)> {
        self.0.dimensions().to_vec()
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    fn coordinates(&self, rank: i64) -> PyResult<Vec<usize>> {
        self.0.coordinates(natural(rank, Class::Rank)?).map_err(raise)
    }

    fn rank_at(&self, coordinates: Vec<i64>) -> PyResult<usize> {
        let (given, needed) = (coordinates.len(), self.0.dimensions().len());
        if given != needed {
            return Err(PyValueError::new_err(format!(
                "expected {needed} coordinates, not {given}"
            )));
        }
        self.0.rank_at(coordinates).map_err(raise)
    }

    /// The source and the destination.
    fn shift(&self, rank: usize, axis: i64, steps: i64) -> PyResult<(i64, i64)> {
        let peers = self.0.shift(rank, natural(axis, Class::Dims)?, steps).map_err(raise)?;
        Ok(peers
            .map(|peer| if let Peer::Rank(rank) = peer { rank as i64 } else { PROC_NULL })
            .into())
    }

    /// The grid of the dimensions that are kept, and a color for the one of those that `rank` is in.
    fn slice(&self, rank: usize, kept: Vec<bool>) -> PyResult<(Self, usize)> {
        self.0.slice(rank, &kept).map(|(grid, color)| (Self(grid), color)).map_err(raise)
    }
}

/// Fills in the dimensions that are 0.
#[pyfunction]
pub fn balanced_dimensions(ranks: i64, dimensions: Vec<i64>) -> PyResult<Vec<usize>> {
    let mut all =
        dimensions.into_iter().map(|it| natural(it, Class::Dims)).collect::<PyResult<Vec<_>>>()?;
    mpi::balanced_dimensions(natural(ranks, Class::Arg)?, &mut all).map(|()| all).map_err(raise)
}
