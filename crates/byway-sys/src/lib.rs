//! System calls and run-time-loaded drivers as safe owning types.

pub mod cuda;
pub mod nccl;
pub mod nccl_conf;
pub mod nvml;
pub mod os;
pub mod pmix;
pub mod python;
pub mod verbs;
