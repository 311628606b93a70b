//! Finds the cause of a failure in the log of a job.
//!
//! A log is read in windows of a fixed size, so neither its length nor that of a line matters. Only
//! its letters and digits are searched, so neither do its line breaks, quotes and spacing.

mod exceptions;
mod explanation;
mod failures;
mod fold;
mod marked;
mod openings;
mod quote;
mod raised;
mod rank;
mod scan;
mod seen;
mod sighting;
mod sightings;
mod source;
mod timeouts;
mod traceback;
mod verdict;
mod window;
mod wording;

use std::io::{self, Read};
use std::sync::mpsc;
use std::{panic, thread};

pub use explanation::{Candidate, Explanation, Failure, Remark};
pub use quote::Quote;

use scan::Scanner;
use sightings::Sightings;

const QUEUED_WINDOWS: usize = 4;

/// Reads the logs of one job.
#[derive(Default)]
pub struct Reader {
    sightings: Sightings,
}

impl Reader {
    /// Reads one log, plain or gzip, and says whether it held any letter or digit. What came before
    /// an error counts.
    pub fn read(&mut self, name: &str, log: impl Read) -> io::Result<bool> {
        let (log, (send, windows)) = (source::decode(log)?, mpsc::sync_channel(QUEUED_WINDOWS));
        let (used, spares) = mpsc::channel();
        let scanner = Scanner::new(&mut self.sightings, name);
        // Reading and folding take about as long as searching.
        thread::scope(|scope| {
            let searching =
                thread::Builder::new().spawn_scoped(scope, || scanner.scan(windows, used))?;
            let read = window::cut(log, move |window| {
                let _ = send.send(window);
                spares.try_recv().unwrap_or_default()
            });
            let has_words = searching.join().unwrap_or_else(|why| panic::resume_unwind(why));
            read.map(|()| has_words)
        })
    }

    /// What the logs say together. `None` if nothing in them looks like the output of a job.
    pub fn explain(&self) -> Option<Explanation> {
        verdict::reach(&self.sightings)
    }
}
