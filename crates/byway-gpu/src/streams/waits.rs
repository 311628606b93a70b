//! Reads from the marks in the pages what a group's streams are waiting for.

use super::pair::{self, Pair, Pairs, Purpose};
use super::sync_page::{DONE, MARK, READY, SyncPage, flag};

/// A wait of a stream for flags that are down.
#[derive(Clone)]
pub(super) struct Wait {
    /// Its mark's address.
    pub key: u64,
    /// It has begun since the last look.
    pub is_fresh: bool,
    /// Whose the flags are.
    pub members: Vec<usize>,
    /// For a program's own message, whether it is a send.
    pub sends: Option<bool>,
}

/// A stream clears its mark before it lowers a flag. So a flag that is seen down between two sights
/// of the mark has yet to be raised.
pub(super) fn read(page: Option<&SyncPage>, pairs: &Pairs) -> Vec<Wait> {
    let mut waits = Vec::new();
    if let Some(page) = page {
        let mark = page.in_own_slot(MARK);
        let kind = page.flag(mark) as usize;
        let mut members: Vec<_> = match kind {
            0 => Vec::new(),
            READY => page.others().collect(),
            _ => page.other_workers().collect(),
        };
        members.retain(|&from| {
            page.flag(flag(if kind == READY { READY } else { DONE }, from, page.own())) == 0
        });
        if !members.is_empty() && page.flag(mark) as usize == kind {
            waits.push(Wait {
                key: page.address(mark),
                is_fresh: page.is_fresh(mark),
                members,
                sends: None,
            });
        }
    }
    for (pair, (sends, slot)) in
        pairs.iter().flat_map(|pair| Pair::slots().map(move |it| (pair, it)))
    {
        let (page, flag) = (pair.page(), pair.awaited(sends, slot));
        let mark = flag + pair::MARK;
        if page.flag(mark) != 0 && page.flag(flag) == 0 && page.flag(mark) != 0 {
            let (members, sends) =
                (vec![pair.member()], (pair.purpose() == Purpose::Messages).then_some(sends));
            waits.push(Wait {
                key: page.address(mark),
                is_fresh: page.is_fresh(mark),
                members,
                sends,
            });
        }
    }
    waits
}

/// Whether a stream is inside one of the group's waits.
pub(super) fn is_any_marked(page: Option<&SyncPage>, pairs: &Pairs) -> bool {
    let is_marked = |pair: &Pair| {
        Pair::slots()
            .any(|(sends, slot)| pair.page().flag(pair.awaited(sends, slot) + pair::MARK) != 0)
    };
    page.is_some_and(|page| page.flag(page.in_own_slot(MARK)) != 0) || pairs.iter().any(is_marked)
}
