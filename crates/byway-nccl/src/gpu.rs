//! The driver and its contexts, as the CUDA runtime would choose them.

use std::ffi::c_int;

use byway_sys::cuda::{self, Context, Driver};

use crate::abi::ncclUnhandledCudaError;
use crate::failure::{Failure, Result};

pub fn driver() -> Result<&'static Driver> {
    cuda::driver().map_err(|error| Failure::new(ncclUnhandledCudaError, error.to_string()))
}

/// The thread's context. One that has never chosen a device is on the first.
pub fn current() -> Result<&'static Context> {
    let driver = driver()?;
    // SAFETY: it is the default stream.
    Ok(unsafe { driver.context_of_stream(0) }.or_else(|_| driver.primary(0))?)
}

pub fn device(ordinal: c_int) -> Result<&'static Context> {
    let (driver, count) = (driver()?, driver()?.device_count()?);
    match usize::try_from(ordinal) {
        Ok(ordinal) if ordinal < count => Ok(driver.primary(ordinal)?),
        _ => {
            Err(Failure::argument(format!("there is no GPU {ordinal}: this process sees {count}")))
        }
    }
}
