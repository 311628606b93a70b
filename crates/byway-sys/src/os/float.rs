//! A thread's floating-point mode, which a program may have changed.

use std::arch::asm;

/// Runs `work` with IEEE 754's defaults: rounding to nearest, denormals kept, and no traps. Libraries
/// such as PyTorch can have a thread flush denormals, and its new threads inherit that.
#[inline(always)]
pub fn with_default_floats(work: impl FnOnce()) {
    let (mode, default) = read();
    if mode == default {
        return work();
    }
    /// The compiler moves no arithmetic out of a call that it cannot see into.
    #[cold]
    #[inline(never)]
    fn apart(work: impl FnOnce()) {
        work();
    }
    write(default);
    apart(work);
    write(mode);
}

/// The mode, and what it would be with the defaults.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn read() -> (u32, u32) {
    const FLAGS: u32 = 0x3f;
    const DEFAULT: u32 = 0x1f80;
    let mut mode = 0u32;
    // SAFETY: it stores four bytes in `mode`.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack, preserves_flags)) };
    (mode, mode & FLAGS | DEFAULT)
}

#[cfg(target_arch = "x86_64")]
fn write(mode: u32) {
    // SAFETY: the mode is the one that Rust assumes, or the one that the thread came with.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn read() -> (u64, u64) {
    let mode;
    // SAFETY: it reads a register.
    unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nomem, nostack, preserves_flags)) };
    (mode, 0)
}

#[cfg(target_arch = "aarch64")]
fn write(mode: u64) {
    // SAFETY: the mode is the one that Rust assumes, or the one that the thread came with.
    unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn read() -> ((), ()) {
    ((), ())
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn write((): ()) {}
