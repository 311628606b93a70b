//! Writing bytes that another core is about to read.
//!
//! Where the two cores share a cache, ordinary stores are quickest. Where they do not, each line must
//! be taken from the reader and then fetched back, and stores that bypass the caches are twice as
//! quick. Threads and virtual CPUs move, so both kinds are timed now and then.

use std::sync::LazyLock;
use std::time::Instant;

use super::Mapping;

/// A shorter write gains less from bypassing the caches than its fence costs.
const SHORTEST: usize = 2 << 10;
/// Two writes in this many are timed, one of each kind.
const PERIOD: u32 = 128;
/// How much slower ordinary stores must be, since the others leave the reader to fetch from memory.
const MARGIN: f32 = 1.5;
/// How many comparisons running it takes to overturn a settled choice.
const CONVICTION: i8 = 2;

static IS_INTEL: LazyLock<bool> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    return std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Genu";
    #[cfg(not(target_arch = "x86_64"))]
    false
});

/// The choice of stores for one writer and one reader.
#[derive(Default)]
pub struct Stores {
    writes: u32,
    /// Above 0, the caches are bypassed.
    leaning: i8,
    /// Of the last timed write that bypassed them.
    seconds_per_byte: f32,
}

impl Stores {
    /// [`Mapping::write`], at an offset where a cache line begins.
    #[inline(always)]
    pub fn write(&mut self, mapping: &Mapping, offset: usize, bytes: &[u8]) {
        if bytes.len() < SHORTEST || !cfg!(target_arch = "x86_64") {
            mapping.write(offset, bytes);
        } else {
            self.write_long(mapping, offset, bytes);
        }
    }

    /// Whether a write is quicker if its lines have been prefetched. On a Xeon that hides the wait for the reader's
    /// cache. On an EPYC the prefetches take longer than the whole write.
    #[inline(always)]
    pub fn gain_by_prefetch(&self) -> bool {
        self.leaning <= 0 && *IS_INTEL
    }

    #[inline(never)]
    fn write_long(&mut self, mapping: &Mapping, offset: usize, bytes: &[u8]) {
        self.writes = (self.writes + 1) % PERIOD;
        let write = |bypasses| match bypasses {
            true => mapping.write_past_caches(offset, bytes),
            false => mapping.write(offset, bytes),
        };
        if self.writes > 1 {
            return write(self.leaning > 0);
        }
        let began = Instant::now();
        write(self.writes == 0);
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        let taken = began.elapsed().as_secs_f32() / bytes.len() as f32;
        if self.writes == 0 {
            self.seconds_per_byte = taken;
        } else if self.seconds_per_byte > 0.0 {
            let vote = if taken > self.seconds_per_byte * MARGIN { 1 } else { -1 };
            self.leaning = (self.leaning + vote).clamp(1 - CONVICTION, CONVICTION);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_kinds_write_just_their_bytes() {
        let (mapping, mut stores) = (Mapping::private(8192).unwrap(), Stores::default());
        let (mut model, mut found) = (vec![0u8; 8192], vec![0; 8192]);
        for turn in 0..4 * PERIOD as usize {
            let (offset, len) = (turn % 5 * 64, SHORTEST + turn * 37 % 4000);
            let bytes: Vec<_> = (0..=len).map(|at| (at * 7 + turn) as u8).collect();
            stores.leaning = (turn % 2) as i8;
            stores.write(&mapping, offset, &bytes[1..]);
            model[offset..][..len].copy_from_slice(&bytes[1..]);
            mapping.read(0, &mut found);
            assert!(found == model, "turn {turn}");
        }
    }
}
