//! Turns a collective's Python arguments into the library's.

use std::sync::atomic::Ordering::Relaxed;

use byway::{Collective, Element};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::failure::invalid_buffer;
use crate::raw_group::RawGroup;
use crate::raw_group::request::{Flight, Held, Request};
use crate::view::{Access, Item, View};
use crate::waiting::abortably;

#[pyclass(frozen, from_py_object, module = "byway._native", rename_all = "SCREAMING_SNAKE_CASE")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Barrier,
    Broadcast,
    Reduce,
    AllReduce,
    AllGather,
    ReduceScatter,
    Gather,
    Scatter,
    AllToAll,
}

#[pyclass(frozen, from_py_object, module = "byway._native", rename_all = "SCREAMING_SNAKE_CASE")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Product,
    Min,
    Max,
    Average,
    And,
    Or,
    Xor,
}

impl From<Reduction> for byway::Reduction {
    fn from(reduction: Reduction) -> Self {
        match reduction {
            Reduction::Sum => Self::Sum,
            Reduction::Product => Self::Product,
            Reduction::Min => Self::Min,
            Reduction::Max => Self::Max,
            Reduction::Average => Self::Average,
            Reduction::And => Self::And,
            Reduction::Or => Self::Or,
            Reduction::Xor => Self::Xor,
        }
    }
}

pub struct Call {
    pub operation: Operation,
    pub reduction: Option<Reduction>,
    pub root: i64,
    /// In items. For all-to-all these are the input's, and `incoming` the output's.
    pub counts: Option<Vec<i64>>,
    pub incoming: Option<Vec<i64>>,
    /// Whether the ranks must agree on the type of what is only moved.
    pub typed: bool,
}

impl Call {
    /// How many blocks this rank's input and output hold. 0 is a buffer that it does not use.
    fn blocks(&self, is_root: bool, size: usize) -> [usize; 2] {
        use Operation::*;
        match self.operation {
            Barrier => [0, 0],
            Broadcast | Scatter if !is_root => [0, 1],
            Reduce | Gather if !is_root => [1, 0],
            Broadcast | Reduce | AllReduce => [1, 1],
            AllGather | Gather => [1, size],
            ReduceScatter | Scatter => [size, 1],
            AllToAll => [size, size],
        }
    }

    /// Runs the call, or without `wait` begins it. With no `input` it is in place. `view` takes an
    /// object, and the number of blocks in it.
    #[inline]
    pub fn make<'py>(
        self,
        raw_group: &Bound<'py, RawGroup>,
        wait: bool,
        input: Option<&Bound<'py, PyAny>>,
        output: Option<&Bound<'py, PyAny>>,
        view: impl Fn(&Bound<'py, PyAny>, Access, usize) -> PyResult<View>,
    ) -> PyResult<Option<Request>> {
        let (py, this) = (raw_group.py(), raw_group.get());
        let (group, root) = (this.open(py)?, this.rank_of(py, self.root)?);
        let is_root = group.rank() == root;
        let used = |object: Option<_>, name, access, blocks| match object {
            Some(object) => view(object, access, blocks),
            None => Err(invalid_buffer(format!("rank {} must give {name}", group.rank()))),
        };
        let only_sends =
            is_root && matches!(self.operation, Operation::Broadcast | Operation::Scatter);
        let (mut input, mut output) = match (self.blocks(is_root, group.size()), input) {
            ([0, 0], _) => (None, View::empty(Item::BYTES)),
            // A rank that uses one buffer calls in place, and nothing is written if that is its input.
            ([_, 0], _) => (None, used(input.or(output), "an input", Access::Read, 1)?),
            ([0, _], _) => (None, used(output, "an output", Access::Write, 1)?),
            ([from, to], None) => {
                let access = if only_sends { Access::Read } else { Access::Write };
                (None, used(output, "a buffer", access, from.max(to))?)
            }
            ([from, to], Some(input)) => (
                Some(view(input, Access::Read, from)?),
                used(output, "an output", Access::Write, to)?,
            ),
        };
        if let Some(reduction) = self.reduction {
            check_reducible(reduction, input.as_ref().unwrap_or(&output).item, output.item)?;
        } else if !self.typed {
            input.iter_mut().chain([&mut output]).for_each(|it| it.item.element = Element::Opaque);
        }
        let outgoing = input.as_ref().unwrap_or(&output).item;
        let gathers = matches!(self.operation, Operation::AllGather | Operation::Gather);
        let counts = in_elements(&self.counts, if gathers { output.item } else { outgoing })?;
        let incoming = in_elements(&self.incoming, output.item)?;
        let collective = self.collective(root, counts.as_deref(), incoming.as_deref());
        let heavy = output.is_heavy() || input.as_ref().is_some_and(View::is_heavy);
        // These may have to be set up with the other ranks before they begin. With only empty buffers,
        // it takes the calling thread's context to say which GPU is meant.
        let fills_gpu = output.fills_gpu() || input.as_ref().is_some_and(View::fills_gpu);
        let sets_up = fills_gpu && (!this.has_used_gpu.swap(true, Relaxed) || counts.is_some());
        // SAFETY: the flight holds the views. It ends here, or goes to a request, which holds the group.
        let begin = || unsafe {
            let raw = output.raw();
            let held = |rest| Held { first: Some(output), rest };
            match input {
                Some(input) => {
                    Flight::new(group.start(collective, input.raw(), raw), held(vec![input]))
                }
                None => Flight::new(group.start_in_place(collective, raw), held(Vec::new())),
            }
        };
        let flight = match (sets_up, heavy) {
            (true, _) => abortably(py, group, begin)?,
            (false, true) => py.detach(begin),
            (false, false) => begin(),
        };
        match wait {
            true => flight.finish(py, this, this.session.timeout).map(|_| None),
            false => Ok(Some(Request::new(raw_group, flight))),
        }
    }

    fn collective<'a>(
        &self,
        root: usize,
        counts: Option<&'a [usize]>,
        incoming: Option<&'a [usize]>,
    ) -> Collective<'a> {
        let reduction = self.reduction.unwrap_or(Reduction::Sum).into();
        match self.operation {
            Operation::Barrier => Collective::Barrier,
            Operation::Broadcast => Collective::Broadcast { root },
            Operation::Reduce => Collective::Reduce { reduction, root },
            Operation::AllReduce => Collective::AllReduce { reduction },
            Operation::AllGather => Collective::AllGather { counts },
            Operation::ReduceScatter => Collective::ReduceScatter { reduction, counts },
            Operation::Gather => Collective::Gather { root, counts },
            Operation::Scatter => Collective::Scatter { root, counts },
            Operation::AllToAll => {
                Collective::AllToAll { counts: counts.map(|it| [it, incoming.unwrap_or(it)]) }
            }
        }
    }
}

/// The library sees a complex number as two floats, which is right only for a linear reduction.
#[inline]
fn check_reducible(reduction: Reduction, input: Item, output: Item) -> PyResult<()> {
    let text = if input.element == Element::Opaque {
        "a reduction needs booleans, integers, floats of up to 64 bits or complex numbers of those, \
         in this machine's byte order"
            .into()
    } else if input != output {
        format!("the input holds {}, and the output {}", input.code(), output.code())
    } else if input.is_complex() && !matches!(reduction, Reduction::Sum | Reduction::Average) {
        format!("{reduction:?} does not apply to complex numbers")
    } else {
        return Ok(());
    };
    Err(invalid_buffer(text))
}

#[inline]
fn in_elements(counts: &Option<Vec<i64>>, item: Item) -> PyResult<Option<Vec<usize>>> {
    let scale = |&count: &i64| match usize::try_from(count) {
        Ok(count) => Ok(count.saturating_mul(item.size / item.element.size())),
        Err(_) => Err(PyValueError::new_err(format!("a count cannot be {count}"))),
    };
    counts.as_ref().map(|counts| counts.iter().map(scale).collect()).transpose()
}
