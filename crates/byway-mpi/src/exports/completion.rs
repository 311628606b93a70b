//! The wait and test family.

use super::prelude::*;
use crate::objects::codes;
use crate::objects::request::{Callbacks, CancelFunction, FreeFunction, Held, QueryFunction};

#[inline(always)]
fn finish(held: Held, request: Out<Request>, status: Out<Status>) -> Result {
    let (handle, outcome) = held.finish(status);
    request.set(handle).and(outcome)
}

/// The errors of a call that completes several requests, which go in their statuses.
struct Errors {
    statuses: Out<Status>,
    finished: usize,
    first: Option<mpi::Error>,
}

impl Errors {
    fn new(statuses: Out<Status>) -> Self {
        Self { statuses, finished: 0, first: None }
    }

    /// Finishes a request into the next status.
    #[inline(always)]
    fn finish(&mut self, held: Held, request: Out<Request>) -> Result {
        match finish(held, request, self.statuses.at(self.finished)) {
            Ok(()) if self.first.is_none() => self.finished += 1,
            Ok(()) => self.note(MPI_SUCCESS)?,
            Err(error) => self.fail(error)?,
        }
        Ok(())
    }

    #[cold]
    fn fail(&mut self, error: mpi::Error) -> Result {
        if self.first.is_none() {
            (0..std::mem::take(&mut self.finished)).try_for_each(|_| self.note(MPI_SUCCESS))?;
        }
        self.note(codes::record("a request", &error))?;
        self.first.get_or_insert(error);
        Ok(())
    }

    fn note(&mut self, code: c_int) -> Result {
        self.finished += 1;
        self.statuses.at(self.finished - 1).change(|it| it.with_error(code))
    }

    fn outcome(self) -> Result {
        self.first.map_or(Ok(()), |first| Err(Class::InStatus.because(first.to_string())))
    }
}

/// The active requests of an array, each with its place there.
fn hold_active(count: c_int, requests: Out<Request>) -> Result<Vec<(usize, Held)>> {
    let mut active = Vec::new();
    for at in 0..count.count()? {
        let mut held = requests.at(at).get()?.hold()?;
        active.extend(held.is_active().then_some((at, held)));
    }
    Ok(active)
}

/// Those that have ended, of which there is one if it `waits`. `None` if none is active.
fn ended(
    count: c_int,
    requests: Out<Request>,
    waits: bool,
) -> Result<Option<impl Iterator<Item = (usize, Held)>>> {
    let mut active = hold_active(count, requests)?;
    // One poll moves them all.
    let mut poll = true;
    let mut has_ended =
        |held: &mut Held| held.has_ended(false) || held.has_ended(std::mem::take(&mut poll));
    if !active.iter_mut().any(|it| has_ended(&mut it.1)) && waits {
        active.iter_mut().for_each(|it| it.1.allow_cancel(mpi::Request::canceller));
        mpi::Request::wait_any(
            &mut active.iter_mut().filter_map(|it| it.1.operation()).collect::<Vec<_>>(),
        )?;
    }
    let keep = |(at, mut held): (usize, Held)| held.has_ended(false).then_some((at, held));
    Ok((!active.is_empty()).then(|| active.into_iter().filter_map(keep)))
}

#[export]
fn wait(request: Out<Request>, status: Out<Status>) -> Result {
    let handle = request.get()?;
    if handle.finish_at_once(status)? {
        request.set(MPI_REQUEST_NULL)
    } else {
        finish(handle.hold()?, request, status)
    }
}

#[export]
fn test(request: Out<Request>, flag: Out<c_int>, status: Out<Status>) -> Result {
    let mut held = request.get()?.hold()?;
    let has_ended = held.has_ended(true);
    flag.set(has_ended.into())?;
    if has_ended { finish(held, request, status) } else { Ok(()) }
}

#[export]
fn request_get_status(request: Request, flag: Out<c_int>, status: Out<Status>) -> Result {
    let mut held = request.hold()?;
    let has_ended = held.has_ended(true);
    flag.set(has_ended.into())?;
    if has_ended { held.report(status) } else { Ok(()) }
}

#[export]
fn waitall(count: c_int, requests: Out<Request>, statuses: Out<Status>) -> Result {
    let mut errors = Errors::new(statuses);
    for at in 0..count.count()? {
        if errors.first.is_none() && requests.at(at).get()?.finish_at_once(statuses.at(at))? {
            errors.finished += 1;
            requests.at(at).set(MPI_REQUEST_NULL)?;
            continue;
        }
        let mut held = requests.at(at).get()?.hold()?;
        // After a failure, what the others wait for may never come.
        match errors.first.is_none() || held.has_ended(true) {
            true => errors.finish(held, requests.at(at))?,
            false => errors.note(MPI_ERR_PENDING)?,
        }
    }
    errors.outcome()
}

#[export]
fn testall(
    count: c_int,
    requests: Out<Request>,
    flag: Out<c_int>,
    statuses: Out<Status>,
) -> Result {
    flag.set(0)?;
    for at in 0..count.count()? {
        if !requests.at(at).get()?.hold()?.has_ended(true) {
            return Ok(());
        }
    }
    flag.set(1).and_then(|()| waitall(count, requests, statuses))
}

fn any(
    count: c_int,
    requests: Out<Request>,
    waits: bool,
    index: Out<c_int>,
    flag: impl FnOnce(bool) -> Result,
    status: Out<Status>,
) -> Result {
    index.set(MPI_UNDEFINED)?;
    match ended(count, requests, waits)?.map(|mut ended| ended.next()) {
        None => flag(true).and(status.change(|_| Status::EMPTY)),
        Some(None) => flag(false),
        Some(Some((at, held))) => flag(true)
            .and(index.set(signed(at)))
            .and_then(|()| finish(held, requests.at(at), status)),
    }
}

#[export]
fn waitany(count: c_int, requests: Out<Request>, index: Out<c_int>, status: Out<Status>) -> Result {
    any(count, requests, true, index, |_| Ok(()), status)
}

#[export]
fn testany(
    count: c_int,
    requests: Out<Request>,
    index: Out<c_int>,
    flag: Out<c_int>,
    status: Out<Status>,
) -> Result {
    any(count, requests, false, index, |it| flag.set(it.into()), status)
}

fn some(
    count: c_int,
    requests: Out<Request>,
    waits: bool,
    finished: Out<c_int>,
    indices: Out<c_int>,
    statuses: Out<Status>,
) -> Result {
    finished.set(MPI_UNDEFINED)?;
    let Some(ended) = ended(count, requests, waits)? else { return Ok(()) };
    let mut errors = Errors::new(statuses);
    for (at, held) in ended {
        indices.at(errors.finished).set(signed(at))?;
        errors.finish(held, requests.at(at))?;
    }
    finished.set(signed(errors.finished)).and(errors.outcome())
}

#[export]
fn waitsome(
    count: c_int,
    requests: Out<Request>,
    finished: Out<c_int>,
    indices: Out<c_int>,
    statuses: Out<Status>,
) -> Result {
    some(count, requests, true, finished, indices, statuses)
}

#[export]
fn testsome(
    count: c_int,
    requests: Out<Request>,
    finished: Out<c_int>,
    indices: Out<c_int>,
    statuses: Out<Status>,
) -> Result {
    some(count, requests, false, finished, indices, statuses)
}

#[export]
fn start(request: Out<Request>) -> Result {
    request.get()?.start()
}

#[export]
fn startall(count: c_int, requests: Out<Request>) -> Result {
    (0..count.count()?).try_for_each(|at| start(requests.at(at)))
}

#[export]
fn cancel(request: Out<Request>) -> Result {
    request.get()?.cancel()
}

#[export]
fn request_free(request: Out<Request>) -> Result {
    request.get()?.free().and_then(|()| request.set(MPI_REQUEST_NULL))
}

#[export]
fn grequest_start(
    query: QueryFunction,
    free: FreeFunction,
    cancel: CancelFunction,
    state: Dest,
    request: Out<Request>,
) -> Result {
    request.set(Request::generalized(Callbacks { query, free, cancel, state: state.address() })?)
}

#[export]
fn grequest_complete(request: Request) -> Result {
    request.complete()
}
