//! The functions that byway has nothing for. A program that imports one still loads.
//!
//! They declare no parameters, since they read none, and in C the caller takes its own away.

use std::ffi::c_int;

use crate::entry::{self, export};
use crate::failure::Failure;
use crate::grouping;

macro_rules! unsupported {
    ($($feature:literal: $($name:ident)*;)* { $($rest:tt)* }) => {
        export! {
            $($(fn $name() { Err(Failure::unsupported($feature)) })*)*
            $($rest)*
        }
    };
}

unsupported! {
    "memory windows":
        ncclCommWindowRegister ncclCommWindowDeregister ncclWinGetUserPtr
        ncclGetLsaDevicePointer ncclGetLsaMultimemDevicePointer ncclGetMultimemDevicePointer
        ncclGetPeerDevicePointer ncclGetCftDeviceLeInfo ncclGetMultimemDeviceLeInfo ncclGetPeerDeviceLeInfo;
    "one-sided operations": ncclPutSignal ncclSignal ncclWaitSignal;
    "device communicators":
        ncclDevCommCreate ncclDevCommDestroy ncclLsaBarrierCreateRequirement
        ncclGinBarrierCreateRequirement ncclCftBarrierCreateRequirement ncclLLA2ACreateRequirement
        ncclGinOutboxCreateRequirement ncclGinInboxA2ACreateRequirement;
    "ranks that join late": ncclCommGetUniqueId ncclCommGrow;
    "memory that can be suspended": ncclCommSuspend ncclCommResume ncclCommMemStats;
    "table of NCCL's parameters":
        ncclParamBind ncclParamGet ncclParamGetStr ncclParamGetParameter ncclParamGetAllParameterKeys
        ncclParamGetI8 ncclParamGetI16 ncclParamGetI32 ncclParamGetI64
        ncclParamGetU8 ncclParamGetU16 ncclParamGetU32 ncclParamGetU64;
    {
        // As in NCCL, it ends the group and runs nothing.
        fn ncclGroupSimulateEnd() {
            let failure = Failure::unsupported("estimates of time");
            grouping::poison(&failure);
            grouping::end().and(Err(failure))
        }

        fn ncclLLA2ACalcSlots() -> c_int {
            entry::publish("ncclLLA2ACalcSlots", &Failure::unsupported("device communicators"));
            0
        }

        fn ncclParamDumpAll() -> () {
            entry::publish("ncclParamDumpAll", &Failure::unsupported("table of NCCL's parameters"));
        }

        fn ncclResetDebugInit() -> () {
            entry::publish("ncclResetDebugInit", &Failure::unsupported("way to change NCCL_DEBUG later"));
        }
    }
}
