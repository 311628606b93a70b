//! Child processes that report in lines of JSON, and are killed when they fall silent.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::probe::{Event, Probe};
use crate::launch;

/// How long a child that has closed its output is given to show its status.
const DYING: Duration = Duration::from_secs(1);

pub struct Children {
    all: Vec<Watched>,
    /// A child's number and its event, or `None` when its output ends.
    events: Receiver<(usize, Option<Event>)>,
    sender: Sender<(usize, Option<Event>)>,
}

struct Watched {
    /// `None` once its end has been reported.
    process: Option<Child>,
    /// Since when it has been at a step that must end, and how long that may take.
    step: Option<(Instant, Duration)>,
}

impl Default for Children {
    fn default() -> Self {
        let (sender, events) = mpsc::channel();
        Self { all: Vec::new(), events, sender }
    }
}

impl Children {
    /// Starts the next child, which has `limit` for its first step.
    pub fn start(&mut self, probe: &Probe, limit: Duration) -> Result<(), String> {
        let spawn = || {
            let (program, first) = crate::own_program()?;
            let mut command = Command::new(program);
            command.args(first).arg("doctor-probe").arg(serde_json::to_string(probe)?);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
        };
        let mut process = spawn().map_err(|error| format!("could not be started: {error}"))?;
        let (number, sender, output) = (self.all.len(), self.sender.clone(), process.stdout.take());
        thread::spawn(move || {
            let lines = output.into_iter().flat_map(|output| BufReader::new(output).split(b'\n'));
            // A driver may print too.
            let events =
                lines.map_while(Result::ok).filter_map(|it| serde_json::from_slice(&it).ok());
            events.map(Some).chain([None]).all(|event| sender.send((number, event)).is_ok())
        });
        self.all.push(Watched { process: Some(process), step: Some((Instant::now(), limit)) });
        Ok(())
    }

    /// Gives a child `limit` for its next step, or with `None` any time.
    pub fn expect(&mut self, child: usize, limit: Option<Duration>) {
        self.all[child].step = limit.map(|limit| (Instant::now(), limit));
    }

    /// Sends every child a line. One that has died is reported by [`next`](Self::next).
    pub fn tell(&mut self, message: &impl Serialize) {
        let line = serde_json::to_string(message).unwrap_or_default() + "\n";
        for input in self.all.iter_mut().filter_map(|it| it.process.as_mut()?.stdin.as_mut()) {
            let _ = input.write_all(line.as_bytes());
        }
    }

    /// The next event of any child, or how it ended. `None` when all have ended.
    pub fn next(&mut self) -> Option<(usize, Result<Event, String>)> {
        loop {
            let living = self.all.iter().enumerate().filter(|(_, it)| it.process.is_some());
            let left = |it: &Watched| {
                it.step
                    .map_or(Duration::MAX, |(began, limit)| limit.saturating_sub(began.elapsed()))
            };
            let (first, wait) = living.map(|(at, it)| (at, left(it))).min_by_key(|it| it.1)?;
            match self.events.recv_timeout(wait) {
                Ok((child, _)) if self.all[child].process.is_none() => {}
                Ok((child, Some(event))) => return Some((child, Ok(event))),
                Ok((child, None)) => return Some((child, Err(self.all[child].await_end()))),
                Err(_) => {
                    let limit = self.all[first].step.map(|step| step.1).unwrap_or_default();
                    self.all[first].kill();
                    return Some((first, Err(format!("hung for {limit:?}, and was killed"))));
                }
            }
        }
    }

    pub fn living(&self) -> usize {
        self.all.iter().filter(|child| child.process.is_some()).count()
    }

    /// Ends a child that has done its work.
    pub fn dismiss(&mut self, child: usize) {
        self.all[child].kill();
    }
}

impl Watched {
    fn await_end(&mut self) -> String {
        let began = Instant::now();
        let status = loop {
            match self.process.as_mut().map(Child::try_wait) {
                Some(Ok(None)) if began.elapsed() < DYING => {
                    thread::sleep(Duration::from_millis(2))
                }
                ended => break ended.and_then(Result::ok).flatten(),
            }
        };
        self.kill();
        status.map_or("ended".into(), launch::describe)
    }

    /// A process inside a stuck driver call may never die, so only a thread waits for it.
    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            thread::spawn(move || process.wait());
        }
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        self.all.iter_mut().for_each(Watched::kill);
    }
}
