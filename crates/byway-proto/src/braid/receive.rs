//! Putting the links' segments back in order.

use super::link::Standing;
use super::segment::{Head, Kind};
use super::{Braid, Cut, Pipe};
use crate::Malformed;

/// The link that last had bytes is read this many times for each look at the others.
const GLANCES: u8 = 4;
/// And an express link this many, since a look costs far more than a read of it.
const EXPRESS_GLANCES: u8 = 255;

/// What stops a link from being read.
enum Halt {
    Cut(Cut),
    /// The peer has given up the link at this place.
    Reported(usize),
    Malformed(Malformed),
}

impl From<Cut> for Halt {
    fn from(cut: Cut) -> Self {
        Self::Cut(cut)
    }
}

impl From<Malformed> for Halt {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

impl<P: Pipe, L: AsRef<[u8]>> Braid<P, L> {
    /// Fills the start of `into`, which is not empty. Returns 0 if the next byte has not arrived.
    #[inline]
    pub fn read(&mut self, into: &mut [u8]) -> Result<usize, Malformed> {
        let got = loop {
            match self.find(into) {
                Ok(got) => break got,
                Err((_, Halt::Malformed(malformed))) => return Err(malformed),
                Err((at, Halt::Cut(cut))) => self.cut(at, cut),
                Err((_, Halt::Reported(at))) => self.cut(at, Cut::Reported),
            }
        };
        self.received += got as u64;
        if self.owed.is_some_and(|owed| owed <= self.received) {
            self.restless = true;
            self.push();
        }
        Ok(got)
    }

    /// Has the next read look at every link.
    pub fn look_everywhere(&mut self) {
        self.glances = 0;
    }

    /// Whether a read may find bytes although no pipe has any.
    pub fn has_unread(&self) -> bool {
        self.spill.reaches(self.received) || self.links.iter().any(|link| link.has_unread())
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
    fn find(&mut self, into: &mut [u8]) -> Result<usize, (usize, Halt)> {
        if self.spill.reaches(self.received)
            && let got @ 1.. = self.spill.take(self.received, into)
        {
            return Ok(got);
        }
        let (first, count) = (self.latest, self.links.len());
        let everywhere = self.glances == 0;
        for at in (first..count).chain(0..first) {
            let link = &self.links[at];
            let is_likely = link.standing != Standing::Plain || (at == first && !self.is_express);
            if is_likely || everywhere || link.has_unread() || !link.incoming.is_empty() {
                match self.read_link(at, into) {
                    Ok(0) => {}
                    Ok(got) => {
                        self.latest = at;
                        return Ok(got);
                    }
                    Err(halt) => return Err((at, halt)),
                }
            }
        }
        let glances = if self.is_express { EXPRESS_GLANCES } else { GLANCES };
        self.glances = self.glances.checked_sub(1).unwrap_or(glances - 1);
        // With nothing else to do, what is early is put aside. A link is so never held up by a
        // slower one, and a replay can be reached behind later segments.
        for at in 0..count {
            if let got @ 1.. = self.set_aside(at, into).map_err(|halt| (at, halt))? {
                return Ok(got);
            }
        }
        Ok(0)
    }

    /// Reads a link up to its first byte that is not a repeat, and on if that is the next.
    #[inline]
    fn read_link(&mut self, at: usize, into: &mut [u8]) -> Result<usize, Halt> {
        loop {
            let link = &mut self.links[at];
            if link.incoming.is_empty() {
                let Some(head) = link.fetch_head()? else { return Ok(0) };
                self.on_head(at, head)?;
            } else if link.incoming.start < self.received {
                match link.skip(self.received.min(link.incoming.end) - link.incoming.start)? {
                    0 => return Ok(0),
                    skipped => link.incoming.start += skipped as u64,
                }
            } else if link.incoming.start == self.received {
                let len = into.len().min((link.incoming.end - self.received) as usize);
                let got = link.fetch(&mut into[..len])?;
                link.incoming.start += got as u64;
                return Ok(got);
            } else {
                return Ok(0);
            }
        }
    }

    /// Moves a link's early bytes to the spill: one pipe's worth, and all that it had fetched.
    fn set_aside(&mut self, at: usize, into: &mut [u8]) -> Result<usize, Halt> {
        loop {
            let link = &mut self.links[at];
            let start = link.incoming.start;
            if link.incoming.is_empty() || start <= self.received {
                return Ok(0);
            }
            let got = link.fetch(self.spill.room(self.received, &link.incoming))? as u64;
            link.incoming.start += got;
            if got > 0 {
                self.spill.hold(start..start + got)?;
            }
            if !link.has_unread() {
                return Ok(0);
            } else if let got @ 1.. = self.read_link(at, into)? {
                return Ok(got);
            }
        }
    }

    #[inline]
    fn on_head(&mut self, at: usize, head: Head) -> Result<(), Halt> {
        let kind = head.kind()?;
        if self.links[at].standing == Standing::Unheard {
            self.links[at].standing = Standing::Favoured;
            (self.quickest, self.is_express) = (at, true);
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
                self.links[at].incoming = head.offset()..head.end();
                if head.is_urgent() {
                    self.owed = Some(self.owed.map_or(head.end(), |owed| owed.min(head.end())));
                }
            }
            Kind::Lost => {
                let named = |link: &super::Link<P>| u64::from(link.number) == head.offset();
                return self
                    .links
                    .iter()
                    .position(named)
                    .map_or(Ok(()), |at| Err(Halt::Reported(at)));
            }
            Kind::Last => self.last = Some(head.offset()),
        }
        Ok(())
    }
}
