//! Says why a group's streams have failed: the engine knows, or a kernel has left evidence.

use std::time::Duration;

use byway_base::error::{Error, ErrorKind};
use byway_engine::collective::Signature;

use super::local::LocalCollectives;
use super::sync_page::{self, GONE};
use crate::device::{ABORT, COLLECTIVES, Device, MESH, evidence};
use crate::page::Page;

/// How long another rank has to say why it set the abort flag.
pub(super) const NOTICE: Duration = Duration::from_secs(2);

pub(super) fn has_abort_flag(device: &Device, page: Option<&Page>) -> bool {
    device.status().get(ABORT) != 0 || page.is_some_and(|it| it.get(sync_page::ABORT) != 0)
}

/// An abort flag has come without a notice. A graph that outlives its group sets one.
pub(super) fn unexplained(device: &Device, local: Option<&LocalCollectives>) -> Error {
    let text = "another rank of this host has failed the group's streams, and has not said why";
    match local.and_then(|it| it.departures().find(|&(_, word)| it.page().get(word) == GONE)) {
        Some((member, _)) => dropped(device.group().rank_of(member)),
        None => Error::new(ErrorKind::Aborted, text),
    }
}

/// What a kernel has found.
pub(super) fn disagreement(device: &Device, local: Option<&LocalCollectives>) -> Option<Error> {
    let (group, status) = (device.group(), device.status());
    let sequence = (0..device.sequences()).find(|&it| status.get(evidence(it)) != 0)?;
    let [member, words @ ..]: [u64; 7] =
        std::array::from_fn(|at| status.get(evidence(sequence) + 8 * at));
    let (at, mesh) = (member as usize - 1, local.filter(|_| sequence == MESH));
    let member = mesh.map_or(at, |it| it.members()[at]);
    let [own, peer] = [group.own(), member].map(|member| group.rank_of(member));
    let [what, count, len, their_what, their_count, their_len] = words;
    let [ours, theirs] = [[what, count], [their_what, their_count]].map(Signature::of_stamp);
    let text = match (ours, theirs) {
        _ if ![COLLECTIVES, MESH].contains(&sequence) => format!(
            "the ranks disagree on a message on a stream: rank {peer} sends {their_len} bytes with tag {their_what}, and rank {own} receives {len} bytes with tag {what}"
        ),
        _ if their_len == GONE => return Some(dropped(peer)),
        (Some(ours), Some(theirs)) if ours == theirs => {
            ours.miscount([peer, own], [their_len, len].map(|it| it as usize))
        }
        (Some(ours), Some(theirs)) => format!(
            "the ranks disagree on a collective: rank {own} called {ours}, and rank {peer} called {theirs}"
        ),
        _ => {
            format!("rank {peer} has described its collective in a way that rank {own} cannot read")
        }
    };
    Some(Error::new(ErrorKind::Mismatch, text).about(peer))
}

fn dropped(rank: usize) -> Error {
    Error::new(ErrorKind::Aborted, format!("rank {rank} dropped the group")).about(rank)
}
