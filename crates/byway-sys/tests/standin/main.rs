//! What only the stand-in driver can show: several GPUs, scripted faults, and misuse on which the
//! real driver would crash or get lucky.

mod capture;
#[path = "../common/mod.rs"]
mod common;
mod faults;
mod kernels;
mod loading;
mod parked;
mod strictness;
