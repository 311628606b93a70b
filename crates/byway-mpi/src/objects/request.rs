//! Requests. A call that waits for one or tests it takes it out of the table meanwhile, and leaves behind what
//! another thread needs to cancel or complete it.

use std::cell::Cell;
use std::ffi::c_int;

use byway_mpi_core::{self as mpi, Canceller, Class, Completer, FastReceive, Result, ensure};

use super::codes::from_callback;
use super::comm::world;
use super::table::Table;
use crate::abi::{Comm, MPI_COMM_SELF, MPI_REQUEST_NULL, Out, Request, SENT, Status};

pub type QueryFunction = Option<unsafe extern "C" fn(u64, *mut Status) -> c_int>;
pub type FreeFunction = Option<unsafe extern "C" fn(u64) -> c_int>;
pub type CancelFunction = Option<unsafe extern "C" fn(u64, c_int) -> c_int>;

/// Those of a generalized request. Each is given `state`.
#[derive(Clone, Copy)]
pub struct Callbacks {
    pub query: QueryFunction,
    pub free: FreeFunction,
    pub cancel: CancelFunction,
    pub state: u64,
}

impl Callbacks {
    fn query(self, status: Out<Status>) -> Result {
        let mut given = Status::EMPTY;
        // SAFETY: the program has given it as this callback, like the next two.
        let code = self.query.map_or(0, |query| unsafe { query(self.state, &mut given) });
        let reported = status.change(|old| given.with_error(old.error()));
        reported.and(from_callback(code, "callback that queries a request"))
    }

    fn free(self) -> Result {
        // SAFETY: see above.
        from_callback(
            self.free.map_or(0, |free| unsafe { free(self.state) }),
            "callback that frees a request",
        )
    }

    fn cancel(self, is_complete: bool) -> Result {
        // SAFETY: see above.
        let code =
            self.cancel.map_or(0, |cancel| unsafe { cancel(self.state, is_complete.into()) });
        from_callback(code, "callback that cancels a request")
    }
}

type Starter = Box<dyn Fn() -> Result<mpi::Request> + Send>;

struct Entry {
    /// `None` for a persistent request that has not been started.
    active: Option<mpi::Request>,
    starter: Option<Starter>,
    callbacks: Option<Callbacks>,
    /// Whose handler gets its errors.
    comm: Comm,
}

#[derive(Default)]
struct Slot {
    /// `None` while it is [held](Held), and once a generalized request has been freed before its completion.
    entry: Option<Box<Entry>>,
    /// In place of an entry, until something needs one.
    receive: Option<(FastReceive, Comm)>,
    /// While it is held.
    canceller: Option<Canceller>,
    wants_cancel: bool,
    /// Whether `MPI_Cancel` holds it, which it does only for a moment.
    is_being_cancelled: bool,
    generalized: Option<Box<(Callbacks, Completer, bool)>>,
}

impl Entry {
    fn of(comm: Comm, request: mpi::Request) -> Box<Self> {
        Box::new(Self { active: Some(request), starter: None, callbacks: None, comm })
    }
}

impl Slot {
    /// Gives a fast receive its entry. That calls nothing of byway's.
    #[inline(always)]
    fn entry(&mut self) -> &mut Option<Box<Entry>> {
        if let Some((receive, comm)) = self.receive.take() {
            self.entry = Some(Entry::of(comm, receive.into_request()));
        }
        &mut self.entry
    }
}

static REQUESTS: Table<Request, Slot> = Table::new(Class::Request);

thread_local! {
    /// The communicator of the request whose error this thread's call is about to return.
    static BLAMED: Cell<Option<Comm>> = const { Cell::new(None) };
}

pub fn take_blamed() -> Option<Comm> {
    BLAMED.take()
}

impl Request {
    #[inline(always)]
    fn of_entry(
        entry: Entry,
        generalized: Option<Box<(Callbacks, Completer, bool)>>,
    ) -> Result<Self> {
        REQUESTS.insert(Slot { entry: Some(Box::new(entry)), generalized, ..Slot::default() })
    }

    #[inline(always)]
    pub fn new(comm: Comm, request: mpi::Request) -> Result<Self> {
        REQUESTS.insert(Slot { entry: Some(Entry::of(comm, request)), ..Slot::default() })
    }

    #[inline(always)]
    pub fn of_receive(comm: Comm, receive: FastReceive) -> Result<Self> {
        REQUESTS.insert_with(|slot| slot.receive = Some((receive, comm)))
    }

    /// For one with no operation. A send's status keeps its error, as that of any active request does.
    #[inline(always)]
    fn report_nothing(self, status: Out<Status>) -> Result {
        if self == SENT {
            status.report(mpi::Status::EMPTY)
        } else {
            status.change(|_| Status::EMPTY)
        }
    }

    /// Finishes a send that ended as it began, or a fast receive whose message comes at once. Returns whether it has.
    #[inline(always)]
    pub fn finish_at_once(self, status: Out<Status>) -> Result<bool> {
        if self == SENT || self == MPI_REQUEST_NULL {
            return self.report_nothing(status).map(|()| true);
        }
        let Some((mut receive, comm)) = REQUESTS.with(self, |slot| slot.receive.take())? else {
            return Ok(false);
        };
        let Some(ended) = receive.try_end() else {
            drop(Held { handle: self, entry: Some(Entry::of(comm, receive.into_request())) });
            return Ok(false);
        };
        REQUESTS.discard(self).and_then(|()| status.report(ended)).map(|()| true)
    }

    #[inline(always)]
    pub fn of_send(comm: Comm, mut request: mpi::Request) -> Result<Self> {
        if request.is_settled() && request.wait().is_ok() {
            Ok(SENT)
        } else {
            Self::new(comm, request)
        }
    }

    pub fn persistent(
        comm: Comm,
        start: impl Fn() -> Result<mpi::Request> + Send + 'static,
    ) -> Result<Self> {
        Self::of_entry(
            Entry { active: None, starter: Some(Box::new(start)), callbacks: None, comm },
            None,
        )
    }

    pub fn generalized(callbacks: Callbacks) -> Result<Self> {
        let (request, completer) = world()?.generalized_request();
        let entry = Entry {
            active: Some(request),
            starter: None,
            callbacks: Some(callbacks),
            comm: MPI_COMM_SELF,
        };
        Self::of_entry(entry, Some(Box::new((callbacks, completer, false))))
    }

    /// `MPI_Grequest_complete`.
    pub fn complete(self) -> Result {
        let found = REQUESTS.with(self, |slot| slot.generalized.as_deref().cloned())?;
        let (callbacks, completer, _) =
            found.ok_or_else(|| Class::Request.because("the request is not a generalized one"))?;
        completer.complete();
        self.free_if_both_are_done(callbacks)
    }

    /// A generalized request ends when it has been both completed and freed, in either order.
    fn free_if_both_are_done(self, callbacks: Callbacks) -> Result {
        let are_done =
            |slot: &mut Slot| slot.generalized.take_if(|it| it.2 && it.1.is_complete()).is_some();
        match REQUESTS.with(self, are_done) {
            Ok(true) => REQUESTS.remove(self).and_then(|_| callbacks.free()),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    pub fn hold(self) -> Result<Held> {
        if self == MPI_REQUEST_NULL || self == SENT {
            return Ok(Held { handle: self, entry: None });
        }
        let entry = loop {
            match REQUESTS.with(self, |slot| (slot.entry().take(), slot.is_being_cancelled))? {
                (None, true) => std::thread::yield_now(),
                (entry, _) => break entry,
            }
        };
        ensure!(
            entry.is_some(),
            Request,
            "the request is listed twice, or another call is completing it"
        );
        Ok(Held { handle: self, entry })
    }

    pub fn start(self) -> Result {
        let mut held = self.hold()?;
        let Some(Entry { active: active @ None, starter: Some(start), comm, .. }) =
            held.entry.as_deref_mut()
        else {
            return Err(Class::Request
                .because("only a persistent request that is not active can be started"));
        };
        start().map(|started| *active = Some(started)).inspect_err(|_| BLAMED.set(Some(*comm)))
    }

    pub fn cancel(self) -> Result {
        if self == SENT {
            return Ok(());
        }
        let (generalized, canceller, entry) = REQUESTS.with(self, |slot| {
            slot.wants_cancel = slot.generalized.is_none();
            let entry = if slot.wants_cancel { slot.entry().take() } else { None };
            slot.is_being_cancelled |= entry.is_some();
            (slot.generalized.as_deref().cloned(), slot.canceller, entry)
        })?;
        // Putting it back cancels it, and so does a thread that holds it now.
        drop(Held { handle: self, entry });
        canceller.into_iter().for_each(Canceller::cancel);
        generalized
            .map_or(Ok(()), |(callbacks, completer, _)| callbacks.cancel(completer.is_complete()))
    }

    pub fn free(self) -> Result {
        ensure!(self != MPI_REQUEST_NULL, Request, "the request is null");
        let Some(entry) = self.hold()?.entry.take() else { return Ok(()) };
        if let Some(callbacks) = entry.callbacks {
            REQUESTS.with(self, |slot| slot.generalized.iter_mut().for_each(|it| it.2 = true))?;
            return self.free_if_both_are_done(callbacks);
        }
        REQUESTS.remove(self)?;
        entry.active.map_or(Ok(()), |request| world().map(|world| world.free(request)))
    }
}

/// A request that this thread has to itself. Dropping it puts it back.
pub struct Held {
    handle: Request,
    entry: Option<Box<Entry>>,
}

impl Held {
    #[inline(always)]
    pub fn operation(&mut self) -> Option<&mut mpi::Request> {
        self.entry.as_mut()?.active.as_mut()
    }

    pub fn is_active(&mut self) -> bool {
        self.handle == SENT || self.operation().is_some()
    }

    /// With `poll`, it makes some progress first.
    #[inline]
    pub fn has_ended(&mut self, poll: bool) -> bool {
        self.operation().is_none_or(|it| it.has_ended(poll))
    }

    /// Lets other threads cancel it during a wait that is about to begin.
    #[inline(always)]
    pub fn allow_cancel(&mut self, canceller: impl FnOnce(&mut mpi::Request) -> Option<Canceller>) {
        let Some(canceller) = self.operation().and_then(canceller) else { return };
        let leave = |slot: &mut Slot| {
            slot.canceller = Some(canceller);
            slot.wants_cancel
        };
        if matches!(REQUESTS.with(self.handle, leave), Ok(true)) {
            canceller.cancel();
        }
    }

    /// Waits for it, and gives its status. It stays as it is.
    #[inline(always)]
    pub fn report(&mut self, status: Out<Status>) -> Result {
        self.allow_cancel(mpi::Request::begin_wait);
        let Some(Entry { active: Some(request), callbacks, comm, .. }) = self.entry.as_deref_mut()
        else {
            return self.handle.report_nothing(status);
        };
        let ended = request.wait().inspect_err(|_| BLAMED.set(Some(*comm)));
        match callbacks {
            Some(callbacks) => ended.and_then(|_| callbacks.query(status)),
            None => status.report_outcome(ended),
        }
    }

    /// Likewise, and then frees it, or if it is persistent leaves it inactive. Gives what its handle becomes.
    #[inline(always)]
    pub fn finish(mut self, status: Out<Status>) -> (Request, Result) {
        let reported = self.report(status);
        if let Some(Entry { active, starter: Some(_), .. }) = self.entry.as_deref_mut() {
            *active = None;
            return (self.handle, reported);
        }
        let free = |entry: Box<Entry>| {
            REQUESTS.remove(self.handle).and(entry.callbacks.map_or(Ok(()), Callbacks::free))
        };
        (MPI_REQUEST_NULL, reported.and(self.entry.take().map_or(Ok(()), free)))
    }

    #[inline(never)]
    fn put_back(&mut self) {
        // A cancellation may be asked for until the very moment at which it is back.
        while let Ok(true) = REQUESTS.with(self.handle, |slot| {
            slot.canceller = None;
            slot.entry = self.entry.take_if(|_| !slot.wants_cancel);
            slot.is_being_cancelled &= slot.wants_cancel;
            std::mem::take(&mut slot.wants_cancel)
        }) {
            self.operation()
                .and_then(mpi::Request::canceller)
                .into_iter()
                .for_each(Canceller::cancel);
        }
    }
}

impl Drop for Held {
    #[inline(always)]
    fn drop(&mut self) {
        if self.entry.is_some() {
            self.put_back();
        }
    }
}
