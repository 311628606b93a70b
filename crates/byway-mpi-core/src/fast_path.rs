//! The commonest calls: those on contiguous host memory, with a named rank. The general ones pass structures
//! through the stack, which costs more than a small message does. Here everything stays in registers.

use byway::front::{self, Begun};
use byway::{Collective, RawBuffer};

use crate::comm::Comm;
use crate::datatype::Datatype;
use crate::error::Result;
use crate::host_bytes::HostBytes;
use crate::op::Builtin;
use crate::request::{Kind, Request, Status, receive_error, sent};

/// Above this, the ranks may have to agree on where their buffers are.
const LONGEST_REDUCED: usize = 64 << 10;

/// A receive under way, which is no [`Request`] yet. It must be ended or made one.
pub struct FastReceive(Begun, Comm);

impl FastReceive {
    /// Its status, if its message comes at once.
    #[inline(always)]
    pub fn try_end(&mut self) -> Option<Status> {
        let context = self.1.context();
        let status = front::try_end(context.main().ok()?, &mut self.0)?;
        Some(Status::of(context, status.peer, status.tag, status.len))
    }

    #[inline(never)]
    pub fn into_request(self) -> Request {
        let (context, mut request) = (self.1.context(), Request::new(self.1.context()));
        let resumed = front::resume(context.main().expect("it has begun there"), self.0);
        // SAFETY: the request has the same context.
        unsafe { request.adopt(Kind::Receive, None, resumed) };
        request
    }
}

impl Comm {
    #[inline(always)]
    pub fn send_bytes(&self, bytes: HostBytes, dest: usize, tag: u32) -> Result {
        sent(self.context().main()?.send(&bytes.raw(), self.place_of(dest)?, tag.into()))
    }

    /// `None` if it has ended.
    #[inline(always)]
    pub fn start_send_bytes(
        &self,
        bytes: HostBytes,
        dest: usize,
        tag: u32,
    ) -> Result<Option<Box<Request>>> {
        #[inline(never)]
        fn keep(comm: &Comm, started: byway::Request<RawBuffer>) -> Box<Request> {
            let mut request = Box::new(Request::new(comm.context()));
            // SAFETY: the request has the same context, and a `RawBuffer` owns no memory.
            unsafe { request.adopt(Kind::Send, None, started.without_buffer()) };
            request
        }
        let mut started =
            self.context().main()?.isend(bytes.raw(), self.place_of(dest)?, tag.into());
        Ok(if started.is_settled() && started.wait().is_ok() {
            None
        } else {
            Some(keep(self, started))
        })
    }

    #[inline(always)]
    pub fn receive_bytes(
        &self,
        bytes: HostBytes,
        source: usize,
        tag: Option<u32>,
    ) -> Result<Status> {
        let context = self.context();
        let status =
            context.main()?.recv(&mut bytes.raw(), self.place_of(source)?, tag.map(u64::from));
        let status = status.map_err(|it| receive_error(context, it))?;
        Ok(Status::of(context, status.peer, status.tag, status.len))
    }

    /// `None` if it must take the general way.
    #[inline(always)]
    pub fn start_receive_bytes(
        &self,
        bytes: HostBytes,
        source: usize,
        tag: Option<u32>,
    ) -> Option<FastReceive> {
        let (group, place) = (self.context().main().ok()?, self.place_of(source).ok()?);
        // SAFETY: the program lends the bytes until the receive has ended, and the result keeps the group.
        let begun = unsafe { front::begin_receive(group, bytes.raw(), place, tag.map(u64::from)) }?;
        Some(FastReceive(begun, self.clone()))
    }

    /// Without an `input` it is in place. `None` if it must take the general way.
    #[inline(always)]
    pub fn all_reduce_bytes(
        &self,
        input: Option<HostBytes>,
        output: HostBytes,
        datatype: &Datatype,
        op: Builtin,
    ) -> Option<Result> {
        let is_plain = !self.is_inter() && !op.is_logical() && output.size() <= LONGEST_REDUCED;
        let basic = datatype.basic().filter(|&it| is_plain && op.applies_to(it))?;
        let ((reduction, element), main) = (op.native(basic)?, self.context().main().ok()?);
        let (collective, mut into) =
            (Collective::AllReduce { reduction }, output.raw().of(element));
        let ran = match input.filter(|it| it.start() != output.start()) {
            Some(input) => main.run(collective, &input.raw().of(element), &mut into),
            None => main.run_in_place(collective, &mut into),
        };
        Some(ran.map_err(Into::into))
    }
}
