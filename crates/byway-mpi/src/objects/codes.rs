//! Error codes. A code's low byte is its class, and the rest finds its sentence.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use byway_base::thread::Locked;
use byway_mpi_core::{Class, Error, Result, ensure};

use crate::abi::{CLASSES, MPI_ERR_LASTCODE, MPI_ERR_UNSUPPORTED_OPERATION, MPI_SUCCESS, code_of};

/// The sentences of so many errors are kept. An older code gives only its class's name.
const REMEMBERED: usize = 1024;

/// What a function of a later MPI returns. mpi4py takes this code for a function that does not exist, and so
/// goes on as it would without the symbol.
pub const ABSENT: c_int = 0xaaaa_aaaa_u32 as c_int;

static RECENT: Mutex<VecDeque<(c_int, String)>> = Mutex::new(VecDeque::new());
/// The class and the text of each code that the program has added, from the one after `MPI_ERR_LASTCODE`.
static ADDED: Mutex<Vec<(c_int, Vec<u8>)>> = Mutex::new(Vec::new());
/// The attribute `MPI_LASTUSEDCODE`.
pub static LAST_USED: AtomicI32 = AtomicI32::new(MPI_ERR_LASTCODE);

/// For what one of the program's callbacks has returned.
pub fn from_callback(code: c_int, callback: &str) -> Result {
    match code {
        MPI_SUCCESS => Ok(()),
        _ => Err(Class::Program(code).because(format!("the program's {callback} returned {code}"))),
    }
}

/// Gives an error a code.
#[cold]
pub fn record(function: &str, error: &Error) -> c_int {
    if let Class::Program(code) = error.class() {
        return code;
    }
    let mut recent = RECENT.locked();
    let serial = recent.back().map_or(0, |it| it.0 >> 8) % (MPI_ERR_LASTCODE >> 9) + 1;
    if recent.len() == REMEMBERED {
        recent.pop_front();
    }
    let code = serial << 8 | code_of(error.class());
    recent.push_back((code, format!("{function}: {error}")));
    code
}

fn with_added<T>(code: c_int, work: impl FnOnce(&mut (c_int, Vec<u8>)) -> T) -> Result<T> {
    let at = usize::try_from(i64::from(code) - i64::from(MPI_ERR_LASTCODE) - 1).ok();
    let done = at.and_then(|at| ADDED.locked().get_mut(at).map(work));
    done.ok_or_else(|| {
        Class::Arg.because(format!("{code} is no error code that the program has added"))
    })
}

pub fn class_of(code: c_int) -> Result<c_int> {
    ensure!(code >= 0 || code == ABSENT, Arg, "{code} is no error code");
    match code {
        ABSENT => Ok(MPI_ERR_UNSUPPORTED_OPERATION),
        MPI_ERR_LASTCODE => Ok(code),
        ..MPI_ERR_LASTCODE => Ok(code & 0xff),
        _ => with_added(code, |it| it.0),
    }
}

pub fn text_of(code: c_int) -> Result<Vec<u8>> {
    let class = class_of(code)?;
    if code > MPI_ERR_LASTCODE {
        return with_added(code, |it| it.1.clone());
    }
    let name =
        CLASSES.iter().find(|it| it.1 == class).map_or("an error of no known class", |it| it.0);
    let recent = RECENT.locked();
    let sentence =
        recent.iter().rfind(|it| it.0 == code || (code == ABSENT && it.0 & 0xff == class));
    Ok(sentence.map_or(name.into(), |it| format!("{name} in {}", it.1).into()))
}

/// A new code of a class, or else a new class.
pub fn add(class: Option<c_int>) -> Result<c_int> {
    if let Some(class) = class {
        ensure!(
            class != MPI_SUCCESS && class_of(class)? == class,
            Arg,
            "{class} is no class of error"
        );
    }
    let mut added = ADDED.locked();
    let code = MPI_ERR_LASTCODE + 1 + added.len() as c_int;
    added.push((class.unwrap_or(code), Vec::new()));
    LAST_USED.store(code, Relaxed);
    Ok(code)
}

pub fn set_text(code: c_int, text: &[u8]) -> Result {
    with_added(code, |it| it.1 = text.into())
}
