//! The collectives that move data within one group.

use std::slice;

use byway::Collective;

use super::step::{Call, Step};
use crate::buffer::{Blocks, Buffer};
use crate::error::Result;
use crate::memory::Scratch;
use crate::packed::{Packed, Placement};
use crate::request::Request;

/// The counts that the engine wants of a rank that may have no blocks.
fn counts_of(blocks: Option<&Blocks>, is_even: bool) -> Option<Vec<usize>> {
    (!is_even).then(|| blocks.and_then(Blocks::sizes).unwrap_or_default())
}

fn buffers_of(blocks: Option<&Blocks>) -> &[Buffer] {
    blocks.map(Blocks::buffers).unwrap_or_default()
}

impl Call<'_> {
    #[inline]
    pub(super) fn barrier(self) -> Result<Option<Request>> {
        self.end(Step::of_bytes(Collective::Barrier, None, Packed::empty()))
    }

    #[inline]
    pub(super) fn broadcast(self, buffer: &[Buffer], root: usize) -> Result<Option<Request>> {
        let placement = self.placement(buffer.first().map(Buffer::size), Some([buffer, &[]]))?;
        let packed = match self.comm().rank() == root {
            true => Packed::input(buffer, placement)?,
            false => Packed::output(buffer, placement)?,
        };
        self.end(Step::of_bytes(Collective::Broadcast { root }, None, packed))
    }

    /// Without a `root` it is an all-gather.
    pub(super) fn gather(
        self,
        input: Option<&Buffer>,
        output: Option<&Blocks>,
        root: Option<usize>,
        is_even: bool,
    ) -> Result<Option<Request>> {
        let (own, counts) =
            (output.map(|it| it.block(self.comm().rank())), counts_of(output, is_even));
        let source = input.or(own.as_ref()).map(slice::from_ref).unwrap_or_default();
        let len = match &counts {
            None => source.first().map(|it| it.size().saturating_mul(self.comm().size())),
            Some(counts) => root
                .is_none()
                .then(|| counts.iter().fold(0, |sum: usize, &it| sum.saturating_add(it))),
        };
        let placement = self.placement(len, Some([source, buffers_of(output)]))?;
        let output = Packed::output(buffers_of(output), placement)?;
        let is_own_block = |(source, own): (&Buffer, &Buffer)| {
            source.start() == own.start() && source.size() == own.size() && source.is_contiguous()
        };
        let is_there =
            !output.is_copy() && source.first().zip(own.as_ref()).is_some_and(is_own_block);
        let input = (!is_there).then(|| Packed::input(source, placement)).transpose()?;
        let counts = counts.as_deref();
        let collective = root
            .map_or(Collective::AllGather { counts }, |root| Collective::Gather { root, counts });
        self.end(Step::of_bytes(collective, input, output))
    }

    pub(super) fn scatter(
        self,
        input: Option<&Blocks>,
        output: Option<&Buffer>,
        root: usize,
        is_even: bool,
    ) -> Result<Option<Request>> {
        let (own, counts) =
            (input.map(|it| it.block(self.comm().rank())), counts_of(input, is_even));
        let size = output.or(own.as_ref()).map_or(0, Buffer::size);
        let targets = output.map(slice::from_ref).unwrap_or_default();
        let len = is_even.then(|| size.saturating_mul(self.comm().size()));
        let placement = self.placement(len, Some([buffers_of(input), targets]))?;
        let collective = Collective::Scatter { root, counts: counts.as_deref() };
        let packed = Packed::input(buffers_of(input), placement)?;
        let stays = own.is_some_and(|own| {
            output.is_none_or(|it| it.start() == own.start() && it.size() == own.size())
        });
        self.end(match stays {
            true if packed.is_on_gpu() => Step::of_bytes(collective, None, packed),
            // The root's input may be read-only, so its own block goes to scratch memory.
            true => Step::of_bytes(collective, Some(packed), Scratch::new(size)?.into()),
            false => Step::of_bytes(collective, Some(packed), Packed::output(targets, placement)?),
        })
    }

    pub(super) fn all_to_all(
        self,
        input: Option<&Blocks>,
        output: &Blocks,
    ) -> Result<Option<Request>> {
        let (outgoing, incoming) = (input.unwrap_or(output).sizes(), output.sizes());
        let len = (input.is_some() && incoming.is_none()).then(|| output.buffers()[0].size());
        let placement = self.placement(len, Some([buffers_of(input), output.buffers()]))?;
        let packed = match input {
            Some(input) => Packed::input(input.buffers(), placement)?,
            None => Packed::copy_of(output.buffers())?,
        };
        let counts = outgoing.as_deref().zip(incoming.as_deref()).map(<[_; 2]>::from);
        let placement = if input.is_some() { placement } else { Placement::OnHost };
        let output = Packed::output(output.buffers(), placement)?;
        self.end(Step::of_bytes(Collective::AllToAll { counts }, Some(packed), output))
    }
}
