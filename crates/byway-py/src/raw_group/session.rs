//! A world, from its start to its close.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use byway::World;
use byway::front::{self, OnDeath};
use byway_base::thread::Locked;
use byway_sys::os::Lineage;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::failure::{Failure, duration};
use crate::interrupt::Watcher;
use crate::raw_group::RawGroup;
use crate::raw_group::request::Flight;
use crate::waiting::interruptibly;

/// What the groups of one world share.
pub struct Session {
    pub world: World,
    /// Makes the exceptions.
    pub factory: Py<PyAny>,
    pub timeout: Duration,
    pub role: Role,
    watcher: Mutex<Option<Watcher>>,
    pub closed: AtomicBool,
    /// A process group has had an error after which this world and a peer that lives may count each other as dead.
    pub may_have_given_up: AtomicBool,
    /// It is closed to the program, and its sends go on.
    is_ending: AtomicBool,
    lineage: Lineage,
    orphans: Mutex<Orphans>,
}

/// The interface that a world is to serve.
#[pyclass(frozen, from_py_object, module = "byway._native", rename_all = "SCREAMING_SNAKE_CASE")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Own,
    Mpi,
    ProcessGroup,
    Rpc,
}

/// Operations that go on although their requests were dropped.
#[derive(Default)]
struct Orphans {
    flights: Vec<(Flight, Py<RawGroup>)>,
    /// How many were left by the last sweep. Sweeping at twice that keeps the cost of each constant.
    survivors: usize,
}

/// Joins a job. `options` are the builder's, and `all_gather` takes this rank's bytes and returns all
/// ranks'.
#[pyfunction]
pub fn start(
    options: &Bound<PyDict>,
    all_gather: Option<Py<PyAny>>,
    factory: Bound<PyAny>,
    role: Role,
) -> PyResult<RawGroup> {
    let mut builder = World::builder();
    macro_rules! set {
        ($($name:ident($value:ident: $type:ty) $argument:expr;)*) => {$(
            if let Some(value) = options.get_item(stringify!($name))? {
                let $value: $type = value.extract()?;
                builder = builder.$name($argument);
            }
        )*};
    }
    set! {
        rank(it: usize) it;
        size(it: usize) it;
        rendezvous(it: String) &it;
        paths(it: String) &it;
        strict(it: bool) it;
        secret(it: String) &it;
        interfaces(it: String) &it;
        ports(it: String) &it;
        timeout(it: f64) duration(it)?;
        outage(it: f64) duration(it)?;
        encrypt(it: bool) it;
        log(it: String) &it;
    }
    let mut raised = None;
    let built = options.py().detach(|| match &all_gather {
        None => builder.build(),
        Some(all_gather) => builder.build_with(|own, all| {
            let gathered = Python::attach(|py| {
                let got = all_gather.call1(py, (PyBytes::new(py, own),))?;
                got.extract::<Vec<u8>>(py)
            });
            match gathered.map_err(|error| raised = Some(error)) {
                Ok(got) if got.len() == all.len() => {
                    all.copy_from_slice(&got);
                    Ok(())
                }
                _ => Err("the program's own all-gather failed"),
            }
        }),
    });
    let world = built.map_err(|error| {
        let error = Failure::from(error).raise(&factory);
        error.set_cause(factory.py(), raised);
        error
    })?;
    match role {
        Role::Own => {}
        Role::Mpi => front::follow_mpi(&world),
        Role::ProcessGroup => front::set_on_death(&world, OnDeath::Fail),
        Role::Rpc => front::set_on_death(&world, OnDeath::Ignore),
    }
    // As in MPI, a call waits for ever unless the user says otherwise. An RPC has a timeout of its own.
    let timeout = match role {
        Role::Mpi => front::choose_timeout(Duration::MAX, Duration::MAX),
        Role::Rpc => Duration::MAX,
        Role::Own | Role::ProcessGroup => front::timeout(&world),
    };
    let session = Session {
        timeout,
        role,
        watcher: Mutex::default(),
        world,
        factory: factory.unbind(),
        closed: AtomicBool::new(false),
        may_have_given_up: AtomicBool::new(false),
        is_ending: AtomicBool::new(false),
        lineage: Lineage::own(),
        orphans: Mutex::default(),
    };
    Ok(RawGroup::new(Arc::new(session), None))
}

impl Session {
    /// False in a forked child.
    pub fn is_own(&self) -> bool {
        self.lineage.is_own()
    }

    /// Keeps an operation and its buffers until it has ended.
    pub fn adopt(&self, flight: Flight, raw_group: Py<RawGroup>) {
        let mut orphans = self.orphans.locked();
        orphans.flights.push((flight, raw_group));
        if orphans.flights.len() > 2 * orphans.survivors {
            let over = |(flight, _): &mut (Flight, _)| flight.has_ended(&self.world, false);
            let ended: Vec<_> = orphans.flights.extract_if(.., over).collect();
            orphans.survivors = orphans.flights.len();
            drop(orphans);
            drop(ended);
        }
    }

    /// Until the world closes, has `release` called while the main thread is deaf to Ctrl-C.
    pub fn watch_for_interrupts(&self, release: impl Fn() + Send + 'static) -> std::io::Result<()> {
        let watcher = Watcher::start(release)?;
        *self.watcher.locked() = Some(watcher);
        Ok(())
    }

    /// Closes the world. Unless this rank has `failed`, that waits for its sends, until Ctrl-C. Where
    /// that is not known, a long wait is left to a later call or to the exit, and it returns false.
    pub fn close(self: &Arc<Self>, py: Python, failed: Option<bool>) -> PyResult<bool> {
        let is_ending = self.is_ending.load(Relaxed);
        if (self.closed.swap(true, Relaxed) && !is_ending) || !self.is_own() {
            return Ok(true);
        } else if is_ending && failed.is_none() {
            return Ok(false);
        }
        let watcher = self.watcher.locked().take();
        let closed = interruptibly(py, |go_on| {
            drop(watcher);
            failed.map(|failed| self.world.close_while(failed, &mut *go_on)).is_some()
                || self.world.close_soon(go_on)
        });
        self.is_ending.store(matches!(closed, Ok(false)), Relaxed);
        if self.is_ending.load(Relaxed) {
            // The sends' buffers must outlast the interpreter.
            std::mem::forget(self.clone());
        } else {
            let orphans = std::mem::take(&mut *self.orphans.locked());
            drop(orphans);
        }
        closed
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.is_own() {
            // Its thread is the parent's.
            std::mem::forget(self.watcher.get_mut().map(Option::take));
        }
    }
}
