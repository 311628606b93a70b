//! A rank's part in `byway status`. It has no thread of its own while nobody asks: the endpoint's thread and the
//! engine tell it what happens, and the endpoint's thread starts a short-lived one for each question or survey.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::log::Level;
use byway_base::thread::{self, Locked};
use byway_engine::SharedEngine;
use byway_status::{Patience, Schedule};
use byway_sys::os::Descriptor;
use byway_transport::proof::{decode, encode};
use byway_transport::{AddressTable, Observer, Query};
use rustix::event::PollFlags;

use super::notes::Notes;
use super::socket::{self, Name};
use super::survey::{Question, Survey, own_stack};
use super::worlds::Rank;
use super::{Status, server};

/// With this many threads at work, further questions are hung up on.
const MOST_THREADS: usize = 32;
/// A shorter wait is not worth looking for the world that speaks for this one.
const NOTABLE: Duration = Duration::from_secs(1);
/// How long the listener sits out when a connection cannot be accepted.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Gives the answer to a peer's question, or `None` to hang up.
pub(crate) type Answerer = Box<dyn Fn(&[u8]) -> Option<Vec<u8>> + Send + Sync>;

pub(crate) struct Monitor {
    rank: Arc<Rank>,
    /// A rank works without one, and can still be asked by others.
    listener: Mutex<Option<Arc<Descriptor>>>,
    name: Mutex<Name>,
    paused_until: Mutex<Instant>,
    schedule: Mutex<Schedule>,
    /// A survey is due, and its thread has yet to be started.
    wants_survey: AtomicBool,
    is_surveying: AtomicBool,
    notes: Mutex<Notes>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    is_closed: AtomicBool,
    /// For a rank whose peers are no members of its job, and make no surveys of it.
    answerer: OnceLock<Answerer>,
}

fn name_in(table: &AddressTable) -> Name {
    let members = table.members();
    let rank = members.iter().take_while(|&&it| it != table.rank()).count();
    Name { job: table.job_name(), size: members.len(), rank }
}

impl Monitor {
    /// It must come before the endpoint's start.
    pub(crate) fn start(shared: &Arc<SharedEngine>, table: &Arc<AddressTable>) -> Arc<Self> {
        let name = name_in(table);
        let (paused_until, wants_survey, is_surveying, notes, threads, is_closed) =
            Default::default();
        let monitor = Arc::new(Self {
            rank: Rank::new(shared.clone(), table.clone()),
            listener: Mutex::new(name.listen().ok().map(Arc::new)),
            paused_until,
            schedule: Mutex::new(Schedule::new(name.rank, name.size)),
            name: Mutex::new(name),
            wants_survey,
            is_surveying,
            notes,
            threads,
            is_closed,
            answerer: OnceLock::new(),
        });
        shared.worker().set_observer(Arc::downgrade(&monitor) as _);
        monitor
    }

    /// The world has a new membership.
    pub(crate) fn renumber(&self) {
        self.rank.renumber();
        let name = name_in(&self.rank.table);
        if std::mem::replace(&mut *self.name.locked(), name.clone()) != name {
            *self.schedule.locked() = Schedule::new(name.rank, name.size);
            *self.listener.locked() = name.listen().ok().map(Arc::new);
            self.rank.shared.worker().wake_observer();
        }
    }

    pub(crate) fn answer_with(&self, answerer: Answerer) {
        self.answerer.get_or_init(|| answerer);
    }

    /// It must come after the endpoint's end.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Relaxed);
        let threads = std::mem::take(&mut *self.threads.locked());
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }

    fn is_open(&self) -> bool {
        !self.is_closed.load(Relaxed)
    }

    /// Returns whether the work has begun. Only the endpoint's thread calls it, and holds no lock.
    fn spawn(self: &Arc<Self>, work: impl FnOnce(&Self) + Send + 'static) -> bool {
        let mut threads = self.threads.locked();
        threads.retain(|thread| !thread.is_finished());
        let (has_room, monitor) = (self.is_open() && threads.len() < MOST_THREADS, self.clone());
        drop(threads);
        let thread =
            has_room.then(|| thread::spawn_promptly("byway-status", move || work(&monitor)));
        thread.and_then(Result::ok).map(|thread| self.threads.locked().push(thread)).is_some()
    }

    /// The observer of the world that speaks for this one, if another does.
    fn cover(&self) -> Option<Arc<dyn Observer>> {
        self.rank.cover()?.shared.worker().observer()
    }

    fn answer(&self, question: &[u8]) -> Option<Vec<u8>> {
        let now = Instant::now();
        Some(match decode(question).ok()? {
            Question::Report { is_unasked } => {
                if is_unasked {
                    self.schedule.locked().note_survey(now.since_origin());
                }
                encode(&self.rank.report()?)
            }
            Question::Stack => encode(&own_stack()),
            Question::Note(notes) => {
                let waited = self.rank.report()?.waits.iter().map(|it| it.waited).max()?;
                let lines = self.notes.locked().take_in(notes, now, waited);
                for line in lines {
                    self.rank.shared.worker().log().say(Level::Warn, format_args!("{line}"));
                }
                Vec::new()
            }
        })
    }

    fn with_survey<T>(&self, work: impl FnOnce(Survey) -> T) -> T {
        let (answer, go_on) = (&|question: &[u8]| self.answer(question), &|| self.is_open());
        work(Survey { table: &self.rank.table, members: &self.rank.table.members(), answer, go_on })
    }

    fn serve(&self, socket: &Descriptor) {
        if self.cover().is_some() {
            return server::turn_away(socket);
        }
        server::serve(socket, &|| self.is_open(), || {
            let (job, findings) = self.with_survey(|survey| survey.run(Patience::Usual))?;
            Some(Status { name: self.rank.table.job_name(), job, findings })
        });
    }

    fn survey_unasked(&self) {
        self.with_survey(|survey| survey.run(Patience::None).map(|(_, found)| survey.tell(&found)));
        self.is_surveying.store(false, Relaxed);
    }
}

impl Observer for Monitor {
    fn listener(&self) -> Option<Arc<Descriptor>> {
        self.listener.locked().clone().filter(|_| self.paused_until().is_none())
    }

    fn paused_until(&self) -> Option<Instant> {
        Some(*self.paused_until.locked()).filter(|&until| until > Instant::now())
    }

    fn take_turn(self: Arc<Self>) {
        if self.wants_survey.swap(false, Relaxed) && !self.spawn(Self::survey_unasked) {
            self.is_surveying.store(false, Relaxed);
        }
        let is_wanted = |it: &&Descriptor| socket::is_ready(it, PollFlags::IN, Duration::ZERO);
        let listener = self.listener.locked().clone();
        match listener.as_deref().filter(is_wanted).map(socket::accept) {
            Some(Ok(socket)) if socket::same_user_peer(&socket).is_some() => {
                self.spawn(move |monitor| monitor.serve(&socket));
            }
            Some(Err(_)) => *self.paused_until.locked() = Instant::now() + ACCEPT_PAUSE,
            _ => {}
        }
    }

    fn on_query(self: Arc<Self>, query: Query) {
        self.spawn(|monitor| {
            query.answer(&|| monitor.is_open(), |question| match monitor.answerer.get() {
                Some(answerer) => answerer(question),
                None => monitor.answer(question),
            })
        });
    }

    fn on_wait(self: Arc<Self>, waited: Duration) {
        if waited < NOTABLE {
            return;
        } else if let Some(cover) = self.cover() {
            return cover.on_wait(waited);
        }
        let (mut schedule, now) = (self.schedule.locked(), Instant::now().since_origin());
        if schedule.is_due(now, waited) && !self.is_surveying.swap(true, Relaxed) {
            schedule.note_survey(now);
            drop(schedule);
            self.wants_survey.store(true, Relaxed);
            self.rank.shared.worker().wake_observer();
        }
    }

    fn explain(&self, waited: Duration) -> Option<String> {
        match self.cover() {
            Some(cover) => cover.explain(waited),
            None => self.notes.locked().explain(Instant::now(), waited),
        }
    }
}
