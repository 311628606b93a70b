//! Error handlers. One that the program makes is only a function's address, so it is never freed.

use std::ffi::c_int;
use std::sync::Mutex;

use byway_base::thread::Locked;
use byway_mpi_core::{Class, Result};

use crate::abi::{Errhandler, Handle, MPI_ERRORS_ABORT, MPI_ERRORS_ARE_FATAL, MPI_ERRORS_RETURN};

/// It is given the handle of the communicator or the window, and the code.
type Function = unsafe extern "C" fn(*mut c_int, *mut c_int, ...);
pub type CommErrhandlerFunction = Option<Function>;
pub type WinErrhandlerFunction = Option<Function>;

/// Each with the noun for the kind of object that it is for.
static MADE: Mutex<Vec<(Function, &str)>> = Mutex::new(Vec::new());

/// For objects of the kind `H`.
pub fn create<H: Handle>(function: Option<Function>) -> Result<Errhandler> {
    let function = function.ok_or_else(|| Class::Arg.because("the handler's function is null"))?;
    let mut made = MADE.locked();
    let known = made.iter().position(|it| std::ptr::fn_addr_eq(it.0, function) && it.1 == H::NOUN);
    let at = known.unwrap_or(made.len());
    made.extend(known.is_none().then_some((function, H::NOUN)));
    Ok(Errhandler::numbered(at as u32))
}

impl Errhandler {
    fn made(self) -> Result<Option<(Function, &'static str)>> {
        if [MPI_ERRORS_ARE_FATAL, MPI_ERRORS_RETURN, MPI_ERRORS_ABORT].contains(&self) {
            return Ok(None);
        }
        let made = MADE.locked().get(self.number() as usize).copied();
        made.map(Some)
            .ok_or_else(|| Class::Arg.because(format!("{:#x} names no error handler", self.bits())))
    }

    pub fn check(self) -> Result {
        self.made().map(drop)
    }

    pub fn check_for<H: Handle>(self) -> Result {
        match self.made()? {
            Some((_, noun)) if noun != H::NOUN => {
                Err(Class::Arg.because(format!("the error handler is for a {noun}")))
            }
            _ => Ok(()),
        }
    }

    /// Returns whether the program is to go on.
    pub fn call(self, object: u32, mut code: c_int) -> bool {
        let Ok(Some((function, _))) = self.made() else { return self == MPI_ERRORS_RETURN };
        // SAFETY: the program has given it as a handler.
        unsafe { function(&mut (object as c_int), &mut code) };
        true
    }
}
