//! Finds out why a stream stays parked: a peer has died or dropped the group, or the timeout has passed.

use std::sync::PoisonError;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::board::{self, Board, READY, seat};
use super::pair::{self, Pair, Purpose};
use super::relay::Relay;
use super::{CENSUS, Core};
use crate::clock::Instant;
use crate::error::{Error, ErrorKind};

/// After this long a parked stream's peers are asked about themselves, and again this often.
const SLOW: Duration = Duration::from_millis(500);

/// A wait of a stream for flags that are down.
pub(super) struct Wait {
    /// Its mark's address.
    key: u64,
    /// It has begun since the last look.
    is_fresh: bool,
    /// Whose the flags are.
    members: Vec<usize>,
    /// For a program's own message, whether it is a send.
    sends: Option<bool>,
}

impl Core {
    /// A stream clears its mark before it lowers a flag. So a flag that is seen down between two sights
    /// of the mark has yet to be raised.
    fn waits(&self) -> Vec<Wait> {
        let mut waits = Vec::new();
        if let Some(board) = self.board() {
            let (page, own) = (&board.circle.page, board.circle.own);
            let mark = seat(own) + board::MARK;
            let kind = page.flag(mark) as usize;
            let mut members: Vec<_> = match kind {
                0 => Vec::new(),
                READY => board.others().collect(),
                _ => board.other_workers().collect(),
            };
            let offset = if kind == READY { READY } else { board::DONE };
            members.retain(|&from| page.flag(Board::flag(offset, from, own)) == 0);
            if !members.is_empty() && page.flag(mark) as usize == kind {
                waits.push(Wait {
                    key: page.address(mark),
                    is_fresh: page.is_fresh(mark),
                    members,
                    sends: None,
                });
            }
        }
        for pair in self.open_pairs().iter() {
            for (sends, slot) in Pair::slots() {
                let (page, flag) = (&pair.circle.page, pair.awaited(sends, slot));
                let mark = flag + pair::MARK;
                if page.flag(mark) != 0 && page.flag(flag) == 0 && page.flag(mark) != 0 {
                    waits.push(Wait {
                        key: page.address(mark),
                        is_fresh: page.is_fresh(mark),
                        members: vec![pair.member],
                        sends: (pair.purpose == Purpose::Messages).then_some(sends),
                    });
                }
            }
        }
        waits
    }

    /// Whether a stream is inside one of the group's waits.
    pub(super) fn is_marked(&self) -> bool {
        let marked = |pair: &Pair| {
            Pair::slots().any(|(sends, slot)| {
                pair.circle.page.flag(pair.awaited(sends, slot) + pair::MARK) != 0
            })
        };
        self.board().is_some_and(|it| it.circle.page.flag(seat(it.circle.own) + board::MARK) != 0)
            || self.open_pairs().iter().any(|pair| marked(pair))
    }
}

#[derive(Default)]
pub(super) struct Watch {
    /// When each wait was first seen.
    since: FxHashMap<u64, Instant>,
    asked: Option<Instant>,
    /// When the members were asked whether they have arrived, and the timeout that had passed.
    census: Option<(Instant, Duration)>,
}

impl Watch {
    pub(super) fn look(&mut self, core: &Core, relays: &mut [Relay]) {
        let overdue = *core.overdue.lock().unwrap_or_else(PoisonError::into_inner);
        let overdue =
            overdue.filter(|&(number, _)| !core.has_ended(number)).map(|(_, after)| after);
        if core.diagnose().is_some() {
            return;
        } else if !core.is_marked() && overdue.is_none() {
            if !self.since.is_empty() {
                core.shared.peek().set_parked(core.id, false);
            }
            return *self = Self::default();
        }
        // Only a wait that outlasts a turn of the relays can be blamed on a peer's end.
        let (mut engine, now) = (core.shared.lock(), Instant::now());
        let mut waits = core.waits();
        for relay in relays.iter_mut() {
            relay.turn(core, &mut engine);
        }
        let later = core.waits();
        waits.retain(|wait| {
            later
                .iter()
                .any(|it| (it.key, false, &it.members) == (wait.key, it.is_fresh, &wait.members))
        });
        let since = |wait: &Wait| self.since.get(&wait.key).filter(|_| !wait.is_fresh).copied();
        self.since = waits.iter().map(|wait| (wait.key, since(wait).unwrap_or(now))).collect();
        engine.set_parked(core.id, waits.iter().any(|wait| wait.sends.is_none()));

        let awaited = || waits.iter().flat_map(|wait| wait.members.iter().copied());
        let broken = |member| {
            relays.iter().filter(|it| it.pair.member == member).find_map(|it| it.broken.clone())
        };
        if let Some(error) =
            awaited().find_map(|member| engine.end_of(core.id, member).or_else(|| broken(member)))
        {
            return engine.fail_group(core.id, error);
        }
        let longest = waits
            .iter()
            .map(|wait| (now - self.since[&wait.key], wait))
            .max_by_key(|(waited, _)| *waited);
        if longest.is_some_and(|(waited, _)| waited > SLOW)
            && self.asked.is_none_or(|asked| now - asked > SLOW)
        {
            self.asked = Some(now);
            awaited().for_each(|member| engine.ask_if_parked(core.id, member));
        }
        let (own, timeout) = (core.roll.members[core.roll.own].rank, core.timeout);
        let late = longest.filter(|(waited, _)| *waited > timeout);
        self.census = self.census.filter(|_| late.is_some() || overdue.is_some());
        match (late, self.census) {
            (Some((_, Wait { sends: Some(sends), members, .. })), _) => {
                let (rank, what) = (
                    core.roll.members[members[0]].rank,
                    if *sends { "send to" } else { "receive from" },
                );
                let text = format!(
                    "a stream's {what} rank {rank} timed out on rank {own} after {timeout:?}"
                );
                engine.fail_group(core.id, Error::new(ErrorKind::Timeout, text).about(rank));
            }
            (_, Some((opened, after))) => {
                let answers = engine.who_is_parked(core.id);
                if answers.iter().all(Option::is_some) || now - opened > CENSUS {
                    let what =
                        format!("a collective on a stream timed out on rank {own} after {after:?}");
                    engine.fail_for_absentees(core.id, &answers, &what);
                }
            }
            (late, None) if late.is_some() || overdue.is_some() => {
                self.census = Some((now, overdue.unwrap_or(timeout)));
                (0..core.roll.members.len())
                    .for_each(|member| engine.ask_if_parked(core.id, member));
            }
            _ => {}
        }
    }
}
