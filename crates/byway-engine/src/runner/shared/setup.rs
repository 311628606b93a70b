//! How a group comes to have a shared buffer. In each round every member tells every other whether it can go on, so
//! all come to the same end.

use byway_sys::os::Descriptor;
use byway_transport::memory::Region;
use byway_transport::memory::descriptors::{DescriptorAddress, DescriptorSocket};
use byway_transport::proof::{decode, encode};

use super::buffer::{Buffer, Flag};
use crate::collective::digest;
use crate::messenger::Messenger;
use crate::runner::lane::{AGREEMENT, Lane, Scope};

const MESSAGE_LEN: usize = 64;

#[derive(Clone, Copy)]
enum Round {
    /// Each says where it can be given a descriptor.
    Listen,
    /// The first member makes the buffer, and gives it to the others.
    Give,
    /// Each maps it, and writes a word that follows from its random address.
    Map,
    /// Each reads all those words.
    Check,
}

const ROUNDS: [Round; 4] = [Round::Listen, Round::Give, Round::Map, Round::Check];

#[derive(Default)]
pub(crate) struct SetUp {
    /// How many rounds it has begun.
    begun: usize,
    /// By member, each with whether it can go on and then its address.
    messages: Vec<[u8; MESSAGE_LEN]>,
    socket: Option<DescriptorSocket>,
    buffer: Option<Buffer>,
}

impl SetUp {
    /// `None` while it waits for the lane's messages. In the end it gives the buffer, if the group can have one.
    pub(super) fn run(
        &mut self,
        messenger: &mut Messenger,
        lane: &mut Lane,
        scope: &mut Scope,
    ) -> Option<Option<Buffer>> {
        let (own, size) = (scope.rank_map.own(), scope.rank_map.members().len());
        while lane.unfinished == 0 && messenger.tables().groups.failure(scope.id).is_none() {
            if self.messages.iter().any(|it| it[0] == 0) {
                return Some(None);
            }
            let Some(&round) = ROUNDS.get(self.begun) else { return Some(self.buffer.take()) };
            self.messages.resize(size, [0; MESSAGE_LEN]);
            self.messages[own][0] = self.act(round, messenger, scope).is_some().into();
            (scope.pass, scope.may_wait) = (u64::MAX - 1 - self.begun as u64, false);
            self.begun += 1;
            for member in (0..size).filter(|&it| it != own) {
                // SAFETY: the messages are neither touched nor freed while the lane has a transfer unfinished.
                let [ours, theirs] = [own, member].map(|it| unsafe {
                    Region::new(self.messages[it].as_mut_ptr() as u64, MESSAGE_LEN, None)
                });
                lane.unfinished += usize::from(scope.send(messenger, AGREEMENT, member, ours));
                lane.unfinished += usize::from(scope.receive(messenger, AGREEMENT, member, theirs));
            }
        }
        None
    }

    fn address_of(&self, member: usize) -> Option<DescriptorAddress> {
        let [_, len, rest @ ..] = &self.messages[member];
        decode(rest.get(..usize::from(*len))?).ok()
    }

    fn word_of(&self, member: usize) -> u64 {
        digest(self.messages[member][1..].iter().map(|&byte| byte.into()))
    }

    /// `None` if this member cannot go on.
    fn act(&mut self, round: Round, messenger: &mut Messenger, scope: &Scope) -> Option<()> {
        let (own, size) = (scope.rank_map.own(), scope.rank_map.members().len());
        match round {
            Round::Listen => {
                let address = encode(&self.socket.insert(DescriptorSocket::open().ok()?).address());
                self.messages[own][1] = address.len() as u8;
                self.messages[own][2..][..address.len()].copy_from_slice(&address);
            }
            // Those wires wake a member that sleeps. A pair that has none has found shared memory wanting.
            Round::Give if !scope.rank_map.others().all(|it| messenger.is_in_memory(it.rank)) => {
                return None;
            }
            Round::Give if own == 0 => {
                let (buffer, file): (_, Descriptor) = Buffer::create(size).ok()?;
                (1..size).try_for_each(|member| self.address_of(member)?.send(&file).ok())?;
                self.buffer = Some(buffer);
            }
            Round::Give => {}
            Round::Map => {
                let socket = self.socket.take()?;
                if own > 0 {
                    self.buffer = Some(Buffer::open(socket.receive().ok()?, size).ok()?);
                }
                self.buffer.as_ref()?.raise(own, Flag::Written(self.word_of(own)));
            }
            Round::Check => {
                let buffer = self.buffer.as_ref()?;
                (0..size)
                    .all(|it| buffer.is_raised(it, Flag::Written(self.word_of(it))))
                    .then_some(())?;
            }
        }
        Some(())
    }
}
