//! The start and the end, and the requests that the program has let go of.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use byway::{Reduction, front, heap};
use byway_base::thread::{self, Locked};

use crate::buffer::Buffer;
use crate::comm::{Comm, Mode};
use crate::context::Job;
use crate::ensure;
use crate::error::Result;
use crate::group::Peer;
use crate::request::{Completer, Request};

/// How long a rank that ends the job gives the others to hear of it.
const NOTICE: Duration = Duration::from_millis(300);

/// Requests that nobody waits for, each with the bytes that it takes of the attached buffer.
#[derive(Default)]
struct Unattended {
    requests: VecDeque<(Request, usize)>,
    bytes: usize,
    /// With so many requests, all are looked at again.
    sweep_at: usize,
}

impl Unattended {
    fn add(&mut self, request: Request, len: usize) {
        self.requests.push_back((request, len));
        self.bytes += len;
        while let Some((_, len)) = self.requests.pop_front_if(|it| it.0.has_ended(false)) {
            self.bytes -= len;
        }
        if self.requests.len() > self.sweep_at {
            self.sweep();
        }
    }

    fn sweep(&mut self) {
        let mut poll = true;
        self.requests.retain_mut(|it| !it.0.has_ended(std::mem::take(&mut poll)));
        self.bytes = self.requests.iter().map(|it| it.1).sum();
        self.sweep_at = 2 * self.requests.len() + 16;
    }
}

pub struct World {
    job: Job,
    all: Comm,
    own: Comm,
    freed: Mutex<Unattended>,
    /// Whether a freed receive has yet to be unpacked.
    has_unpacking_due: AtomicBool,
    buffered: Mutex<Unattended>,
}

impl World {
    /// Joins the job that a launcher has started, or else is a world of one.
    pub fn start() -> Result<Self> {
        let builder = byway::World::builder();
        let mut world =
            if byway::World::launched() { builder } else { builder.rank(0).size(1) }.build()?;
        front::follow_mpi(&world);
        front::drop_misfits(&world);
        front::Purpose::describe_by(crate::collective::describe);
        // A call waits for ever unless the user says otherwise.
        front::set_timeout(&mut world, front::choose_timeout(Duration::MAX, Duration::MAX));
        let mut has_gpus = [u8::from(byway_sys::cuda::is_installed())];
        world.all_reduce(&mut has_gpus, Reduction::Max)?;
        let alone = world.subgroup(&[world.rank()])?;
        let job = Job { world: Box::leak(Box::new(world)), has_gpus: has_gpus == [1] };
        let (all, own) = (Comm::predefined(job, None), Comm::predefined(job, Some(alone)));
        let (freed, has_unpacking_due, buffered) = Default::default();
        Ok(Self { job, all, own, freed, has_unpacking_due, buffered })
    }

    /// `MPI_COMM_WORLD`.
    pub fn all(&self) -> &Comm {
        &self.all
    }

    /// `MPI_COMM_SELF`.
    pub fn own(&self) -> &Comm {
        &self.own
    }

    pub fn generalized_request(&self) -> (Request, Completer) {
        Request::generalized(self.own.context())
    }

    /// Lets an operation go on with nobody waiting for it.
    pub fn free(&self, request: Request) {
        let mut freed = self.freed.locked();
        self.has_unpacking_due.fetch_or(request.needs_unpacking(), Relaxed);
        freed.add(request, 0);
    }

    /// To be called after anything from which the program could infer that a freed receive has ended.
    #[inline(always)]
    pub fn look_after_freed(&self) {
        #[cold]
        fn look(world: &World) {
            let mut freed = world.freed.locked();
            freed.sweep();
            world
                .has_unpacking_due
                .store(freed.requests.iter().any(|it| it.0.needs_unpacking()), Relaxed);
        }
        if self.has_unpacking_due.load(Relaxed) {
            look(self);
        }
    }

    /// `MPI_Bsend`, where the program has attached `room` bytes. The copy is kept elsewhere.
    pub fn send_buffered(
        &self,
        comm: &Comm,
        buffer: &Buffer,
        (dest, tag): (Peer, u32),
        room: usize,
    ) -> Result {
        let (mut buffered, len) =
            (self.buffered.locked(), if dest == Peer::Null { 0 } else { buffer.size() });
        if buffered.bytes + len > room {
            buffered.sweep();
        }
        let used = buffered.bytes;
        ensure!(
            used + len <= room,
            Buffer,
            "the message has {len} bytes, and {used} of the {room} that are attached are in use"
        );
        let mut request = comm.start_send(buffer, dest, tag, Mode::Copied)?;
        if request.has_ended(false) {
            return request.wait().map(drop);
        }
        buffered.add(request, len);
        Ok(())
    }

    /// Waits until the buffered sends have ended.
    pub fn flush_buffered(&self) -> Result {
        let Unattended { requests, .. } = std::mem::take(&mut *self.buffered.locked());
        requests.into_iter().map(|mut it| it.0.wait().map(drop)).fold(Ok(()), Result::and)
    }

    /// Tells the other ranks that this one is about to exit with `status`, and that they are to do the same.
    pub fn end_job(&self, status: i32) {
        let (world, (told, has_told)) = (self.job.world, std::sync::mpsc::channel());
        // The caller may be a signal's handler, on a thread that has the engine's lock.
        let _ = thread::spawn("byway-abort", move || {
            front::abort_because(world, heap::job_ended(world.rank(), status));
            let _ = told.send(());
        });
        let _ = has_told.recv_timeout(10 * NOTICE);
        std::thread::sleep(NOTICE);
    }

    /// The status, if a call has failed after a rank has ended the job. It lets that rank exit first, so that
    /// launchers name it.
    pub fn await_end_of_job(&self, error: &crate::Error) -> Option<i32> {
        let error = byway::Error::new(byway::ErrorKind::Aborted, error.to_string());
        let of_world = || heap::exit_status(&self.job.world.check().err()?);
        let status = heap::exit_status(&error).or_else(of_world);
        status.inspect(|_| std::thread::sleep(2 * NOTICE))
    }

    /// Waits for all ranks, as other MPIs do: until then they may poll for this one's messages, or use its windows.
    pub fn finalize(&self) -> Result {
        let met = self.job.world.barrier();
        self.look_after_freed();
        for unattended in [&self.freed, &self.buffered] {
            *unattended.locked() = Unattended::default();
        }
        self.job.world.close();
        // Any other failure has already been some earlier call's.
        met.or_else(|error| {
            if error.kind() == byway::ErrorKind::PeerGone { Err(error.into()) } else { Ok(()) }
        })
    }
}
