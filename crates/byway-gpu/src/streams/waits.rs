//! Reads from the marks in the pages what a group's streams are waiting for.

use super::local::LocalCollectives;
use super::marks::Mark;
use super::pair::{self, Pair, Pairs, Purpose};
use super::sync_page::{DONE, MARK, READY, flag};

/// A wait of a stream for flags that are down.
#[derive(Clone)]
pub(super) struct Wait<'a> {
    /// Its mark's address.
    pub key: u64,
    /// It has begun since the last look.
    pub is_fresh: bool,
    /// Whose the flags are.
    pub members: Vec<usize>,
    /// For a program's own message, whether it is a send.
    pub sends: Option<bool>,
    /// That of a kernel whose flags the host cannot read.
    pub mark: Option<Mark<'a>>,
}

impl<'a> Wait<'a> {
    fn at(mark: Mark<'a>, member: usize, sends: Option<bool>) -> Option<Self> {
        let key = mark.is_set().then(|| mark.address())?;
        Some(Self {
            key,
            is_fresh: mark.is_fresh(),
            members: vec![member],
            sends,
            mark: Some(mark),
        })
    }

    /// For a wait for a member that has ended: whether what it waits for will never come.
    pub(super) fn is_in_vain(&self) -> bool {
        self.mark.is_none_or(Mark::is_missed)
    }
}

fn mesh_marks(local: Option<&LocalCollectives>) -> impl Iterator<Item = (usize, Mark<'_>)> {
    local.and_then(LocalCollectives::mesh).into_iter().flat_map(|mesh| mesh.marks())
}

/// A stream clears its mark before it lowers a flag. So a flag that is seen down between two sights
/// of the mark has yet to be raised.
pub(super) fn read<'a>(local: Option<&'a LocalCollectives>, pairs: &'a Pairs) -> Vec<Wait<'a>> {
    let mut waits =
        Vec::from_iter(mesh_marks(local).filter_map(|(member, mark)| Wait::at(mark, member, None)));
    if let Some(page) = local.and_then(LocalCollectives::sync_page) {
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
                mark: None,
            });
        }
    }
    for (pair, sends) in pairs.iter().flat_map(|pair| [(pair, true), (pair, false)]) {
        waits.extend(Wait::at(pair.mark(sends), pair.member(), Some(sends)));
    }
    for (pair, sends, slot) in pairs.slots() {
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
                mark: None,
            });
        }
    }
    waits
}

/// Whether a stream is inside one of the group's waits.
pub(super) fn is_any_marked(local: Option<&LocalCollectives>, pairs: &Pairs) -> bool {
    let is_marked = |pair: &Pair| {
        Pair::slots()
            .any(|(sends, slot)| pair.page().flag(pair.awaited(sends, slot) + pair::MARK) != 0)
            || [true, false].into_iter().any(|sends| pair.mark(sends).is_set())
    };
    let page = local.and_then(LocalCollectives::sync_page);
    page.is_some_and(|page| page.flag(page.in_own_slot(MARK)) != 0)
        || mesh_marks(local).any(|it| it.1.is_set())
        || pairs.iter().any(is_marked)
}
