//! Every line that byway writes. A line goes to the process's [`log`] logger if that wants the target
//! `byway`, and otherwise to standard error.

use std::fmt::Arguments;
use std::io::Write;
use std::sync::Mutex;
use std::time::Duration;

use byway_sys::os::Descriptor;
pub use log::{Level, LevelFilter};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::clock::Instant;
use crate::thread::Locked;

/// How often a fault that keeps coming back is warned of.
pub const NOW_AND_THEN: Duration = Duration::from_secs(600);
pub const ONCE: Duration = Duration::MAX;

/// A world's log. It may be written under the engine's lock, so a logger must not call byway.
pub struct Log {
    level: LevelFilter,
    /// Sets this job's topics apart from other jobs'.
    job: String,
    topics: Mutex<Vec<Topic>>,
}

/// What has been warned of.
struct Topic {
    name: String,
    since: Instant,
    /// A name in the abstract socket namespace, which tells the host's other ranks.
    _claim: Option<Descriptor>,
}

/// One write, so that the lines of several ranks do not mix.
pub fn to_stderr(line: Arguments) {
    let _ = std::io::stderr().write_all(format!("byway: {line}\n").as_bytes());
}

impl Log {
    pub fn new(level: LevelFilter, job: String) -> Self {
        Self { level, job, topics: Mutex::default() }
    }

    pub fn say(&self, level: Level, line: Arguments) {
        if level > self.level {
            return;
        }
        let record = log::Record::builder().target("byway").level(level).args(line).build();
        match log::logger() {
            logger if logger.enabled(record.metadata()) => logger.log(&record),
            _ => to_stderr(line),
        }
    }

    /// Warns, unless a rank of this host has warned of the topic within `period`. Returns whether it did.
    pub fn warn_of(&self, topic: &str, period: Duration, line: Arguments) -> bool {
        let is_due = Level::Warn <= self.level && self.claim(topic, period);
        if is_due {
            self.say(Level::Warn, line);
        }
        is_due
    }

    /// Lets a topic be warned of again.
    pub fn forget(&self, topic: &str) {
        self.topics.locked().retain(|known| known.name != topic);
    }

    fn claim(&self, topic: &str, period: Duration) -> bool {
        let mut topics = self.topics.locked();
        topics.retain(|known| known.name != topic || known.since.elapsed() < period);
        if topics.iter().any(|known| known.name == topic) {
            return false;
        }
        let name = format!("byway-{}-{topic}", self.job);
        let claim = SocketAddrUnix::new_abstract_name(name.as_bytes()).and_then(|name| {
            let (family, flags) = (AddressFamily::UNIX, SocketFlags::CLOEXEC);
            let socket =
                Descriptor::open(|| net::socket_with(family, SocketType::STREAM, flags, None))?;
            net::bind(&socket, &name).map(|()| socket)
        });
        let is_first = !matches!(claim, Err(Errno::ADDRINUSE));
        topics.push(Topic { name: topic.into(), since: Instant::now(), _claim: claim.ok() });
        is_first
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_rank_of_a_job_warns_of_each_topic() {
        let job = format!("test-{}", fastrand::u64(..));
        let [first, second] = [(); 2].map(|()| Log::new(LevelFilter::Warn, job.clone()));
        assert!(first.claim("a", ONCE) && !first.claim("a", ONCE) && !second.claim("a", ONCE));
        assert!(second.claim("b", ONCE) && second.claim("b", Duration::ZERO));
    }
}
