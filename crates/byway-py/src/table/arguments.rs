//! The shim's descriptions of calls.

#![expect(dead_code, reason = "only the shim makes the enums' values")]

use std::slice;

use byway::{Collective, Element, RawBuffer, Reduction};

/// In the order of the shim's enum.
const ELEMENTS: [Element; 14] = {
    use Element::*;
    [Opaque, Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, Bf16, F32, F64]
};

#[repr(u8)]
enum Combination {
    Sum,
    Average,
    Product,
    Min,
    Max,
    And,
    Or,
    Xor,
    ScaledSum,
}

#[repr(u8)]
enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    AllReduce,
    AllGather,
    ReduceScatter,
    Gather,
    Scatter,
    AllToAll,
}

#[repr(C)]
pub struct Buffer {
    address: *mut u8,
    len: usize,
    element: u8,
    on_gpu: bool,
}

#[repr(C)]
pub struct Call {
    kind: Kind,
    reduction: Combination,
    /// Then only the output counts.
    in_place: bool,
    factor: f64,
    root: usize,
    input: Buffer,
    output: Buffer,
    /// Null, or the bytes of each rank's block. In an all-to-all they are the input's, and `incoming`
    /// the output's.
    lens: *const usize,
    incoming: *const usize,
}

#[repr(C)]
pub struct Message {
    pub buffer: Buffer,
    /// Negative for any.
    pub peer: i64,
    pub tag: u64,
    pub sends: bool,
}

/// # Safety
/// Unless `start` is null, that many items are there for as long as the result is used.
pub unsafe fn list<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start, count) } }
}

impl Buffer {
    fn element(&self) -> Element {
        ELEMENTS[usize::from(self.element)]
    }

    /// # Safety
    /// As for [`RawBuffer::host`].
    pub unsafe fn raw(&self) -> RawBuffer {
        // SAFETY: the caller's promise.
        let raw = unsafe {
            match self.on_gpu {
                true => RawBuffer::gpu(self.address as u64, self.len),
                false => RawBuffer::host(self.address, self.len),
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
            Combination::Sum => Reduction::Sum,
            Combination::Average => Reduction::Average,
            Combination::Product => Reduction::Product,
            Combination::Min => Reduction::Min,
            Combination::Max => Reduction::Max,
            Combination::And => Reduction::And,
            Combination::Or => Reduction::Or,
            Combination::Xor => Reduction::Xor,
            Combination::ScaledSum => Reduction::ScaledSum(self.factor),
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
