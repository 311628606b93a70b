//! With NCCL's protocols LL and LL128 a kernel does not wait for a receive to end. It reads the buffer meanwhile, and
//! trusts the data before each flag that has come. But byway writes a buffer in any order, and before it has checked
//! the bytes. So such a message is received elsewhere, and copied once it is whole.

use std::sync::atomic::Ordering::Release;
use std::sync::atomic::{AtomicU8, AtomicU64};

pub struct Bounce {
    memory: Vec<u8>,
    target: *mut u8,
}

impl Bounce {
    /// # Safety
    /// `len` bytes at `target` must stay writable for as long as it lives.
    pub unsafe fn new(target: *mut u8, len: usize, mut memory: Vec<u8>) -> Self {
        if memory.len() < len {
            memory = vec![0; len];
        }
        Self { memory, target }
    }

    /// Where the message is to be received.
    pub fn start(&mut self) -> *mut u8 {
        self.memory.as_mut_ptr()
    }

    /// Copies the message upwards, a word at a time, which `memcpy` does not promise. Gives its memory back.
    ///
    /// # Safety
    /// `len` is at most that which it was made for.
    pub unsafe fn deliver(self, len: usize) -> Vec<u8> {
        let (head, rest) = self.memory[..len].split_at(self.target.align_offset(8).min(len));
        let (words, tail) = rest.as_chunks::<8>();
        let mut to = self.target;
        // SAFETY: all of it is within the target, and the words are aligned.
        unsafe {
            let bytes = |to: &mut *mut u8, bytes: &[u8]| {
                for &byte in bytes {
                    AtomicU8::from_ptr(*to).store(byte, Release);
                    *to = to.add(1);
                }
            };
            bytes(&mut to, head);
            for &word in words {
                AtomicU64::from_ptr(to.cast()).store(u64::from_ne_bytes(word), Release);
                to = to.add(8);
            }
            bytes(&mut to, tail);
        }
        self.memory
    }
}
