//! Denies system calls, as a container's seccomp profile does.

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// A system call that a test can deny.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// `process_vm_readv`
    ProcessVmReadv,
    /// `process_vm_writev`
    ProcessVmWritev,
    /// `memfd_create`
    MemfdCreate,
    /// `pidfd_open`, which Linux 4.18 lacks
    PidfdOpen,
}

impl Call {
    fn number(self) -> libc::c_long {
        match self {
            Self::ProcessVmReadv => libc::SYS_process_vm_readv,
            Self::ProcessVmWritev => libc::SYS_process_vm_writev,
            Self::MemfdCreate => libc::SYS_memfd_create,
            Self::PidfdOpen => libc::SYS_pidfd_open,
        }
    }

    fn is_denied(self) -> bool {
        // SAFETY: with all arguments zero, none of these calls touches memory or opens anything.
        let result = unsafe { libc::syscall(self.number(), 0, 0, 0, 0, 0, 0) };
        result < 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EPERM)
    }
}

/// Makes `calls` fail with EPERM from now on, in every thread of this process and its children.
pub fn deny(calls: &[Call]) {
    let rules = calls.iter().map(|call| (call.number(), Vec::new()));
    let denial = SeccompAction::Errno(libc::EPERM as u32);
    let arch = std::env::consts::ARCH.try_into();
    let arch = arch.expect("an architecture that seccompiler knows");
    let filter = SeccompFilter::new(rules.collect(), SeccompAction::Allow, denial, arch);
    let program = filter.and_then(BpfProgram::try_from);
    let program = program.expect("compiling the filter");
    seccompiler::apply_filter_all_threads(&program).expect("installing the filter");
    for call in calls {
        assert!(call.is_denied(), "{call:?} still works");
    }
}
