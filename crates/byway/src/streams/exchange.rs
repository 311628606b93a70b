//! Enqueues messages between pairs: those of a collective, and a program's own.

use std::collections::BTreeMap;

use byway_proto::stream::{Chunk, Message, SLOTS};
use byway_sys::cuda::{self, MemoryOp, Stream};

use super::pair::{MARK, Pair, Purpose};
use super::track::{self, VERDICT, evidence};
use super::{Core, Traffic};
use crate::error::{Error, ErrorKind, Result};
use crate::kernels::{Batch, Enqueuer, MESSAGES, fresh_mark};

/// The most chunks in one step.
const CHUNKS: usize = 16;
/// The most tracks whose ends one step leaves.
const ENDINGS: usize = 32;

/// A program's send or receive: its buffer's address, and its tag.
pub(crate) type Post = Message<(u64, u64)>;

/// The messages of one operation.
pub(super) struct Exchange<'a> {
    core: &'a Core,
    purpose: Purpose,
    track: usize,
    /// For each member whose chunks are relayed, how many slots have been sent from.
    relayed: BTreeMap<usize, usize>,
    pub traffic: &'a mut Traffic,
}

impl<'a> Exchange<'a> {
    /// The pairs must have been set up.
    pub(super) fn new(
        core: &'a Core,
        purpose: Purpose,
        track: usize,
        traffic: &'a mut Traffic,
    ) -> Self {
        Self { core, purpose, track, relayed: BTreeMap::new(), traffic }
    }

    fn pair(&self, member: usize) -> &'a Pair {
        self.core.pair(member, self.purpose).expect("it has been set up")
    }

    fn note<T>(&mut self, message: &Message<T>) {
        let pair = self.pair(message.peer);
        self.traffic.add(message.peer, pair.circle.medium.path(), message.sends, message.len);
        if message.sends && pair.is_relayed() {
            let slots = self.relayed.entry(message.peer).or_default();
            *slots = pair.ring.chunks(message.len).clamp(*slots, SLOTS);
        }
    }

    /// In a fixed order, as steps. `describe` gives a message's address, and what its stamp says of it.
    pub(super) fn interleave<T>(
        &mut self,
        out: &mut Enqueuer,
        messages: &[Message<T>],
        describe: impl Fn(&T) -> (u64, [u64; 2]),
    ) -> cuda::Result<()> {
        messages.iter().for_each(|message| self.note(message));
        let mut enqueue = |chunks: &[Chunk<T>]| {
            let mut step = self.core.step(self.track);
            for chunk in chunks {
                let (address, what) = describe(&chunk.message.place);
                self.pair(chunk.message.peer).add(&mut step, chunk, address, what);
            }
            out.step(&step)
        };
        let ring = self.purpose.ring(self.core.roll.members.len());
        ring.interleave(messages, |turn| turn.chunks(CHUNKS).try_for_each(&mut enqueue))
    }

    /// In whatever order the peers allow, by one kernel that spins.
    fn reside(&mut self, out: &mut Enqueuer, posts: &[Post]) -> cuda::Result<()> {
        let desk = &self.core.desk;
        let mut batch = Batch::new(desk.address(VERDICT), desk.address(evidence(self.track)));
        let mut by_lane: Vec<_> = posts.iter().collect();
        by_lane.sort_by_key(|post| (post.peer, post.sends));
        for post @ &Message { peer, sends, len, place: (address, tag) } in by_lane {
            let pair = self.pair(peer);
            batch.add(pair.lane(sends), address, len, tag, pair.ring.chunk_len(len));
            self.note(post);
        }
        out.batch(&batch)
    }

    /// Waits until the host has taken over what was sent, so that it outlives this process. Then spoils
    /// the outputs if the group has failed, and ends the operation.
    pub(super) fn finish(
        self,
        out: &mut Enqueuer,
        outputs: impl Iterator<Item = (u64, usize)>,
        ending: &[(u64, u64)],
    ) -> cuda::Result<()> {
        for (&member, &slots) in &self.relayed {
            let pair = self.pair(member);
            for flag in (0..slots).map(|slot| pair.circle.page.address(pair.awaited(true, slot))) {
                out.operate(MemoryOp::write(flag + MARK as u64, fresh_mark(1)));
                out.operate(MemoryOp::wait_for(flag, 1));
                out.operate(MemoryOp::write(flag + MARK as u64, 0));
            }
        }
        let (mut step, (first, rest)) =
            (self.core.step(self.track), ending.split_at(ending.len().min(ENDINGS)));
        outputs.for_each(|(address, len)| step.add_spoil(address, len));
        step.leaves.extend(first);
        out.step(&step)?;
        rest.iter().for_each(|&(to, value)| out.operate(MemoryOp::write(to, value)));
        Ok(())
    }
}

impl Core {
    /// Does beforehand what the first messages with these members would.
    pub(crate) fn connect(&self, members: impl Iterator<Item = usize>) -> Result<()> {
        self.check()?;
        self.set_up_pairs(members.filter(|&it| it != self.roll.own), Purpose::Messages)
    }

    /// Whether a message with this member has nothing to set up.
    pub(crate) fn is_connected(&self, member: usize) -> bool {
        member == self.roll.own || self.pair(member, Purpose::Messages).is_some()
    }

    /// Enqueues sends and receives that begin together.
    ///
    /// # Safety
    /// Their buffers are lent until the stream has run them.
    pub(crate) unsafe fn exchange(&self, stream: &Stream, posts: Vec<Post>) -> Result<()> {
        let (own, size) = (self.roll.own, self.roll.members.len());
        let mut tracks: Vec<_> =
            posts.iter().map(|it| track::of_messages(it.peer, it.sends)).collect();
        tracks.sort_unstable();
        tracks.dedup();
        let (local, remote): (Vec<_>, Vec<_>) = posts.iter().partition(|post| post.peer == own);
        let copies = pair_off(own, &local)?;
        self.connect(remote.iter().map(|post| post.peer))?;

        // Both ends of a message give it the same place, so parts that run in turn cannot deadlock.
        let mut counts = BTreeMap::new();
        let mut place = |post: &Post| {
            let count: &mut usize = counts.entry((post.peer, post.sends)).or_default();
            let distance = if post.sends { size + post.peer - own } else { size + own - post.peer };
            (distance % size, std::mem::replace(count, *count + 1))
        };
        let mut placed: Vec<_> =
            remote.into_iter().map(|post: Post| (place(&post), post)).collect();
        placed.sort_by_key(|(place, _)| *place);
        let mut parts = vec![Vec::new()];
        for equals in placed.chunk_by(|a, b| a.0 == b.0) {
            if parts[parts.len() - 1].len() + equals.len() > MESSAGES {
                parts.push(Vec::new());
            }
            parts.last_mut().expect("there is one").extend(equals.iter().map(|(_, post)| *post));
        }

        // Where spinning is dear, steps will do if no send has to wait for its receive, and no
        // receive for another.
        let ring = Purpose::Messages.ring(size);
        let crowded = self.open_pairs().iter().any(|pair| pair.crowds());
        let all_fit =
            tracks.len() == posts.len() && posts.iter().all(|it| ring.chunks(it.len) <= SLOTS);
        let receives = posts.iter().filter(|post| !post.sends).count();
        let by_steps = crowded && (tracks.len() == 1 || (all_fit && receives <= 1));
        let mut traffic = Traffic::default();
        let work = |out: &mut Enqueuer, ending: Vec<_>| {
            let mut step = self.step(tracks[0]);
            copies.iter().for_each(|&(to, from, len)| step.add_copy(to, from, len));
            out.step(&step)?;
            let mut exchange = Exchange::new(self, Purpose::Messages, tracks[0], &mut traffic);
            for part in parts.iter().filter(|part| !part.is_empty()) {
                match by_steps {
                    true => {
                        exchange.interleave(out, part, |&(address, tag)| (address, [tag, 0]))?
                    }
                    false => exchange.reside(out, part)?,
                }
            }
            let outputs =
                posts.iter().filter(|post| !post.sends).map(|post| (post.place.0, post.len));
            exchange.finish(out, outputs, &ending)
        };
        // SAFETY: the caller's promise.
        unsafe { self.turn(stream, &tracks)?.enqueue(work) }?;
        self.count(&traffic);
        Ok(())
    }
}

/// Matches a rank's sends to itself with its receives: the target, source and length of each.
fn pair_off(own: usize, posts: &[Post]) -> Result<Vec<(u64, u64, usize)>> {
    let (sends, receives): (Vec<&Post>, Vec<&Post>) = posts.iter().partition(|post| post.sends);
    let kinds = |posts: &[&Post]| posts.iter().map(|it| (it.place.1, it.len)).collect::<Vec<_>>();
    let (sent, received) = (kinds(&sends), kinds(&receives));
    if sent != received {
        let text = format!(
            "on a stream, rank {own} must receive in the same batch what it sends to itself, but the tags and lengths of its sends are {sent:?}, and of its receives {received:?}"
        );
        return Err(Error::new(ErrorKind::Mismatch, text));
    }
    Ok(sends.iter().zip(receives).map(|(from, to)| (to.place.0, from.place.0, to.len)).collect())
}
