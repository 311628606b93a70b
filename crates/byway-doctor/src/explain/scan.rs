//! One pass over a log, which notes where each wording is first and last.

use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender};

use byway_causes::signs::progress::{AT_WORK, FINISHED, LAST_WORDS};
use byway_causes::signs::{TIMED_OUT, TIMED_OUT_IN_ANOTHER};

use super::marked::MarkedLines;
use super::openings::Opening;
use super::quote::{self, Quote};
use super::raised::ExceptionReader;
use super::sighting::Sighting;
use super::sightings::Sightings;
use super::window::Window;
use super::wording::WORDINGS;
use super::{fold, rank};

/// The letters and digits of a line or two, and of a launcher's farewell.
const LAST_LINES: u64 = 300;

pub(super) struct Scanner<'a> {
    sightings: &'a mut Sightings,
    name: &'a str,
    /// The line on which the window begins.
    line: u64,
    /// The folded bytes of this log before the window's middle.
    passed: u64,
    /// Where among those each wording last began, counted from 1.
    last: Vec<u64>,
    /// Those of the window, in the order of their ends.
    openings: Vec<Opening>,
    exceptions: ExceptionReader,
    marked: MarkedLines,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(sightings: &'a mut Sightings, name: &'a str) -> Self {
        Self {
            sightings,
            name,
            line: 1,
            passed: 0,
            last: vec![0; WORDINGS.all.len()],
            openings: Vec::new(),
            exceptions: ExceptionReader::new(),
            marked: MarkedLines::default(),
        }
    }

    /// Says whether the log held any letter or digit.
    pub(super) fn scan(mut self, windows: Receiver<Window>, used: Sender<Window>) -> bool {
        for window in windows {
            self.search(&window);
            self.line += lines(&window.text[..window.advance]);
            self.sightings.read += window.advance as u64;
            let _ = used.send(window);
        }
        let last_words = self.last[WORDINGS.number(LAST_WORDS)];
        let is_at_the_end = self.passed - last_words < LAST_LINES;
        let success = self.last_work().max(if is_at_the_end { last_words } else { 0 });
        for (sighting, &last) in self.sightings.all.iter_mut().zip(&self.last) {
            if let Some(sighting) = sighting.as_mut().filter(|_| last > success) {
                sighting.is_final = true;
            }
        }
        let (exception, marked) = (self.exceptions.into_likeliest(), self.marked.into_first());
        self.sightings.end_log(exception, marked, success > 0);
        self.passed > 0
    }

    /// Where among the folded bytes the job was last seen at work or at its end, or 0.
    fn last_work(&self) -> u64 {
        let wordings = AT_WORK.iter().chain([&FINISHED]);
        wordings.map(|wording| self.last[WORDINGS.number(wording)]).max().unwrap_or_default()
    }

    fn search(&mut self, window: &Window) {
        let (text, wordings) = (&window.folded[..], &*WORDINGS);
        let Range { start: from, end: to } = window.folded_middle;
        self.openings.clear();
        wordings.openings.find(text, |pattern, place| {
            if (from..to).contains(&place.start)
                && wordings.opened[pattern].0.stands_alone(text, place.start)
            {
                self.openings.push((pattern, place));
            }
        });

        // From the back, so that a wording which fills the window is matched in it only once.
        let mut new = Vec::new();
        for (pattern, opening) in self.openings.iter().rev() {
            for &number in &wordings.opened[*pattern].1 {
                if self.last[number] <= self.passed
                    && wordings.all[number].end(text, opening.end).is_some()
                {
                    self.last[number] = self.passed + (opening.start - from) as u64 + 1;
                    new.extend(self.sightings.all[number].is_none().then_some(number));
                }
            }
        }
        let passed_before = self.passed;
        self.passed += (to - from) as u64;
        let matches = |number: usize| {
            self.openings.iter().filter_map(move |(pattern, opening)| {
                wordings.opened[*pattern].1.contains(&number).then_some(())?;
                Some(opening.start..wordings.all[number].end(text, opening.end)?)
            })
        };
        let mut firsts: Vec<_> = new.into_iter().map(|it| (it, matches(it).next())).collect();
        let [timed_out, contradiction] =
            [TIMED_OUT, TIMED_OUT_IN_ANOTHER].map(|it| wordings.number(it));
        if self.sightings.all[contradiction].is_none() && self.last[timed_out] > passed_before {
            let timeouts = &mut self.sightings.timeouts;
            firsts.push((
                contradiction,
                matches(timed_out).find(|it| timeouts.contradict(&text[it.end..])),
            ));
        }
        let position = Position { name: self.name, line: self.line, read: self.sightings.read };
        let sighting = |words| position.sighting(&window.text, words);
        let unfold = |words: Range<usize>| {
            fold::origin(&window.text, words.start)..fold::origin(&window.text, words.end - 1)
        };
        for (number, words) in firsts {
            self.sightings.all[number] = words.map(unfold).map(sighting);
        }
        for raised in self.exceptions.read(window, &self.openings, sighting) {
            if let Some(it) = &mut self.sightings.all[raised.wording] {
                it.is_raised = true;
                if it.quoted.contains(&(position.read + raised.at as u64)) {
                    it.raised_by = raised.rank;
                }
            }
        }
        self.marked.read(window, passed_before, self.last_work(), sighting);
    }
}

/// Where a window is in the logs.
struct Position<'a> {
    name: &'a str,
    /// The line on which it begins.
    line: u64,
    /// The bytes before it, of all logs.
    read: u64,
}

impl Position<'_> {
    /// `words` are in `window`, which is not folded.
    fn sighting(&self, window: &[u8], words: Range<usize>) -> Sighting {
        let (text, span) = quote::cut(window, words.clone());
        let line = self.line + lines(&window[..words.start]);
        let [place, from, to] = [words.start, span.start, span.end].map(|at| self.read + at as u64);
        Sighting {
            place,
            quote: Quote { file: self.name.into(), line, text },
            quoted: from..to,
            last_number: rank::last_number(&window[words]),
            is_raised: false,
            raised_by: None,
            is_final: false,
        }
    }
}

fn lines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}
