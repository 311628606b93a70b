//! Putting the links' segments back in order.

use super::link::Standing;
use super::reader::Halt;
use super::segment::{Head, Kind};
use super::{Cut, Multipath, Pipe};
use crate::Malformed;

/// The link that last had bytes is read this many times for each look at the others.
const QUICK_READS: u8 = 4;
/// And an eager link this many, since a look costs far more than a read of it.
const EAGER_LINK_QUICK_READS: u8 = 255;

/// What ends a search for bytes.
enum Stop {
    /// The link at this place is to be cut.
    Cut(usize, Cut),
    Malformed(Malformed),
}

impl From<Malformed> for Stop {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

impl<P: Pipe, L: AsRef<[u8]>> Multipath<P, L> {
    /// Fills the start of `into`, which is not empty, and may overwrite the rest. Returns 0 if the
    /// next byte has not arrived.
    #[inline]
    pub fn read(&mut self, into: &mut [u8]) -> Result<usize, Malformed> {
        let got = loop {
            match self.find(into) {
                Ok(got) => break got,
                Err(Stop::Malformed(malformed)) => return Err(malformed),
                Err(Stop::Cut(at, cut)) => self.cut(at, cut),
            }
        };
        self.received += got as u64;
        if self.owed.is_some_and(|owed| owed <= self.received) {
            self.needs_push = true;
            self.push();
        }
        Ok(got)
    }

    /// Has the next read look at every link.
    pub fn look_everywhere(&mut self) {
        self.quick_reads = 0;
    }

    /// Whether a read may find bytes although no pipe has any.
    pub fn has_unread(&self) -> bool {
        self.reorder.reaches(self.received) || self.links.iter().any(|link| link.has_unread())
    }

    /// The peer may write more, but is gone once its links are.
    pub fn expect_end(&mut self) {
        self.last.get_or_insert(u64::MAX);
    }

    /// Whether the peer has closed, and nothing more will come.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.last.is_some_and(|last| {
            let is_cut_off = self.links.iter().all(|link| link.standing != Standing::Plain);
            last <= self.received || (is_cut_off && !self.has_unread())
        })
    }

    #[inline]
    fn find(&mut self, into: &mut [u8]) -> Result<usize, Stop> {
        if self.reorder.reaches(self.received)
            && let got @ 1.. = self.reorder.take(self.received, into)
        {
            return Ok(got);
        }
        let (first, count) = (self.latest, self.links.len());
        let everywhere = self.quick_reads == 0;
        for at in (first..count).chain(0..first) {
            let link = &self.links[at];
            let is_likely =
                link.standing != Standing::Plain || (at == first && !self.is_eager_link);
            let is_begun = link.has_unread() || !link.reader.incoming().is_empty();
            if (is_likely || everywhere || is_begun)
                && let got @ 1.. = self.read_link(at, into)?
            {
                self.latest = at;
                return Ok(got);
            }
        }
        let quick_reads = if self.is_eager_link { EAGER_LINK_QUICK_READS } else { QUICK_READS };
        self.quick_reads = self.quick_reads.checked_sub(1).unwrap_or(quick_reads - 1);
        // With nothing else to do, what is early is put aside. A link is so never held up by a
        // slower one, and a replay can be reached behind later segments.
        for at in 0..count {
            if let got @ 1.. = self.set_aside(at, into)? {
                return Ok(got);
            }
        }
        Ok(0)
    }

    /// Reads a link up to its first byte that is not a repeat, and on if that is the next.
    #[inline]
    fn read_link(&mut self, at: usize, into: &mut [u8]) -> Result<usize, Stop> {
        loop {
            let (reader, mut source) = self.links[at].reading();
            let (incoming, cut) = (reader.incoming(), |cut| Stop::Cut(at, cut));
            if incoming.is_empty() {
                let head = reader.next_head(&mut source);
                drop(source);
                match head {
                    Ok(Some(head)) => self.on_head(at, head)?,
                    Ok(None) => return Ok(0),
                    Err(Halt::Cut(how)) => return Err(cut(how)),
                    Err(Halt::Malformed(malformed)) => return Err(malformed.into()),
                    Err(Halt::BadHead) => {
                        self.on_bad_head(at);
                        return Err(cut(Cut::Corrupted));
                    }
                }
                continue;
            }
            let (got, skipped) = match self.received.checked_sub(incoming.start) {
                Some(0) => (reader.read(into, &mut source).map_err(cut)?, 0),
                Some(repeats) => {
                    (0, reader.take(repeats as usize, &mut source).map_err(cut)?.len())
                }
                None => return Ok(0),
            };
            drop(source);
            let has_dropped = self.ask_for_dropped(at)?;
            if got > 0 || (skipped == 0 && !has_dropped) {
                return Ok(got);
            }
        }
    }

    /// Moves a link's early bytes to the reorder buffer: one pipe's worth, and all that it had fetched.
    fn set_aside(&mut self, at: usize, into: &mut [u8]) -> Result<usize, Stop> {
        loop {
            let (reader, mut source) = self.links[at].reading();
            let (incoming, cut) = (reader.incoming(), |cut| Stop::Cut(at, cut));
            if incoming.is_empty() || incoming.start <= self.received {
                return Ok(0);
            }
            // Unchecked bytes must not land on those that are held.
            match self.reorder.room(self.received, &incoming) {
                Ok(room) => {
                    let got = reader.read(room, &mut source).map_err(cut)? as u64;
                    self.reorder.hold(incoming.start..incoming.start + got)?;
                }
                Err(repeats) => drop(reader.take(repeats, &mut source).map_err(cut)?),
            }
            drop(source);
            self.ask_for_dropped(at)?;
            if !self.links[at].reader.has_unread() {
                return Ok(0);
            } else if let got @ 1.. = self.read_link(at, into)? {
                return Ok(got);
            }
        }
    }

    #[inline]
    fn on_head(&mut self, at: usize, head: Head) -> Result<(), Stop> {
        let kind = head.kind()?;
        if self.links[at].standing == Standing::Unheard {
            self.links[at].standing = Standing::Favoured;
            (self.quickest, self.is_eager_link) = (at, true);
        }
        if head.received() > self.assigned {
            return Err(Malformed("it acknowledged bytes that were never sent").into());
        } else if head.received() > self.log.start {
            self.log.release(head.received());
            while self.flights.pop_front_if(|(range, _)| range.end <= self.log.start).is_some() {}
        }
        match kind {
            Kind::Data if head.end() > self.received + self.limits.window as u64 => {
                return Err(Malformed("a segment lies outside the window").into());
            }
            Kind::Data => {
                if head.is_urgent() {
                    self.owed = Some(self.owed.map_or(head.end(), |owed| owed.min(head.end())));
                }
            }
            Kind::Lost | Kind::Silent => {
                let named = |link: &super::Link<P>| u64::from(link.number) == head.offset();
                match self.links.iter().position(named) {
                    Some(at) if kind == Kind::Lost => return Err(Stop::Cut(at, Cut::Reported)),
                    Some(at) => self.on_reported_silent(at),
                    None => {}
                }
            }
            Kind::Last => self.last = Some(head.offset()),
            Kind::Resend => {
                return self.resend(at, &head)?.map_or(Ok(()), |cut| Err(Stop::Cut(at, cut)));
            }
        }
        Ok(())
    }
}
