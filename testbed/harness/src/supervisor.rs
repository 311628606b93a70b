//! Waits for a job's processes and judges how they ended.

use std::fmt::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ExitStatus};
use std::time::Duration;

use crate::rank::{self, BEGAN, PID, RETURNED};
use crate::{End, Outcome};

/// How long the other ranks get, after one failed, to say what they saw.
const GRACE: Duration = Duration::from_millis(500);

/// Owns the ranks' processes, and kills those that are left when dropped.
pub(crate) struct Supervisor<'a> {
    dir: &'a Path,
    ranks: Vec<(Child, End)>,
}

impl<'a> Supervisor<'a> {
    pub(crate) fn new(dir: &'a Path) -> Self {
        let ranks = Vec::new();
        Self { dir, ranks }
    }

    pub(crate) fn watch(&mut self, child: Child, expected: End) {
        let (index, pid) = (self.ranks.len(), child.id());
        self.ranks.push((child, expected));
        rank::write_note(self.dir, index, PID, &pid.to_string());
    }

    #[track_caller]
    pub(crate) fn finish(mut self, deadline: Duration) -> Outcome {
        let all_ended = |verdicts: &[Verdict]| !verdicts.contains(&Verdict::Running);
        let decided = crate::poll(deadline, || {
            let verdicts = self.verdicts();
            let failed = verdicts.iter().any(|v| matches!(v, Verdict::Wrong(_)));
            (failed || all_ended(&verdicts)).then_some(())
        });
        crate::poll(GRACE, || all_ended(&self.verdicts()).then_some(()));
        let verdicts = self.verdicts();
        let outcome = Outcome::load(self.dir, verdicts.len());
        if verdicts.iter().all(|verdict| *verdict == Verdict::Right) {
            return outcome;
        }
        let mut report = match decided {
            Some(()) => "the job failed\n".to_owned(),
            None => format!("the job passed its deadline of {deadline:?}\n"),
        };
        for (index, verdict) in verdicts.iter().enumerate() {
            let state = match verdict {
                Verdict::Running => "was still running",
                Verdict::Right => "ended as expected",
                Verdict::Wrong(how) => how,
            };
            let stderr = outcome.stderr(index);
            write!(report, "---- rank {index} {state}\n{stderr}").expect("writing to a string");
        }
        panic!("{report}");
    }

    fn verdicts(&mut self) -> Vec<Verdict> {
        let ranks = self.ranks.iter_mut().enumerate();
        let verdict = |(index, (child, expected)): (usize, &mut (Child, End))| {
            let status = child.try_wait().expect("waiting for a rank");
            status.map_or(Verdict::Running, |s| judge(self.dir, index, s, *expected))
        };
        ranks.map(verdict).collect()
    }
}

impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        // Both calls fail only for a process that has ended already.
        for (child, _) in &mut self.ranks {
            child.kill().ok();
        }
        for (child, _) in &mut self.ranks {
            child.wait().ok();
        }
    }
}

#[derive(PartialEq)]
enum Verdict {
    Running,
    Right,
    Wrong(String),
}

fn judge(dir: &Path, index: usize, status: ExitStatus, expected: End) -> Verdict {
    if rank::read_note(dir, index, BEGAN).is_none() {
        return Verdict::Wrong(format!("never reached its body ({status})"));
    }
    let end = match status.code() {
        Some(0) if rank::read_note(dir, index, RETURNED).is_some() => Some(End::Returns),
        Some(code) => Some(End::Exits(code)),
        None => (status.signal() == Some(libc::SIGKILL)).then_some(End::Killed),
    };
    if end == Some(expected) {
        return Verdict::Right;
    }
    Verdict::Wrong(format!("ended with {status}; expected: {expected:?}"))
}
