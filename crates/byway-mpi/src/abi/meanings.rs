//! What the constants stand for.

use std::ffi::c_int;

use byway_mpi_core::{Basic, Builtin, Class, Number, Peer, Result, Root};

use super::constants::*;
use super::counts::{natural, signed};
use super::handles::{Datatype, Op};

#[inline(always)]
pub fn peer(rank: c_int) -> Result<Peer> {
    match rank {
        0.. => Ok(Peer::Rank(rank as usize)),
        MPI_ANY_SOURCE => Ok(Peer::Any),
        MPI_PROC_NULL => Ok(Peer::Null),
        _ => Err(Class::Rank.because(format!("a rank cannot be {rank}"))),
    }
}

/// The reverse of [`peer`].
#[inline(always)]
pub fn rank_of(peer: Peer) -> c_int {
    match peer {
        Peer::Rank(rank) => signed(rank),
        Peer::Any => MPI_ANY_SOURCE,
        Peer::Null => MPI_PROC_NULL,
    }
}

/// One that names a process.
pub fn proper_rank(rank: c_int) -> Result<usize> {
    natural(rank, Class::Rank, "a rank")
}

pub fn rank_or_undefined(rank: Option<usize>) -> c_int {
    rank.map_or(MPI_UNDEFINED, signed)
}

#[inline(always)]
pub fn root_of(root: c_int) -> Result<Root> {
    match root {
        MPI_ROOT => Ok(Root::Own),
        MPI_PROC_NULL => Ok(Root::Null),
        _ => natural(root, Class::Root, "a root").map(Root::Rank),
    }
}

#[inline(always)]
pub fn send_tag(tag: c_int) -> Result<u32> {
    natural(tag, Class::Tag, "a tag").map(|tag| tag as u32)
}

#[inline(always)]
pub fn receive_tag(tag: c_int) -> Result<Option<u32>> {
    (tag != MPI_ANY_TAG).then(|| send_tag(tag)).transpose()
}

#[inline(always)]
pub fn builtin(op: Op) -> Option<Builtin> {
    Some(match op {
        MPI_MAX => Builtin::Max,
        MPI_MIN => Builtin::Min,
        MPI_SUM => Builtin::Sum,
        MPI_PROD => Builtin::Product,
        MPI_LAND => Builtin::LogicalAnd,
        MPI_BAND => Builtin::And,
        MPI_LOR => Builtin::LogicalOr,
        MPI_BOR => Builtin::Or,
        MPI_LXOR => Builtin::LogicalXor,
        MPI_BXOR => Builtin::Xor,
        MPI_MINLOC => Builtin::MinLoc,
        MPI_MAXLOC => Builtin::MaxLoc,
        MPI_REPLACE => Builtin::Replace,
        MPI_NO_OP => Builtin::NoOp,
        _ => return None,
    })
}

/// What a predefined datatype holds.
pub fn basic(datatype: Datatype) -> Option<Basic> {
    use Basic::{Complex, Logical, Pair};
    use Number::*;
    let plain = Basic::Number;
    Some(match datatype {
        MPI_CHAR if std::ffi::c_char::MIN == 0 => plain(U8),
        MPI_CHAR | MPI_SIGNED_CHAR | MPI_INT8_T | MPI_INTEGER1 | MPI_CHARACTER => plain(I8),
        MPI_SHORT | MPI_INT16_T | MPI_INTEGER2 => plain(I16),
        MPI_INT | MPI_INT32_T | MPI_INTEGER | MPI_INTEGER4 => plain(I32),
        MPI_LONG_LONG_INT | MPI_INT64_T | MPI_INTEGER8 | MPI_AINT | MPI_OFFSET | MPI_COUNT => {
            plain(I64)
        }
        MPI_INTEGER16 => plain(I128),
        MPI_UNSIGNED_CHAR | MPI_UINT8_T | MPI_BYTE | MPI_PACKED => plain(U8),
        MPI_UNSIGNED_SHORT | MPI_UINT16_T => plain(U16),
        MPI_UNSIGNED | MPI_UINT32_T => plain(U32),
        MPI_UNSIGNED_LONG_LONG | MPI_UINT64_T => plain(U64),
        MPI_LONG => plain(Long),
        MPI_UNSIGNED_LONG => plain(UnsignedLong),
        MPI_WCHAR => plain(WideChar),
        MPIX_C_FLOAT16 | MPI_REAL2 => plain(F16),
        MPIX_BFLOAT16 => plain(Bf16),
        MPI_FLOAT | MPI_REAL | MPI_REAL4 => plain(F32),
        MPI_DOUBLE | MPI_DOUBLE_PRECISION | MPI_REAL8 => plain(F64),
        MPI_REAL16 => plain(F128),
        MPI_LONG_DOUBLE => plain(LongDouble),
        MPI_C_BOOL | MPI_CXX_BOOL | MPI_LOGICAL1 => Logical(U8),
        MPI_LOGICAL2 => Logical(U16),
        MPI_LOGICAL | MPI_LOGICAL4 => Logical(U32),
        MPI_LOGICAL8 => Logical(U64),
        MPI_LOGICAL16 => Logical(I128),
        MPI_COMPLEX4 => Complex(F16),
        MPI_C_FLOAT_COMPLEX | MPI_CXX_FLOAT_COMPLEX | MPI_COMPLEX | MPI_COMPLEX8 => Complex(F32),
        MPI_C_DOUBLE_COMPLEX | MPI_CXX_DOUBLE_COMPLEX | MPI_DOUBLE_COMPLEX | MPI_COMPLEX16 => {
            Complex(F64)
        }
        MPI_C_LONG_DOUBLE_COMPLEX | MPI_CXX_LONG_DOUBLE_COMPLEX => Complex(LongDouble),
        MPI_COMPLEX32 => Complex(F128),
        MPI_SHORT_INT => Pair(I16, I32),
        MPI_2INT | MPI_2INTEGER => Pair(I32, I32),
        MPI_LONG_INT => Pair(Long, I32),
        MPI_FLOAT_INT => Pair(F32, I32),
        MPI_DOUBLE_INT => Pair(F64, I32),
        MPI_LONG_DOUBLE_INT => Pair(LongDouble, I32),
        MPI_2REAL => Pair(F32, F32),
        MPI_2DOUBLE_PRECISION => Pair(F64, F64),
        _ => return None,
    })
}

pub fn code_of(class: Class) -> c_int {
    match class {
        Class::Arg => MPI_ERR_ARG,
        Class::Base => MPI_ERR_BASE,
        Class::Buffer => MPI_ERR_BUFFER,
        Class::Comm => MPI_ERR_COMM,
        Class::Count => MPI_ERR_COUNT,
        Class::Dims => MPI_ERR_DIMS,
        Class::Disp => MPI_ERR_DISP,
        Class::Group => MPI_ERR_GROUP,
        Class::Info => MPI_ERR_INFO,
        Class::InfoKey => MPI_ERR_INFO_KEY,
        Class::InfoNokey => MPI_ERR_INFO_NOKEY,
        Class::InfoValue => MPI_ERR_INFO_VALUE,
        Class::InStatus => MPI_ERR_IN_STATUS,
        Class::Intern => MPI_ERR_INTERN,
        Class::Keyval => MPI_ERR_KEYVAL,
        Class::Locktype => MPI_ERR_LOCKTYPE,
        Class::NoMem => MPI_ERR_NO_MEM,
        Class::NotSame => MPI_ERR_NOT_SAME,
        Class::Op => MPI_ERR_OP,
        Class::Other => MPI_ERR_OTHER,
        Class::ProcAborted => MPI_ERR_PROC_ABORTED,
        Class::Rank => MPI_ERR_RANK,
        Class::Request => MPI_ERR_REQUEST,
        Class::RmaAttach => MPI_ERR_RMA_ATTACH,
        Class::RmaFlavor => MPI_ERR_RMA_FLAVOR,
        Class::RmaRange => MPI_ERR_RMA_RANGE,
        Class::RmaShared => MPI_ERR_RMA_SHARED,
        Class::RmaSync => MPI_ERR_RMA_SYNC,
        Class::Root => MPI_ERR_ROOT,
        Class::Size => MPI_ERR_SIZE,
        Class::Tag => MPI_ERR_TAG,
        Class::Topology => MPI_ERR_TOPOLOGY,
        Class::Truncate => MPI_ERR_TRUNCATE,
        Class::Type => MPI_ERR_TYPE,
        Class::UnsupportedDatarep => MPI_ERR_UNSUPPORTED_DATAREP,
        Class::UnsupportedOperation => MPI_ERR_UNSUPPORTED_OPERATION,
        Class::Win => MPI_ERR_WIN,
        Class::Program(code) => code,
    }
}
