//! The one run of bytes that byway moves for some buffers: their own memory, or else a copy on the host.

use byway::{Element, RawBuffer};

use crate::buffer::Buffer;
use crate::error::{Class, Result};
use crate::memory::{Memory, Scratch};

/// Whether GPU memory may be used where it is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Placement {
    Anywhere,
    OnHost,
}

pub(crate) struct Packed {
    start: u64,
    len: usize,
    is_on_gpu: bool,
    copy: Option<Scratch>,
    /// What the copy is to be unpacked into.
    targets: Vec<(Buffer, Memory)>,
}

impl From<Scratch> for Packed {
    fn from(mut copy: Scratch) -> Self {
        let (start, len) = (copy.as_mut_ptr() as u64, copy.len());
        Self { start, len, copy: Some(copy), ..Self::empty() }
    }
}

impl Packed {
    #[inline(always)]
    pub fn empty() -> Self {
        Self { start: 0, len: 0, is_on_gpu: false, copy: None, targets: Vec::new() }
    }

    /// The buffers' own memory, if that is one run in a place that will do.
    #[inline(always)]
    pub fn in_place(buffers: &[Buffer], placement: Placement) -> Result<Option<Self>> {
        let mut used = buffers.iter().filter(|buffer| buffer.size() > 0);
        let Some(first) = used.next() else { return Ok(Some(Self::empty())) };
        let (start, mut len) = (first.start(), first.size());
        let follows = |next: &Buffer| {
            let end = start.wrapping_add(len as u64);
            len = len.saturating_add(next.size());
            next.is_contiguous() && next.start() == end
        };
        if !first.is_contiguous() || !used.all(follows) {
            return Ok(None);
        }
        let is_on_gpu = !matches!(first.memory()?, Memory::Host);
        Ok((!is_on_gpu || placement == Placement::Anywhere).then(|| Self {
            start,
            len,
            is_on_gpu,
            ..Self::empty()
        }))
    }

    /// To be sent from.
    #[inline(always)]
    pub fn input(buffers: &[Buffer], placement: Placement) -> Result<Self> {
        Self::in_place(buffers, placement)?.map_or_else(|| Self::copy_of(buffers), Ok)
    }

    /// To be received into, and then [unpacked](Self::unpack).
    #[inline(always)]
    pub fn output(buffers: &[Buffer], placement: Placement) -> Result<Self> {
        Self::in_place(buffers, placement)?.map_or_else(|| Self::bound_for(buffers), Ok)
    }

    /// For a buffer whose memory is known, so that the driver is not asked and no stream is waited for.
    pub fn of(buffer: &Buffer, memory: Memory, is_input: bool) -> Result<Self> {
        if buffer.is_contiguous() {
            let is_on_gpu = !matches!(memory, Memory::Host);
            return Ok(Self {
                start: buffer.start(),
                len: buffer.size(),
                is_on_gpu,
                ..Self::empty()
            });
        }
        let mut copy = Scratch::new(buffer.size())?;
        match is_input {
            true => buffer.pack_from(memory, &mut copy).map(|()| copy.into()),
            false => Ok(Self { targets: vec![(buffer.clone(), memory)], ..copy.into() }),
        }
    }

    /// The buffers may change afterwards.
    pub fn copy_of(buffers: &[Buffer]) -> Result<Self> {
        let (mut copy, mut at) = (room_for(buffers)?, 0);
        for buffer in buffers {
            buffer.pack(&mut copy[at..])?;
            at += buffer.size();
        }
        Ok(copy.into())
    }

    fn bound_for(buffers: &[Buffer]) -> Result<Self> {
        let targets =
            buffers.iter().map(|it| Ok((it.clone(), it.memory()?))).collect::<Result<_>>()?;
        Ok(Self { targets, ..room_for(buffers)?.into() })
    }

    pub fn is_copy(&self) -> bool {
        self.copy.is_some()
    }

    pub fn is_on_gpu(&self) -> bool {
        self.is_on_gpu
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.len
    }

    /// The bytes of a copy.
    pub fn bytes(&mut self) -> &mut [u8] {
        self.copy.as_deref_mut().unwrap_or_default()
    }

    /// The first `len` bytes have arrived.
    #[inline(always)]
    pub fn unpack(&self, len: usize) -> Result {
        let Some(copy) = &self.copy else { return Ok(()) };
        let mut rest = &copy[..len.min(copy.len())];
        self.targets.iter().try_for_each(|(buffer, memory)| {
            buffer.unpack_to(
                *memory,
                rest.split_off(..buffer.size().min(rest.len())).unwrap_or_default(),
            )
        })
    }

    /// # Safety
    /// It outlives the operation that the result is given to, and its bytes are left alone meanwhile.
    #[inline(always)]
    pub unsafe fn lend(&self, element: Element) -> RawBuffer {
        // SAFETY: the caller's promise.
        unsafe { self.lend_part(0, self.len) }.of(element)
    }

    /// # Safety
    /// As for [`lend`](Self::lend).
    #[inline(always)]
    pub unsafe fn lend_part(&self, offset: usize, len: usize) -> RawBuffer {
        assert!(offset + len <= self.len);
        let start = self.start + offset as u64;
        // SAFETY: it is the caller's copy, or memory that was promised to `Buffer::new`.
        unsafe {
            if self.is_on_gpu {
                RawBuffer::gpu(start, len)
            } else {
                RawBuffer::host(start as *mut u8, len)
            }
        }
    }
}

fn room_for(buffers: &[Buffer]) -> Result<Scratch> {
    let len = buffers.iter().try_fold(0usize, |sum, buffer| sum.checked_add(buffer.size()));
    Scratch::new(
        len.ok_or_else(|| Class::Count.because("the counts add up to more than 64 bits hold"))?,
    )
}
