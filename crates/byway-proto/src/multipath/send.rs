//! Taking bytes, and dealing them out to the links.

use std::ops::Range;

use super::link::Link;
use super::segment::{Checksum, Head, Kind};
use super::{Multipath, Pipe};

impl<P: Pipe, L: AsRef<[u8]>> Multipath<P, L> {
    /// Whether a write of `len` bytes would be taken.
    #[inline]
    pub fn has_room(&self, len: usize) -> bool {
        let Self { log, limits, .. } = self;
        log.copied() < limits.copies
            && ((log.end - self.assigned) as usize) < limits.slack
            && (log.end - log.start) as usize + len <= limits.window
    }

    /// Takes a copy of `head`, and of as much of `body` as there is room for. Returns how many
    /// bytes that was.
    #[inline]
    pub fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        let body = &body[..body.len().min(self.limits.copies)];
        let len = head.len() + body.len();
        if !self.has_room(len) {
            return 0;
        }
        let in_line = self.assigned == self.log.end && self.retransmits.is_empty();
        let first =
            (in_line && len <= self.limits.longest_segment()).then(|| self.pick(len)).flatten();
        // The bytes leave before they are copied, so that the copy does not delay them.
        let sent = first.is_some_and(|at| {
            let segment = self.assign(at, self.assigned..self.assigned + len as u64);
            self.links[at].writer.begin(segment, [head, body]);
            self.links[at].send(&[head, body])
        });
        self.log.copy(head);
        self.log.copy(body);
        if !sent {
            self.needs_push = true;
            self.push();
        }
        len
    }

    /// Takes a copy of `head`, and borrows `body` until it is acknowledged or
    /// [called in](Self::call_in). Takes both or neither.
    pub fn lend(&mut self, head: &[u8], body: L, lender: u64) -> bool {
        let room = self.has_room(head.len() + body.as_ref().len());
        if room {
            self.log.copy(head);
            self.log.lend(body, lender);
            self.needs_push = true;
            self.push();
        }
        room
    }

    /// Lets go of all that `lender` has lent, by copying it.
    pub fn call_in(&mut self, lender: u64) {
        self.log.call_in(lender);
    }

    /// Has every link send something. A dead one then shows itself, and the peer acknowledges
    /// what it has.
    pub fn poke(&mut self) {
        self.links.iter_mut().for_each(|link| link.poked = true);
        self.needs_push = true;
    }

    /// Tells the peer, on the links that have room, that this end is closing.
    pub fn finish(&mut self) {
        let head = Head::new(Kind::Last, self.log.end, 0, self.received, false);
        for link in self.links.iter_mut().filter(|link| link.is_free()) {
            link.writer.begin(head, []);
            link.send(&[]);
        }
    }

    /// Whether a [`push`](Self::push) is wanted once a link has room.
    #[inline]
    pub fn is_sending(&self) -> bool {
        self.needs_push
    }

    /// Sends what there is room for. Returns whether any byte went.
    #[inline]
    pub fn push(&mut self) -> bool {
        self.needs_push && self.push_all()
    }

    fn push_all(&mut self) -> bool {
        let mut moved = false;
        for at in 0..self.links.len() {
            moved |= self.links[at].resume(&self.log);
            while self.links[at].is_free() && self.links[at].unannounced > 0 {
                let number = self.lost_links[self.lost_links.len() - self.links[at].unannounced];
                self.links[at].unannounced -= 1;
                let head = Head::new(Kind::Lost, number.into(), 0, self.received, false);
                moved |= self.signal(at, head, Checksum::ZERO);
            }
            while self.links[at].is_free()
                && let Some((range, checksum)) = self.links[at].wanted.pop_front()
            {
                let len = (range.end - range.start) as usize;
                let head = Head::new(Kind::Resend, range.start, len, self.received, false);
                moved |= self.signal(at, head, checksum);
            }
        }
        while self.links.get(self.quickest).is_some_and(Link::is_free)
            && let Some(number) = self.silent_links.pop()
        {
            let head = Head::new(Kind::Silent, number.into(), 0, self.received, false);
            moved |= self.signal(self.quickest, head, Checksum::ZERO);
        }
        while let Some(range) = self.next_stretch()
            && let Some(at) = self.pick((range.end - range.start) as usize)
        {
            let (is_replay, head) = (!self.retransmits.is_empty(), self.assign(at, range.clone()));
            match is_replay {
                true => self.links[at].writer.begin_replay(head, &self.log),
                false => self.links[at].writer.begin(head, self.log.pieces(range)),
            }
            moved |= self.links[at].resume(&self.log);
        }
        let owing = |stream: &Self| stream.owed.is_some_and(|owed| owed <= stream.received);
        for at in (self.quickest..self.links.len()).chain(0..self.quickest) {
            if self.links[at].is_free() && (self.links[at].poked || owing(self)) {
                let urgent = self.links[at].poked && !self.log.is_empty();
                let head = self.data_head(self.assigned..self.assigned, urgent);
                self.links[at].poked = false;
                moved |= self.signal(at, head, Checksum::ZERO);
            }
        }
        let waits = |link: &Link<P>| {
            link.writer.is_sending()
                || link.poked
                || link.unannounced > 0
                || !link.wanted.is_empty()
        };
        self.needs_push =
            self.links.iter().any(waits) || self.next_stretch().is_some() || owing(self);
        moved
    }

    /// Sends a segment without bytes on a free link.
    fn signal(&mut self, at: usize, head: Head, checksum: Checksum) -> bool {
        self.links[at].writer.begin_sealed(head.sealed(checksum));
        self.watch.note_send();
        self.links[at].resume(&self.log)
    }

    /// What the next segment would carry.
    fn next_stretch(&mut self) -> Option<Range<u64>> {
        while self.retransmits.pop_front_if(|range| range.end <= self.log.start).is_some() {}
        let Range { start, end } =
            self.retransmits.front().cloned().unwrap_or(self.assigned..self.log.end);
        let start = start.max(self.log.start);
        let is_long = end - start > self.limits.longest_segment() as u64;
        let end = if is_long { start + self.limits.stripe as u64 } else { end };
        (start < end).then_some(start..end)
    }

    /// The link for a segment of `len` bytes, or `None` if it is best to wait.
    #[inline]
    fn pick(&mut self, len: usize) -> Option<usize> {
        let at = match self.links.len() {
            2.. if len > self.limits.small && !self.is_eager_link => self.pick_soonest(len)?,
            _ => self.quickest,
        };
        self.links.get(at).filter(|link| link.is_in_service())?.is_free().then_some(at)
    }

    /// The link on which the segment would arrive first. A free but slow link is no help: the
    /// receiver would have to wait for it.
    fn pick_soonest(&mut self, len: usize) -> Option<usize> {
        self.links.iter().find(|link| link.is_free())?;
        let mut best = (f64::INFINITY, None);
        for (at, link) in self.links.iter_mut().enumerate().filter(|(_, link)| link.is_in_service())
        {
            let seconds =
                link.health.seconds_behind(link.writer.unsent() + len, &link.pipe.gauge());
            if seconds < best.0 {
                best = (seconds, Some(at));
            }
        }
        best.1
    }

    /// Gives each link that has long been passed over a repeat of the last bytes, which measures it.
    /// Nobody waits for those.
    pub(super) fn try_rested_links(&mut self) {
        let len = self.assigned.min(self.limits.stripe as u64);
        for at in 0..self.links.len() {
            if self.links[at].is_free() && self.links[at].health.take_trial(len as usize) {
                let head = self.data_head(self.assigned - len..self.assigned, false);
                self.links[at].writer.begin_replay(head, &self.log);
                self.needs_push = true;
                self.watch.note_send();
            }
        }
    }

    #[inline]
    fn data_head(&mut self, range: Range<u64>, urgent: bool) -> Head {
        self.told = self.received;
        self.owed = self.owed.filter(|&owed| owed > self.received);
        Head::new(
            Kind::Data,
            range.start,
            (range.end - range.start) as usize,
            self.received,
            urgent,
        )
    }

    /// Gives a free link the next stretch, and returns the head for it.
    #[inline]
    fn assign(&mut self, at: usize, range: Range<u64>) -> Head {
        match self.retransmits.front_mut() {
            Some(retransmit) if retransmit.end > range.end => retransmit.start = range.end,
            Some(_) => drop(self.retransmits.pop_front()),
            None => self.assigned = range.end,
        }
        let number = self.links[at].number;
        match self.flights.back_mut() {
            Some((last, of)) if *of == number && last.end == range.start => last.end = range.end,
            _ => self.flights.push_back((range.clone(), number)),
        }
        // Most acknowledgements ride on the peer's own segments. One is asked for well before
        // either limit would hold this end up.
        let unasked = range.end.saturating_sub(self.asked.max(self.log.start)) as usize;
        let quarter = self.limits.copies / 4;
        let urgent = unasked >= self.limits.window / 8 || unasked.min(self.log.copied()) >= quarter;
        if urgent {
            self.asked = range.end;
        }
        let (link, is_large) =
            (&mut self.links[at], (range.end - range.start) as usize > self.limits.small);
        (link.poked, link.loaded) = (false, true);
        link.health.count_segment(is_large);
        self.watch.count_segment(is_large);
        self.data_head(range, urgent)
    }
}
