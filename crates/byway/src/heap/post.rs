//! The agents' messages: sent without waiting, and received from each rank in order.

use std::collections::{BTreeMap, VecDeque};

use super::agent::WINDOW;
use super::wire::LONGEST;
use crate::error::{Error, Result};
use crate::front::{self, Claim};
use crate::group::Group;
use crate::paths::Activity;
use crate::request::Request;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tag {
    Batch,
    Reply,
    /// The sender is exiting in good order, without closing its heap.
    Leaving,
}

type Arriving<'g> = (Tag, Request<'g, Vec<Vec<u8>>>);

pub(super) struct Post<'g> {
    group: &'g Group,
    /// `None` once no message can come.
    claim: Option<Claim<'g>>,
    /// By rank, so that a slow one holds up no other.
    arriving: BTreeMap<usize, VecDeque<Arriving<'g>>>,
    leaving: Vec<(Tag, Request<'g, Vec<u8>>)>,
}

fn is_over<B>(group: &Group, request: &mut Request<B>) -> bool {
    request.pending().is_none_or(|pending| front::has_ended(group, pending, false))
}

impl<'g> Post<'g> {
    pub(super) fn new(group: &'g Group) -> Self {
        let claim = Claim::start(group, None, None).ok();
        Self { group, claim, arriving: BTreeMap::new(), leaving: Vec::new() }
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.arriving.is_empty() || !self.leaving.is_empty()
    }

    /// Drives the engine once, and says whether anything moved.
    pub(super) fn step(&self) -> bool {
        let shared = self.group.shared();
        shared.step(&mut shared.lock()) == Activity::Moved
    }

    pub(super) fn send(&mut self, rank: usize, tag: Tag, bytes: Vec<u8>) {
        self.leaving.push((tag, self.group.isend(bytes, rank, tag as u64)));
    }

    /// What has arrived whole since the last call. It fails if a batch could not be sent.
    pub(super) fn collect(&mut self) -> Result<Vec<(usize, Tag, Vec<u8>)>> {
        let group = self.group;
        for (tag, mut sent) in self.leaving.extract_if(.., |(_, it)| is_over(group, it)) {
            // A rank that has gone needs no reply.
            sent.wait().map(drop).or_else(|it| if tag == Tag::Reply { Ok(()) } else { Err(it) })?;
        }
        while let Some(claim) =
            self.claim.take_if(|it| front::has_ended(group, it.pending(), false))
            && let Ok(claimed) = claim.finish()
        {
            let envelope = claimed.envelope();
            let (rank, len) = (envelope.source, envelope.len());
            let tag = [Tag::Batch, Tag::Reply, Tag::Leaving].get(envelope.tag as usize);
            let queue = self.arriving.entry(rank).or_default();
            let Some(&tag) = tag.filter(|_| len <= LONGEST && queue.len() <= 2 * WINDOW) else {
                return Err(Error::peer_gone(rank, "it broke the symmetric heap's protocol"));
            };
            queue.push_back((tag, claimed.irecv_parts(vec![vec![0; len]])));
            self.claim = Claim::start(group, None, None).ok();
        }
        let mut whole = Vec::new();
        for (&rank, queue) in &mut self.arriving {
            while let Some((tag, mut request)) = queue.pop_front_if(|(_, it)| is_over(group, it)) {
                request.wait()?;
                whole.push((rank, tag, request.into_buffer().remove(0)));
            }
        }
        self.arriving.retain(|_, queue| !queue.is_empty());
        Ok(whole)
    }
}
