//! Turns the shim's descriptions of calls into the library's.

use std::slice;

use byway::{Collective, Element, RawBuffer, Reduction};

use super::abi::{self, Buffer, Call, Kind};

/// In the order of [`abi::Element`].
const ELEMENTS: [Element; 14] = {
    use Element::*;
    [Opaque, Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, Bf16, F32, F64]
};

/// # Safety
/// Unless `start` is null, that many items are there for as long as the result is used.
pub unsafe fn list<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start, count) } }
}

impl Buffer {
    fn element(&self) -> Element {
        ELEMENTS[self.element as usize]
    }

    /// # Safety
    /// As for [`RawBuffer::host`].
    pub unsafe fn raw(&self) -> RawBuffer {
        // SAFETY: the caller's promise.
        let raw = unsafe {
            match self.on_gpu {
                true => RawBuffer::gpu(self.address as u64, self.len),
                false => RawBuffer::host(self.address.cast(), self.len),
            }
        };
        raw.of(self.element())
    }
}

impl Call {
    /// Gives `make` the collective, its input unless it is in place, and its output.
    ///
    /// # Safety
    /// The buffers are lent, and each list has an entry for each of `size` ranks.
    pub unsafe fn with<T>(
        &self,
        size: usize,
        make: impl FnOnce(Collective, Option<RawBuffer>, RawBuffer) -> T,
    ) -> T {
        let [counts, incoming] = [self.lens, self.incoming].map(|lens| {
            // SAFETY: the caller's promise.
            let lens = unsafe { list(lens, size) }.iter();
            lens.map(|len| len / self.output.element().size()).collect::<Vec<_>>()
        });
        let (counts, root) = (Some(&*counts).filter(|it| !it.is_empty()), self.root);
        let reduction = match self.reduction {
            abi::Reduction::Sum => Reduction::Sum,
            abi::Reduction::Average => Reduction::Average,
            abi::Reduction::Product => Reduction::Product,
            abi::Reduction::Min => Reduction::Min,
            abi::Reduction::Max => Reduction::Max,
            abi::Reduction::And => Reduction::And,
            abi::Reduction::Or => Reduction::Or,
            abi::Reduction::Xor => Reduction::Xor,
            abi::Reduction::ScaledSum => Reduction::ScaledSum(self.factor),
        };
        let collective = match self.kind {
            Kind::Barrier => Collective::Barrier,
            Kind::Broadcast => Collective::Broadcast { root },
            Kind::Reduce => Collective::Reduce { reduction, root },
            Kind::AllReduce => Collective::AllReduce { reduction },
            Kind::AllGather => Collective::AllGather { counts },
            Kind::ReduceScatter => Collective::ReduceScatter { reduction, counts },
            Kind::Gather => Collective::Gather { root, counts },
            Kind::Scatter => Collective::Scatter { root, counts },
            Kind::AllToAll => Collective::AllToAll { counts: counts.map(|it| [it, &incoming]) },
        };
        // SAFETY: the caller's promise.
        unsafe { make(collective, (!self.in_place).then(|| self.input.raw()), self.output.raw()) }
    }
}
