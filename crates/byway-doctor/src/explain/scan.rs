//! One pass over a log, which notes where each wording is first and last.

use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender};

use byway_causes::signs::{SUCCESS, TIMED_OUT, TIMED_OUT_IN_ANOTHER};

use super::fold;
use super::quote::{self, Quote};
use super::timeouts::Timeouts;
use super::window::Window;
use super::wording::Wordings;

/// More letters and digits than a dying job's last words have.
const LAST_WORDS: u64 = 3000;

/// What the logs have shown of each wording, by its number.
pub(super) struct Sightings {
    pub all: Vec<Option<Sighting>>,
    /// The bytes read so far, of all logs.
    read: u64,
    timeouts: Timeouts,
}

#[derive(Clone)]
pub(super) struct Sighting {
    /// Where it first begins, in the bytes of all logs.
    pub place: u64,
    pub quote: Quote,
    /// Where the quote is.
    pub quoted: Range<u64>,
    /// In some log, nothing after it shows the job at work.
    pub is_final: bool,
    /// In some log, little of any kind comes after it.
    pub is_near_end: bool,
}

impl Sightings {
    pub(super) fn new(wordings: &Wordings) -> Self {
        Self { all: vec![None; wordings.all.len()], read: 0, timeouts: Timeouts::default() }
    }
}

pub(super) struct Scanner<'a> {
    wordings: &'a Wordings,
    sightings: &'a mut Sightings,
    name: &'a str,
    /// The line on which the window begins.
    line: u64,
    /// The folded bytes of this log before the window's middle.
    passed: u64,
    /// Where among those each wording last began, counted from 1.
    last: Vec<u64>,
    /// The pattern of each opening in the window, and where it is.
    openings: Vec<(usize, Range<usize>)>,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(wordings: &'a Wordings, sightings: &'a mut Sightings, name: &'a str) -> Self {
        Self {
            wordings,
            sightings,
            name,
            line: 1,
            passed: 0,
            last: vec![0; wordings.all.len()],
            openings: Vec::new(),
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
        let success = self.last[self.wordings.number(SUCCESS)];
        for (sighting, &last) in self.sightings.all.iter_mut().zip(&self.last) {
            if let Some(sighting) = sighting.as_mut().filter(|_| last > success) {
                sighting.is_final = true;
                sighting.is_near_end |= self.passed - last < LAST_WORDS;
            }
        }
        self.passed > 0
    }

    fn search(&mut self, window: &Window) {
        let (text, wordings) = (&window.folded[..], self.wordings);
        let Range { start: from, end: to } = window.middle;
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
        for (number, words) in firsts {
            self.sightings.all[number] = words.map(|words| self.sighting(&window.text, words));
        }
    }

    /// `words` are in the folded window.
    fn sighting(&self, window: &[u8], words: Range<usize>) -> Sighting {
        let [start, end] = [words.start, words.end - 1].map(|at| fold::origin(window, at));
        let (text, span) = quote::cut(window, start..end);
        let quote =
            Quote { file: self.name.into(), line: self.line + lines(&window[..start]), text };
        let [place, from, to] =
            [start, span.start, span.end].map(|at| self.sightings.read + at as u64);
        Sighting { place, quote, quoted: from..to, is_final: false, is_near_end: false }
    }
}

fn lines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}
