//! A user's side: it finds the user's jobs that have a rank on this host, and asks one rank of each.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use byway_base::error::{Error, ErrorKind, Result};
use byway_status::{Answer, Finding, Job, Kind, Ranks};
use byway_sys::os::{Descriptor, Process};
use byway_transport::proof::decode;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use super::Status;
use super::owner::own_names;
use super::socket::{COVERED, GO, Name, READY, is_ready, same_user_peer};

/// When a rank has not greeted after this long, the next is tried too.
const HEDGE: Duration = Duration::from_millis(50);
/// How long to wait for a greeting from any rank.
const GREETING: Duration = Duration::from_millis(1500);
/// A survey takes less, unless its rank is stopped meanwhile.
const SURVEY: Duration = Duration::from_secs(10);
/// The most worlds that are asked at once.
const AT_ONCE: usize = 64;
const LONGEST: usize = 1 << 30;

/// The status of each, or why it could not be had.
pub fn jobs() -> Result<Vec<Result<Status>>> {
    let table = std::fs::read("/proc/net/unix").map_err(|error| {
        Error::new(
            ErrorKind::System,
            format!("cannot read /proc/net/unix, which lists the ranks: {error}"),
        )
    })?;
    let table = String::from_utf8_lossy(&table);
    let own = LazyLock::new(|| own_names(&table));
    let is_own = |name: &Name| own.contains(name);
    let names: BTreeSet<_> = table.lines().filter_map(Name::find_in).collect();
    let names = Vec::from_iter(names);
    let worlds: Vec<_> = names.chunk_by(|a, b| (&a.job, a.size) == (&b.job, b.size)).collect();
    let ask_all = |worlds: &[&[Name]]| {
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                worlds.iter().map(|ranks| scope.spawn(|| ask(ranks, &is_own))).collect();
            Vec::from_iter(
                threads.into_iter().filter_map(|it| it.join().expect("asking does not panic")),
            )
        })
    };
    Ok(worlds.chunks(AT_ONCE).flat_map(ask_all).collect())
}

/// `None` if the job is another user's, has ended, or is part of another.
fn ask(ranks: &[Name], is_own: &dyn Fn(&Name) -> bool) -> Option<Result<Status>> {
    let (began, mut untried, mut full) = (Instant::now(), ranks.iter(), Vec::new());
    let (mut open, mut silent) = (Vec::<(usize, Descriptor)>::new(), Vec::new());
    while began.elapsed() < GREETING && untried.len() + open.len() > 0 {
        if let Some(name) = untried.next() {
            match name.connect().map(|socket| (same_user_peer(&socket), socket)) {
                // Any user can take a name that looks like a rank's.
                Ok((None, _)) => continue,
                Ok((Some(process), _)) if process.is_some_and(Process::is_halted) => {
                    silent.push((name.rank, Answer::Stopped))
                }
                Ok((_, socket)) => open.push((name.rank, socket)),
                // Its queue is full of earlier questions.
                Err(Errno::AGAIN) => full.push(name),
                Err(_) => {}
            }
        }
        let last = open.len().wrapping_sub(1);
        let has_spoken = |at: &usize| {
            is_ready(&open[*at].1, PollFlags::IN, if *at == last { HEDGE } else { Duration::ZERO })
        };
        let Some(at) = (0..open.len()).rev().find(has_spoken) else { continue };
        let ((rank, socket), mut greeting) = (open.remove(at), [0]);
        let failed = |why: &str| {
            Error::new(ErrorKind::System, format!("rank {rank} of job {} {why}", ranks[0].job))
        };
        match (net::recv(&socket, &mut greeting, RecvFlags::empty()), greeting) {
            (Ok((1, _)), [READY]) => return read_status(&socket).map_err(failed).transpose(),
            (Ok((1, _)), [COVERED]) => return None,
            (Ok((1, _)), _) => return Some(Err(failed("runs another version of byway"))),
            _ => {}
        }
    }
    silent.extend(full.into_iter().filter(|it| is_own(it)).map(|it| (it.rank, Answer::Silent)));
    silent.extend(open.into_iter().map(|(rank, _)| (rank, Answer::Silent)));
    (!silent.is_empty()).then(|| Ok(unanswered(&ranks[0], silent)))
}

/// `None` if the rank has ended meanwhile.
fn read_status(socket: &Descriptor) -> Result<Option<Status>, &'static str> {
    let (mut bytes, mut buffer, began) = (Vec::new(), vec![0; 1 << 16], Instant::now());
    // If it has ended, the read shows that.
    let _ = net::send(socket, &[GO], SendFlags::NOSIGNAL);
    while began.elapsed() < SURVEY && bytes.len() <= LONGEST {
        match net::recv(socket, &mut buffer[..], RecvFlags::empty()) {
            Ok((got @ 1.., _)) => bytes.extend(&buffer[..got]),
            Err(Errno::AGAIN | Errno::INTR) => _ = is_ready(socket, PollFlags::IN, HEDGE),
            _ if bytes.is_empty() => return Ok(None),
            _ => {
                return decode(&bytes)
                    .map(Some)
                    .map_err(|_| "has sent a status that cannot be read");
            }
        }
    }
    Err("has begun to survey the job, and has not finished in 10 s")
}

/// The status of a job none of whose ranks on this host answers.
fn unanswered(name: &Name, silent: Vec<(usize, Answer)>) -> Status {
    let ranks: Ranks = silent.iter().map(|it| it.0).collect();
    let state = match silent.iter().all(|it| matches!(it.1, Answer::Stopped)) {
        true => "stopped, as by a signal or a debugger",
        false => "stopped or starved of CPU",
    };
    let advice =
        if ranks.len() < name.size { " Another of the job's hosts can show the rest." } else { "" };
    let text = format!(
        "no rank on this host answers: {ranks} {} {state}.{advice}",
        ranks.verb("is", "are")
    );
    let mut answers = vec![Answer::Unreachable("no rank here could ask it".into()); name.size];
    silent.into_iter().for_each(|(rank, answer)| answers[rank] = answer);
    let findings = vec![Finding::new(Kind::Absent, ranks, text)];
    Status { name: name.job.clone(), job: Job::new(name.rank, answers), findings }
}
