//! A program's sends and receives on a stream.

use std::collections::BTreeMap;

use byway_base::error::{Error, ErrorKind, Result};
use byway_proto::stream::SLOTS;
use byway_sys::cuda::Stream;

use super::Streams;
use super::exchange::{Exchange, StreamMessage};
use super::pair::{Pair, Purpose};
use super::traffic::Traffic;
use crate::device;
use crate::kernels::{Batch, Enqueuer, MESSAGES};

impl Streams {
    /// Does beforehand what the first messages with these members would.
    pub fn connect(&self, members: impl Iterator<Item = usize>) -> Result<()> {
        self.check()?;
        self.core
            .set_up_pairs(members.filter(|&it| it != self.core.group().own()), Purpose::Messages)
    }

    /// Whether a message with this member has nothing to set up.
    pub fn is_connected(&self, member: usize) -> bool {
        member == self.core.group().own()
            || self.core.pairs.get(member, Purpose::Messages).is_some()
    }

    /// Enqueues sends and receives that begin together.
    ///
    /// # Safety
    /// Their buffers are lent until the stream has run them.
    pub unsafe fn exchange(&self, stream: &Stream, messages: Vec<StreamMessage>) -> Result<()> {
        let (core, own, size) = (&**self.core, self.core.group().own(), self.core.group().size());
        let mut sequences: Vec<_> =
            messages.iter().map(|it| device::messages(it.peer, it.sends)).collect();
        sequences.sort_unstable();
        sequences.dedup();
        let (local, remote): (Vec<_>, Vec<_>) =
            messages.iter().partition(|message| message.peer == own);
        let copies = pair_off(own, &local)?;
        self.connect(remote.iter().map(|message| message.peer))?;

        // Both ends of a message give it the same place, so parts that run in turn cannot deadlock.
        let mut counts = BTreeMap::new();
        let mut place = |message: &StreamMessage| {
            let count: &mut usize = counts.entry((message.peer, message.sends)).or_default();
            let distance =
                if message.sends { size + message.peer - own } else { size + own - message.peer };
            (distance % size, std::mem::replace(count, *count + 1))
        };
        let mut placed: Vec<_> =
            remote.into_iter().map(|message: StreamMessage| (place(&message), message)).collect();
        placed.sort_by_key(|(place, _)| *place);
        let mut parts = vec![Vec::new()];
        for equals in placed.chunk_by(|a, b| a.0 == b.0) {
            if parts[parts.len() - 1].len() + equals.len() > MESSAGES {
                parts.push(Vec::new());
            }
            parts
                .last_mut()
                .expect("there is one")
                .extend(equals.iter().map(|(_, message)| *message));
        }

        // On a shared GPU steps need no thread. They will do if no send has to wait for its receive, and no
        // receive for another.
        let ring = Purpose::Messages.ring(size);
        let shares_gpu = core.pairs.iter().any(|pair| pair.connection().shares_gpu());
        let all_fit = sequences.len() == messages.len()
            && messages.iter().all(|it| ring.chunks(it.len) <= SLOTS);
        let receives = messages.iter().filter(|message| !message.sends).count();
        let pairs =
            || placed.iter().filter_map(|(_, it)| core.pairs.get(it.peer, Purpose::Messages));
        let by_steps = shares_gpu
            && !pairs().any(Pair::is_wide)
            && (sequences.len() == 1 || (all_fit && receives <= 1));
        let is_one_launch = !by_steps
            && copies.len() <= 1
            && Batch::has_room(placed.len(), sequences.len())
            && !pairs().any(|pair| pair.connection().is_relayed());
        let mut traffic = Traffic::default();
        let work = |out: &mut Enqueuer, ending: Vec<_>| {
            let mut exchange = Exchange::new(
                &core.device,
                &core.pairs,
                Purpose::Messages,
                sequences[0],
                &mut traffic,
            );
            if is_one_launch {
                let mut batch = Batch::default();
                copies.iter().for_each(|&(to, from, len)| batch.copy(to, from, len));
                batch.leave(&ending);
                return exchange.in_any_order(out, &parts[0], batch);
            }
            let mut step = core.device.step(sequences[0]);
            copies.iter().for_each(|&(to, from, len)| step.add_copy(to, from, len));
            out.step(&step)?;
            for part in parts.iter().filter(|part| !part.is_empty()) {
                match by_steps {
                    true => exchange.in_laps(out, part)?,
                    false => exchange.in_any_order(out, part, Batch::default())?,
                }
            }
            let outputs = messages
                .iter()
                .filter(|message| !message.sends)
                .map(|message| (message.place.0, message.len));
            exchange.finish(out, outputs, &ending)
        };
        // SAFETY: the caller's promise.
        unsafe {
            core.sequences.lock(&core.device, stream, &sequences)?.enqueue(&core.threads, work)
        }?;
        traffic.count(core.group(), None);
        Ok(())
    }
}

/// Matches a rank's sends to itself with its receives: the target, source and length of each.
fn pair_off(own: usize, messages: &[StreamMessage]) -> Result<Vec<(u64, u64, usize)>> {
    let (sends, receives): (Vec<&StreamMessage>, Vec<&StreamMessage>) =
        messages.iter().partition(|message| message.sends);
    let kinds = |messages: &[&StreamMessage]| {
        messages.iter().map(|it| (it.place.1, it.len)).collect::<Vec<_>>()
    };
    let (sent, received) = (kinds(&sends), kinds(&receives));
    if sent != received {
        let text = format!(
            "on a stream, rank {own} must receive in the same batch what it sends to itself, but the tags and lengths of its sends are {sent:?}, and of its receives {received:?}"
        );
        return Err(Error::new(ErrorKind::Mismatch, text));
    }
    Ok(sends.iter().zip(receives).map(|(from, to)| (to.place.0, from.place.0, to.len)).collect())
}
