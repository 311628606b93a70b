//! What the host and device code agree on. `heap.cuh` has the other half, and the reasons.

/// How many teams a rank can be in.
pub const TEAMS: usize = 128;
pub(crate) const SLOT_LEN: usize = 256;
pub const RESERVED: usize = 64 << 10;

pub(crate) const TIMEOUT: usize = 0;
pub(crate) const FAULT: usize = 64;
/// Where a kernel leaves the result of an atomic that the host has asked for.
pub(crate) const RESULT: usize = 128;
pub(crate) const HEADS: usize = 4096;
pub(crate) const SLOTS: usize = 512;
pub(crate) const HEAD_LEN: usize = 128;
pub(crate) const PAYLOAD_LEN: usize = 16 << 10;
pub(crate) const PAYLOADS: usize = HEADS + SLOTS * HEAD_LEN;
pub(crate) const IN_PAYLOAD: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Atomics {
    Native,
    Locked,
    ByProxy,
}

/// All that device code needs. A front copies it into each of a program's modules.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct State {
    pub(crate) base: u64,
    pub(crate) len: u64,
    pub(crate) peers: u64,
    pub(crate) teams: u64,
    pub(crate) counters: u64,
    pub(crate) status: u64,
    pub(crate) rank: u32,
    pub(crate) size: u32,
    pub(crate) atomics: Atomics,
    pub(crate) has_unmapped: u32,
}

/// What an atomic does to its word. Each gives what the word held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Atomic {
    Fetch,
    Swap,
    CompareSwap,
    Add,
    And,
    Or,
    Xor,
}

impl Atomic {
    /// The one that device code knows by this number.
    pub fn numbered(number: usize) -> Option<Self> {
        use Atomic::*;
        [Fetch, Swap, CompareSwap, Add, And, Or, Xor].get(number).copied()
    }

    /// What a word that holds `old` becomes, if it is written.
    pub(crate) fn apply(self, old: u64, value: u64, expected: u64) -> Option<u64> {
        match self {
            Self::Fetch => None,
            Self::Swap => Some(value),
            Self::CompareSwap => (old == expected).then_some(value),
            Self::Add => Some(old.wrapping_add(value)),
            Self::And => Some(old & value),
            Self::Or => Some(old | value),
            Self::Xor => Some(old ^ value),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Put,
    Get,
    Atomic(Atomic),
    Quiet,
    Lock,
}

impl Request {
    pub(crate) fn code(self) -> u16 {
        match self {
            Self::Put => 0,
            Self::Get => 1,
            Self::Atomic(atomic) => 2 | (atomic as u16) << 8,
            Self::Quiet => 3,
            Self::Lock => 4,
        }
    }

    pub(crate) fn of_code(code: u16) -> Option<Self> {
        match code.to_le_bytes() {
            [0, 0] => Some(Self::Put),
            [1, 0] => Some(Self::Get),
            [2, atomic] => Atomic::numbered(atomic.into()).map(Self::Atomic),
            [3, 0] => Some(Self::Quiet),
            [4, 0] => Some(Self::Lock),
            _ => None,
        }
    }
}
