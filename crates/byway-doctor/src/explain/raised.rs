//! Reads the exceptions of a window: whose each is, and what happens between them.

use std::ops::Range;

use byway_causes::signs::progress::{AT_WORK, FINISHED};
use byway_causes::signs::python::{
    CHAINED, HEADER, IGNORED, LAUNCHERS, OF_A_LIBRARY, PROGRAMS_OWN,
};
use byway_causes::signs::{self, Meaning};

use super::exceptions::{Exception, Exceptions, Origin, Traits};
use super::openings::Opening;
use super::sighting::Sighting;
use super::traceback::{self, ExceptionLine};
use super::window::Window;
use super::wording::WORDINGS;
use super::{fold, rank};

/// A library's exception has this many bytes at least, so a shorter line may have been wrapped.
const SHORTEST_LINE: usize = 60;

/// What a wording says of the exceptions around it.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    None,
    Work,
    Finish,
    Chain,
    Ignoring,
    Header,
    LibrarysWords,
    /// A sign that says only that something has failed.
    Consequence,
    Diagnosis,
}

/// A wording in the message of an exception.
pub(super) struct Raised {
    /// Its number.
    pub wording: usize,
    /// Where the exception's name is in the window's text.
    pub at: usize,
    pub rank: Option<u32>,
}

pub(super) struct ExceptionReader {
    /// By the number of the wording.
    roles: Vec<Role>,
    exceptions: Exceptions,
}

impl ExceptionReader {
    pub(super) fn new() -> Self {
        let of_signs = signs::all().filter_map(|(_, sign)| match sign.meaning {
            Meaning::Harmless(_) => None,
            Meaning::Follows([]) => Some((sign.wording, Role::Consequence)),
            _ => Some((sign.wording, Role::Diagnosis)),
        });
        let others = [
            (FINISHED, Role::Finish),
            (CHAINED, Role::Chain),
            (IGNORED, Role::Ignoring),
            (HEADER, Role::Header),
            (OF_A_LIBRARY, Role::LibrarysWords),
        ];
        let mut roles = vec![Role::None; WORDINGS.all.len()];
        let work = AT_WORK.iter().map(|&wording| (wording, Role::Work));
        for (wording, role) in of_signs.chain(work).chain(others) {
            roles[WORDINGS.number(wording)] = role;
        }
        Self { roles, exceptions: Exceptions::default() }
    }

    /// `sighting` is given places in the window's text.
    pub(super) fn read(
        &mut self,
        window: &Window,
        mut openings: &[Opening],
        sighting: impl Fn(Range<usize>) -> Sighting,
    ) -> Vec<Raised> {
        let lines = traceback::exceptions(&window.text, window.middle.clone());
        let (mut raised, mut passed, mut start) = (Vec::new(), 0, 0);
        for (index, line) in lines.iter().enumerate() {
            start += fold::length(&window.text, passed..line.name.start);
            passed = line.name.start;
            let before;
            (before, openings) =
                openings.split_at(openings.partition_point(|it| it.1.end <= start));
            self.follow(window, before);

            let next = lines.get(index + 1).map_or(window.text.len(), |next| next.name.start);
            let name = &window.text[line.name.clone()];
            let is_plain = PROGRAMS_OWN.iter().any(|own| own.as_bytes() == name);
            let end = if is_plain { line.end } else { line.end.max(passed + SHORTEST_LINE) };
            let len = fold::length(&window.text, passed..end.min(next));
            let message = self.wordings_in(window, openings, start..start + len);
            let origin = match self.origin(&message, is_plain) {
                Origin::Program if is_a_launchers(&window.text, line) => Origin::Library,
                origin => origin,
            };
            let traits = traits(&window.text, line, origin);
            self.exceptions.note(traits, || sighting(line.name.start..line.name.end));
            let (at, rank) = (line.name.start, traits.rank);
            raised.extend(message.into_iter().map(|wording| Raised { wording, at, rank }));
        }
        self.follow(window, openings);
        raised
    }

    pub(super) fn into_likeliest(self) -> Option<Exception> {
        self.exceptions.into_likeliest()
    }

    /// The wordings with a `wanted` role that go on from `opening`.
    fn matches(
        &self,
        window: &Window,
        (pattern, place): &Opening,
        wanted: impl Fn(Role) -> bool,
    ) -> impl Iterator<Item = usize> {
        WORDINGS.opened[*pattern].1.iter().copied().filter(move |&number| {
            wanted(self.roles[number])
                && WORDINGS.all[number].end(&window.folded, place.end).is_some()
        })
    }

    fn follow(&mut self, window: &Window, openings: &[Opening]) {
        let is_event =
            |role| matches!(role, Role::Work | Role::Finish | Role::Chain | Role::Ignoring);
        for opening in openings {
            let event = self.matches(window, opening, is_event).next();
            match event.map(|number| self.roles[number]) {
                Some(Role::Work) => self.exceptions.note_work(),
                Some(Role::Finish) => self.exceptions.note_finish(),
                Some(Role::Chain) => self.exceptions.note_chain(),
                Some(_) => self.exceptions.note_ignoring(),
                None => {}
            }
        }
    }

    /// The wordings that begin in `message`, up to another traceback.
    fn wordings_in(
        &self,
        window: &Window,
        openings: &[Opening],
        message: Range<usize>,
    ) -> Vec<usize> {
        let within = openings.iter().take_while(|opening| opening.1.start < message.end);
        let found = within.flat_map(|opening| self.matches(window, opening, |it| it != Role::None));
        found.take_while(|&number| self.roles[number] != Role::Header).collect()
    }

    fn origin(&self, message: &[usize], is_plain: bool) -> Origin {
        let has = |role| message.iter().any(|&number| self.roles[number] == role);
        if has(Role::Diagnosis) || (has(Role::Consequence) && !is_plain) {
            Origin::Known
        } else if has(Role::LibrarysWords) && !is_plain {
            Origin::Library
        } else {
            Origin::Program
        }
    }
}

fn is_a_launchers(text: &[u8], line: &ExceptionLine) -> bool {
    let file = traceback::innermost_file(text, line).map(String::from_utf8_lossy);
    file.is_some_and(|file| LAUNCHERS.iter().any(|part| file.contains(part)))
}

fn traits(text: &[u8], line: &ExceptionLine, origin: Origin) -> Traits {
    let prefix = &text[line.prefix.clone()];
    Traits {
        origin,
        rank: rank::of_label(prefix)
            .or_else(|| rank::of_label(traceback::header_before(text, line)?)),
        is_uncaught: rank::marks_uncaught(prefix),
        has_frames: line.has_frames,
    }
}
