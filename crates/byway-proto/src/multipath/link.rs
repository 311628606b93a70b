//! One link of a multipath stream, with the segment that it is sending and the one that it is receiving.

use std::collections::VecDeque;

use super::health::Health;
use super::log::Log;
use super::reader::{Dropped, Reader, Source};
use super::writer::Writer;
use super::{Cut, Limits, Pipe};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Plain,
    /// An eager link on which nothing has come, so that the peer may not be reading it yet.
    Unheard,
    /// An eager link that takes all the traffic.
    Favoured,
}

pub(super) struct Link<P> {
    pub number: u32,
    pub pipe: P,
    /// A call has failed. The link is cut once all that had arrived is read.
    pub broken: Option<Cut>,
    pub standing: Standing,

    pub writer: Writer,
    /// It is to send something, if only an acknowledgement.
    pub poked: bool,
    /// How many of the lost links it has yet to tell the peer of.
    pub unannounced: usize,
    /// It has been given bytes of the stream since it last had none left to transmit.
    pub loaded: bool,
    /// How many of its segments the peer has found changed.
    pub checksum_errors: u32,

    pub reader: Reader,
    /// What it has yet to ask the peer to send again.
    pub wanted: VecDeque<Dropped>,

    pub health: Health,
    /// Consecutive ticks in which the other host had missed too many answers.
    pub alarmed: u32,
}

impl<P: Pipe> Link<P> {
    pub(super) fn new(number: u32, pipe: P, standing: Standing, limits: &Limits) -> Self {
        Self {
            number,
            pipe,
            broken: None,
            standing,
            writer: Writer::new(limits),
            poked: false,
            unannounced: 0,
            loaded: false,
            checksum_errors: 0,
            reader: Reader::new(limits),
            wanted: VecDeque::new(),
            health: Health::default(),
            alarmed: 0,
        }
    }

    /// Whether it can begin a segment.
    #[inline]
    pub(super) fn is_free(&self) -> bool {
        !self.writer.is_sending() && self.broken.is_none()
    }

    /// Whether it may be given bytes of the stream.
    #[inline]
    pub(super) fn is_in_service(&self) -> bool {
        self.broken.is_none() && self.standing != Standing::Unheard
    }

    /// Whether a read can go on with what has already been fetched.
    #[inline]
    pub(super) fn has_unread(&self) -> bool {
        self.reader.has_unread() || self.pipe.has_unread()
    }

    /// Whether it is a plain link that can take another's traffic.
    pub(super) fn is_sound(&self) -> bool {
        self.standing == Standing::Plain && self.broken.is_none() && !self.health.is_silent()
    }

    /// [`Writer::send`].
    #[inline]
    pub(super) fn send(&mut self, body: &[&[u8]]) -> bool {
        self.writer.send(&mut self.pipe, body).map_err(|cut| self.broken = Some(cut)) == Ok(true)
    }

    /// [`Writer::resume`].
    pub(super) fn resume<L: AsRef<[u8]>>(&mut self, log: &Log<L>) -> bool {
        self.broken.is_none()
            && self.writer.resume(&mut self.pipe, log).map_err(|cut| self.broken = Some(cut))
                == Ok(true)
    }

    /// The reader, and where it gets its bytes. Once that has failed, it goes on failing.
    #[inline]
    pub(super) fn reading(&mut self) -> (&mut Reader, impl Source) {
        let Self { reader, pipe, broken, .. } = self;
        (reader, |into: &mut [u8]| {
            let got = pipe.receive(into).map_err(|cut| *broken.get_or_insert(cut))?;
            broken.filter(|_| got == 0).map_or(Ok(got), Err)
        })
    }
}
