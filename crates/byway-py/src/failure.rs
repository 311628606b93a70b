//! Errors on their way to becoming exceptions, whose classes are defined in Python.

use std::time::Duration;

use byway::ErrorKind;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

pyo3::import_exception!(byway._errors, InvalidBufferError);

/// A library error, or one of the front's own.
#[derive(Clone)]
pub struct Failure(Box<(ErrorKind, String, Option<usize>)>);

impl Failure {
    #[cold]
    pub fn new(kind: ErrorKind, text: impl Into<String>, rank: Option<usize>) -> Self {
        Self(Box::new((kind, text.into(), rank)))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// `factory` takes the kind's name, the text and the rank.
    #[cold]
    pub fn raise(&self, factory: &Bound<PyAny>) -> PyErr {
        let (kind, text, rank) = &*self.0;
        factory.call1((format!("{kind:?}"), text, rank)).map_or_else(|e| e, PyErr::from_value)
    }
}

impl From<byway::Error> for Failure {
    fn from(error: byway::Error) -> Self {
        Self::new(error.kind(), error.to_string(), error.rank())
    }
}

#[cold]
pub fn invalid_buffer(text: impl Into<String>) -> PyErr {
    InvalidBufferError::new_err(text.into())
}

/// A timeout in seconds. One that is too long to count never ends.
pub fn duration(seconds: f64) -> PyResult<Duration> {
    if seconds >= 0.0 {
        return Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    }
    Err(PyValueError::new_err(format!("a timeout is 0 or more seconds, not {seconds}")))
}
