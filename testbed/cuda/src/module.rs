//! Modules of PTX, of which only the names and parameters of the kernels are read.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::abi::*;
use crate::context::{self, Context};
use crate::counters::Counter;
use crate::native::Native;
use crate::queue::Mark;
use crate::{lock, stream};

const FIRST_HANDLE: Handle = 0xd << 40;

static MODULES: Mutex<BTreeMap<Handle, Module>> = Mutex::new(BTreeMap::new());
static IDS: Counter = Counter::new();

struct Module {
    context_id: u64,
    functions: Vec<Function>,
    /// What the streams held when a function was first asked for. Later kernels wait for it.
    loading_behind: Vec<Mark>,
}

struct Function {
    name: String,
    native: &'static Native,
    /// `None` until it is asked for.
    handle: Option<Handle>,
}

impl Function {
    /// `entry` is what follows `.entry`. Its one parameter must be as long as the host's.
    fn parse(entry: &str) -> Option<Self> {
        let (name, rest) = entry.split_once('(')?;
        let (parameter, _) = rest.split_once(')')?;
        let len = parameter.split_once('[')?.1.trim_end().strip_suffix(']')?.parse();
        let native = Native::named(name.trim()).filter(|native| len == Ok(native.parameter_len))?;
        Some(Self { name: name.trim().to_owned(), native, handle: None })
    }
}

pub fn load(module: Out<Handle>, image: In<u8>) -> Result {
    let (context_id, ptx) = (context::current()?.id, image.text()?);
    let functions: Option<_> = ptx.split(".entry").skip(1).map(Function::parse).collect();
    let functions = functions.filter(|_| ptx.contains(".version")).ok_or(INVALID_IMAGE)?;
    let _shut = stream::wait_for_all();
    let handle = FIRST_HANDLE + IDS.add() as usize;
    module.set(handle)?;
    lock(&MODULES).insert(handle, Module { context_id, functions, loading_behind: Vec::new() });
    Ok(())
}

pub fn unload(module: Handle) -> Result {
    context::current()?;
    let _shut = stream::wait_for_all();
    lock(&MODULES).remove(&module).map(drop).ok_or(INVALID_HANDLE)
}

pub fn unload_all(context: &Context) {
    lock(&MODULES).retain(|_, module| module.context_id != context.id);
}

pub fn get_function(function: Out<Handle>, module: Handle, name: In<u8>) -> Result {
    let (name, pending) = (name.text()?, stream::pending());
    let mut modules = lock(&MODULES);
    let module = modules.get_mut(&module).ok_or(INVALID_HANDLE)?;
    let found = module.functions.iter_mut().find(|function| function.name == name);
    function.set(*found.ok_or(NOT_FOUND)?.handle.get_or_insert_with(|| {
        let own = |mark: &Mark| mark.context().id == module.context_id;
        module.loading_behind.extend(pending.into_iter().filter(own));
        FIRST_HANDLE + IDS.add() as usize
    }))
}

/// The code of a function of `context`, and what any kernel there must wait for.
pub fn find(function: Handle, context: &Context) -> Result<(&'static Native, Vec<Mark>)> {
    let (mut native, mut ahead) = (None, Vec::new());
    for module in lock(&MODULES).values_mut().filter(|module| module.context_id == context.id) {
        let found = module.functions.iter().find(|known| known.handle == Some(function));
        native = native.or(found.map(|found| found.native));
        module.loading_behind.retain(|mark| !mark.is_reached());
        ahead.extend_from_slice(&module.loading_behind);
    }
    Ok((native.ok_or(INVALID_HANDLE)?, ahead))
}
