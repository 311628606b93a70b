//! The lines that byway writes to standard error.

use std::io::Write;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use byway_proto::liveness::SILENT;
use byway_proto::path::Path;
use byway_proto::route::Fault;
use byway_sys::os::Descriptor;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::error::Error;
use crate::front;
use crate::route::Route;
use crate::settings::Level;

/// After this long, the loss of another link of the same interface is news again.
const LINK_NEWS: Duration = Duration::from_secs(600);
const LONGEST_TEXT: usize = 1500;

/// Text from a peer, with control characters spelt out and a bound on its length.
pub(crate) fn printable(text: &str) -> String {
    let mut out = String::new();
    for c in text.chars() {
        if out.len() > LONGEST_TEXT {
            return out + "...";
        } else if c.is_control() {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

pub(crate) fn printable_fault(fault: Fault) -> Fault {
    Fault { evidence: printable(&fault.evidence), ..fault }
}

/// `rank 1`, or `ranks 1, 2`. A long list is cut short.
pub(crate) fn list_ranks(ranks: &[usize]) -> String {
    const SHOWN: usize = 16;
    let shown: Vec<_> = ranks.iter().take(SHOWN).map(usize::to_string).collect();
    match ranks.len() {
        1 => format!("rank {}", shown[0]),
        ..=SHOWN => format!("ranks {}", shown.join(", ")),
        count => format!("ranks {} and {} more", shown.join(", "), count - SHOWN),
    }
}

pub(crate) struct Reporter {
    level: Level,
    /// Sets this job's names apart from other jobs'.
    job: String,
    spoken: Vec<Spoken>,
}

struct Spoken {
    topic: String,
    at: Instant,
    /// Tells the host's other ranks that it has been spoken of.
    _name: Option<Descriptor>,
}

impl Reporter {
    pub(crate) fn new(level: Level, job: String) -> Self {
        Self { level, job, spoken: Vec::new() }
    }

    fn say(&self, level: Level, line: std::fmt::Arguments) {
        if level <= self.level && !front::divert(level, line) {
            // One write, so that the lines of several ranks do not mix.
            let _ = std::io::stderr().write_all(format!("byway: {line}\n").as_bytes());
        }
    }

    /// Whether this rank is the first of its host to bring up a topic. The first binds a name for
    /// it in the abstract socket namespace, which leaves nothing behind.
    fn is_first(&mut self, topic: &str) -> bool {
        if self.spoken.iter().any(|spoken| spoken.topic == topic) {
            return false;
        }
        let claimed =
            SocketAddrUnix::new_abstract_name(format!("byway-{}-{topic}", self.job).as_bytes())
                .and_then(|name| {
                    let (family, flags) = (AddressFamily::UNIX, SocketFlags::CLOEXEC);
                    let socket = Descriptor::open(|| {
                        net::socket_with(family, SocketType::STREAM, flags, None)
                    })?;
                    net::bind(&socket, &name).map(|()| socket)
                });
        let first = !matches!(claimed, Err(Errno::ADDRINUSE));
        self.spoken.push(Spoken { topic: topic.into(), at: Instant::now(), _name: claimed.ok() });
        first
    }

    /// A route has been proved, or has changed.
    pub(crate) fn route(&mut self, route: &Route, warn: bool) {
        self.say(Level::Info, format_args!("{route}"));
        // A route with no path left is reported by the errors of the calls that need it.
        for refusal in route
            .degradations()
            .filter(|_| warn && self.level >= Level::Warn && !route.paths.is_empty())
            .collect::<Vec<_>>()
        {
            if self.is_first(refusal.cause.unwrap_or(refusal.path.name())) {
                self.say(
                    Level::Warn,
                    format_args!("{}. `byway doctor` has the details.", route.detour(refusal)),
                );
            }
        }
    }

    /// Warns, unless another rank of this host has.
    fn warn_once(&mut self, topic: &str, line: std::fmt::Arguments) -> bool {
        let first = self.level >= Level::Warn && self.is_first(topic);
        if first {
            self.say(Level::Warn, line);
        }
        first
    }

    /// Only the lower rank warns, so that a pair does so once.
    pub(crate) fn link_lost(
        &mut self,
        [own, peer]: [usize; 2],
        [from, to]: [IpAddr; 2],
        why: &str,
    ) {
        let line = format!("rank {own} lost the link to rank {peer} at {to}: {why}");
        // One interface that fails costs links to many hosts at once.
        let topic = format!("link-{from}");
        self.spoken.retain(|it| it.topic != topic || it.at.elapsed() < LINK_NEWS);
        let warning = format_args!(
            "{line}. Nothing is lost: its traffic moves to another link, or waits while this one is dialled again."
        );
        if own > peer || !self.warn_once(&topic, warning) {
            self.say(Level::Info, format_args!("{line}"));
        }
    }

    /// A path has lost one of its connections, and has others.
    pub(crate) fn weakened(&mut self, [own, peer]: [usize; 2], path: Path, fault: &Fault) {
        let line = format!(
            "rank {own} lost one of its `{path}` connections to rank {peer}: {}",
            fault.evidence
        );
        self.spoken.retain(|it| it.topic != "rail" || it.at.elapsed() < LINK_NEWS);
        if own > peer
            || !self.warn_once(
                "rail",
                format_args!(
                    "{line}. Nothing is lost: the others take its traffic until it is back."
                ),
            )
        {
            self.say(Level::Info, format_args!("{line}"));
        }
    }

    pub(crate) fn link_up(&self, [own, peer]: [usize; 2], address: IpAddr) {
        self.say(
            Level::Info,
            format_args!("rank {own} has proved a link to rank {peer} at {address}"),
        );
    }

    pub(crate) fn silent(&mut self, own: usize, peer: usize) {
        let seconds = SILENT.as_secs();
        self.warn_once(&format!("silent-{peer}"), format_args!(
            "rank {peer} is not answering: it is alive but has been silent for over {seconds} s, so it may be stopped, as by a debugger, or starved of CPU. Rank {own} goes on waiting for it, until the timeout, which BYWAY_TIMEOUT sets."
        ));
    }

    /// A peer that was silent runs again.
    pub(crate) fn answered(&mut self, own: usize, peer: usize) {
        self.spoken.retain(|spoken| spoken.topic != format!("silent-{peer}"));
        self.say(Level::Info, format_args!("rank {peer} answers rank {own} again"));
    }

    /// `address` is the peer's, or `None` for `rdma`.
    pub(crate) fn checksum_error(&mut self, [own, peer]: [usize; 2], address: Option<IpAddr>) {
        let link =
            address.map_or("`rdma` connection".into(), |address| format!("link at {address}"));
        let line = format!(
            "a segment between rank {own} and rank {peer} failed its checksum: the {link} has changed it"
        );
        self.spoken.retain(|it| it.topic != "checksum" || it.at.elapsed() < LINK_NEWS);
        let warning = format_args!(
            "{line}. Nothing is lost: it is sent again, and a link that goes on doing so is given up for any other. Have the NICs, cables and switches checked."
        );
        if !self.warn_once("checksum", warning) {
            self.say(Level::Info, format_args!("{line}"));
        }
    }

    /// This rank's end is taking long. Each peer comes with what it has yet to do.
    pub(crate) fn slow_end(&self, own: usize, peers: &str) {
        self.say(Level::Warn, format_args!("rank {own} is ending, and waits for {peers}. It goes on waiting while they live and have not closed, until Ctrl-C or the timeout."));
    }

    pub(crate) fn unflushed(&self, own: usize, peers: &str) {
        self.say(Level::Warn, format_args!("rank {own} ends without waiting any longer for {peers}, so its last messages may be lost."));
    }

    pub(crate) fn unreceived(&self, own: usize, count: usize) {
        let sends = if count == 1 { "send" } else { "sends" };
        self.say(
            Level::Warn,
            format_args!("rank {own} closed with {count} {sends} that nobody received"),
        );
    }

    pub(crate) fn child_of_rank(&self) {
        let pid = std::process::id();
        self.say(Level::Warn, format_args!("process {pid} has inherited the environment of the rank that started it, so it is a world of one. To have it join other processes, give it a rank and a size."));
    }

    pub(crate) fn death(&mut self, [own, peer]: [usize; 2], error: &Error) {
        self.warn_once(&format!("death-{peer}"), format_args!("{error}. Rank {own} waits for a message from any rank, which may have been due from it."));
    }

    /// A path could not move one buffer, which takes the next.
    pub(crate) fn passed_over(&self, [own, peer]: [usize; 2], path: Path, fault: &Fault) {
        let evidence = &fault.evidence;
        self.say(Level::Debug, format_args!("a buffer from rank {peer} to rank {own} takes another path than `{path}`: {evidence}"));
    }

    pub(crate) fn heap_in_host_memory(&mut self, why: &str) {
        self.warn_once("heap", format_args!("the symmetric heap is in pinned host memory, where kernels reach it more slowly than in GPU memory: {why}."));
    }

    pub(crate) fn unmapped(&self, [own, peer]: [usize; 2], evidence: impl std::fmt::Display) {
        self.say(Level::Info, format_args!("rank {own} cannot map a GPU buffer of rank {peer}, so collectives copy it once more: {evidence}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peers_text_cannot_drive_the_terminal_or_run_on() {
        assert_eq!(printable("é\x1b[2J\n"), "é\\u{1b}[2J\\n");
        assert!(printable(&"\0".repeat(1 << 20)).len() < 2 * LONGEST_TEXT);
    }

    #[test]
    fn one_rank_of_a_job_speaks_of_each_topic() {
        let job = format!("test-{}", fastrand::u64(..));
        let [mut first, mut second] = [(); 2].map(|()| Reporter::new(Level::Warn, job.clone()));
        assert!(first.is_first("a") && !first.is_first("a") && !second.is_first("a"));
        assert!(second.is_first("b"));
    }
}
