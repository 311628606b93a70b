//! The origin's side of a window that is served.

use std::collections::VecDeque;
use std::ops::Range;
use std::slice;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;

use byway::Element;
use byway_base::thread::Locked;

use super::exposed::Exposed;
use super::order::{Action, FIRST_OWN, LockKind, ORDER, ORDER_LEN, Order};
use super::server;
use super::update::Change;
use crate::buffer::Buffer;
use crate::comm::Comm;
use crate::error::{Class, Error, Result};
use crate::memory::Scratch;
use crate::packed::{Packed, Placement};
use crate::request::{Kind, Request};

/// Up to so many bytes of data travel within their order.
const MOST_INLINE: usize = ORDER_LEN / 2;
/// With so many operations under way for one target, the next waits for the oldest.
const MOST_UNDER_WAY: usize = 1024;
/// Room for the error that answers a flush.
const ANSWER_LEN: usize = 512;

/// The operations on one target.
#[derive(Default)]
struct Queue {
    under_way: VecDeque<Request>,
    /// The target may not have carried them all out.
    needs_flush: bool,
}

pub(super) struct Client {
    comm: Comm,
    queues: Vec<Mutex<Queue>>,
    next_tag: AtomicU64,
    /// The thread that serves this rank's window, once it has been started.
    server: Mutex<Option<JoinHandle<()>>>,
}

/// One order, with the data that follow it and the place for its answer.
struct Operation<'a> {
    action: Action<'a>,
    data: Option<Packed>,
    answer: Option<Packed>,
}

impl Client {
    pub fn new(comm: Comm) -> Self {
        let queues = (0..comm.size()).map(|_| Mutex::default()).collect();
        Self { comm, queues, next_tag: AtomicU64::new(FIRST_OWN), server: Mutex::default() }
    }

    /// Starts this rank's server, unless that runs.
    pub fn serve(&self, exposed: &Arc<Exposed>) -> Result {
        let mut server = self.server.locked();
        if server.is_none() {
            *server = Some(server::start(self.comm.clone(), exposed.clone())?);
        }
        Ok(())
    }

    /// The answer, if there is one, is the request's first buffer.
    fn start(&self, rank: usize, Operation { action, data, answer }: Operation) -> Result<Request> {
        let (mut request, tag) =
            (Request::new(self.comm.context()), self.next_tag.fetch_add(2, Relaxed));
        if let Some(answer) = answer {
            let kept = request.keep(answer);
            let raw = request.lend(kept, Element::Opaque);
            request
                .start(Kind::Receive, Some(kept), |it| Ok(it.main()?.irecv(raw, rank, tag + 1)))?;
        }
        let mut send = |packed, tag| {
            let kept = request.keep(packed);
            let raw = request.lend(kept, Element::Opaque);
            request.start(Kind::Send, None, |it| Ok(it.main()?.isend(raw, rank, tag)))
        };
        let encode = |action| {
            Packed::from(Scratch::from(
                postcard::to_stdvec(&Order { tag, action }).expect("it is plain data"),
            ))
        };
        match encode(action) {
            order if order.size() <= ORDER_LEN => send(order, ORDER)?,
            order => {
                send(encode(Action::Long(order.size())), ORDER).and_then(|()| send(order, tag))?
            }
        }
        data.map_or(Ok(()), |data| send(data, tag)).map(|()| request)
    }

    fn enqueue(&self, rank: usize, operation: Operation) -> Result {
        let mut queue = self.queues[rank].locked();
        let Queue { under_way, needs_flush } = &mut *queue;
        under_way.push_back(self.start(rank, operation)?);
        *needs_flush = true;
        let mut is_full = under_way.len() > MOST_UNDER_WAY;
        while let Some(mut oldest) =
            under_way.pop_front_if(|it| std::mem::take(&mut is_full) || it.has_ended(false))
        {
            oldest.wait()?;
        }
        Ok(())
    }

    pub fn put(&self, rank: usize, target: &Buffer, origin: &Buffer) -> Result {
        if origin.size() <= MOST_INLINE {
            return origin.read(|bytes| {
                self.enqueue(
                    rank,
                    Operation {
                        action: Action::Put(target.runs(), bytes),
                        data: None,
                        answer: None,
                    },
                )
            });
        }
        let data = Some(Packed::input(slice::from_ref(origin), Placement::Anywhere)?);
        self.enqueue(
            rank,
            Operation { action: Action::Put(target.runs(), &[]), data, answer: None },
        )
    }

    pub fn get(&self, rank: usize, target: &Buffer, origin: &Buffer) -> Result {
        let answer = Some(Packed::output(slice::from_ref(origin), Placement::Anywhere)?);
        self.enqueue(rank, Operation { action: Action::Get(target.runs()), data: None, answer })
    }

    pub fn update(
        &self,
        rank: usize,
        target: &Buffer,
        (change, bytes): (Change, &[u8]),
        result: Option<&Buffer>,
    ) -> Result {
        let (operand, data) = match bytes.len() <= MOST_INLINE {
            true => (bytes, None),
            false => {
                let mut copy = Scratch::new(bytes.len())?;
                copy.copy_from_slice(bytes);
                (&[][..], Some(copy.into()))
            }
        };
        let answer = result
            .map(|it| Packed::output(slice::from_ref(it), Placement::Anywhere))
            .transpose()?;
        let (operand_len, fetches) = (bytes.len(), answer.is_some());
        let action = Action::Update { runs: target.runs(), change, operand, operand_len, fetches };
        self.enqueue(rank, Operation { action, data, answer })?;
        // Programs, such as mpi4py's mutex, count on no other rank overtaking an update of their own memory.
        if rank == self.comm.rank() { self.flush([rank].into_iter(), false) } else { Ok(()) }
    }

    /// In the order of the ranks, so that two ranks which lock all cannot wait for each other.
    pub fn lock(&self, mut ranks: Range<usize>, kind: LockKind) -> Result {
        ranks.try_for_each(|rank| {
            let operation =
                Operation { action: Action::Lock(kind), data: None, answer: Some(Packed::empty()) };
            self.start(rank, operation)?.wait().map(drop)
        })
    }

    pub fn flush(&self, ranks: impl Iterator<Item = usize>, is_local: bool) -> Result {
        self.end(ranks, |queue| (!is_local && queue.needs_flush).then_some(false))
    }

    pub fn unlock(&self, ranks: Range<usize>) -> Result {
        self.end(ranks, |_| Some(true))
    }

    /// Waits for the operations on these targets. A target is first sent a flush if `unlocks` gives `Some` for
    /// it, and with `Some(true)` that flush also releases its lock.
    fn end(
        &self,
        ranks: impl Iterator<Item = usize>,
        unlocks: impl Fn(&Queue) -> Option<bool>,
    ) -> Result {
        let mut ranks: Vec<_> = ranks.collect();
        ranks.sort_unstable();
        // They stay locked, since another thread's flush must not return before these operations have ended.
        let mut queues: Vec<MutexGuard<Queue>> = Vec::new();
        for rank in ranks {
            let mut queue = self.queues[rank].locked();
            if let Some(unlocks) = unlocks(&queue) {
                let answer = Some(Scratch::new(ANSWER_LEN)?.into());
                let flush = self.start(
                    rank,
                    Operation { action: Action::Flush { unlocks }, data: None, answer },
                )?;
                queue.under_way.push_back(flush.then(|buffers| {
                    match postcard::from_bytes::<Option<Error>>(buffers[0].bytes()) {
                        Ok(error) => error.map_or(Ok(()), Err),
                        Err(_) => {
                            Err(Class::Intern.because("the answer to a flush cannot be read"))
                        }
                    }
                }));
                queue.needs_flush = false;
            }
            queues.push(queue);
        }
        let requests = queues.iter_mut().flat_map(|queue| queue.under_way.drain(..));
        requests.map(|mut request| request.wait().map(drop)).fold(Ok(()), Result::and)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let Some(server) = self.server.get_mut().ok().and_then(Option::take) else { return };
        let stop = Operation { action: Action::Stop, data: None, answer: None };
        // If that fails, so has the server's receive, or this is a forked child without the thread.
        if self.start(self.comm.rank(), stop).and_then(|mut it| it.wait()).is_ok() {
            let _ = server.join();
        }
    }
}
