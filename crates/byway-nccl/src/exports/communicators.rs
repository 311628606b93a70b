//! The functions that ask about a communicator, or end it.

use std::ffi::c_int;

use crate::abi::*;
use crate::arguments::{out, versioned};
use crate::comm::Comm;
use crate::entry::{self, export};
use crate::failure::{Failure, Result};

fn answer(comm: ncclComm_t, to: Out<c_int>, name: &str, ask: fn(&Comm) -> Result<usize>) -> Result {
    let value = ask(&*Comm::find(comm)?)?;
    out(to, name)?.write(value as c_int);
    Ok(())
}

/// As in NCCL, ending a null communicator does nothing.
fn end(comm: ncclComm_t, how: impl FnOnce(ncclComm_t) -> Result) -> Result {
    if comm == 0 { Ok(()) } else { how(comm) }
}

/// All ranks. It has none if there is no such communicator.
fn everyone(comm: ncclComm_t) -> ncclTeam_t {
    let team = |comm: &Comm| {
        let group = comm.group().ok()?;
        Some(ncclTeam_t { nRanks: group.size() as c_int, rank: group.rank() as c_int, stride: 1 })
    };
    Comm::find(comm).ok().and_then(|comm| team(&comm)).unwrap_or_default()
}

/// The ranks whose memory a program's own kernels can reach.
const ALONE: ncclTeam_t = ncclTeam_t { nRanks: 1, rank: 0, stride: 1 };

/// The number of a team's rank in `whole`, to which this rank belongs too.
fn renumber(team: ncclTeam_t, rank: c_int, whole: ncclTeam_t) -> c_int {
    rank.wrapping_sub(team.rank).wrapping_mul(team.stride).wrapping_add(whole.rank)
}

export! {
    fn ncclCommCount(comm: ncclComm_t, count: Out<c_int>) {
        answer(comm, count, "count", |comm| Ok(comm.group()?.size()))
    }

    fn ncclCommUserRank(comm: ncclComm_t, rank: Out<c_int>) {
        answer(comm, rank, "rank", |comm| Ok(comm.group()?.rank()))
    }

    fn ncclCommCuDevice(comm: ncclComm_t, device: Out<c_int>) {
        answer(comm, device, "device", |comm| Ok(comm.context.ordinal()))
    }

    fn ncclCommGetAsyncError(comm: ncclComm_t, error: Out<ncclResult_t>) {
        let state = Comm::find(comm)?.state();
        out(error, "asyncError")?.write(match state {
            Ok(()) => ncclSuccess,
            Err(failure) if failure.code == ncclInProgress => ncclInProgress,
            Err(failure) => entry::publish("the communicator has failed", &failure),
        });
        Ok(())
    }

    fn ncclCommQueryProperties(comm: ncclComm_t, properties: Ptr<ncclCommProperties_t>) {
        let comm = Comm::find(comm)?;
        let group = comm.group()?;
        // SAFETY: the program's promise.
        let given = unsafe { versioned(properties, "NCCL_COMM_PROPERTIES_INITIALIZER") }?;
        let head = given.ok_or_else(|| Failure::null("props"))?.head;
        let [rank, nRanks, cudaDev] =
            [group.rank(), group.size(), comm.context.ordinal()].map(|it| it as c_int);
        // SAFETY: it has `size` bytes, which are at least those of the fields.
        unsafe {
            properties.cast::<u8>().write_bytes(0, head.size);
            properties.write(ncclCommProperties_t { head, rank, nRanks, cudaDev, nvmlDev: -1 });
        }
        Ok(())
    }

    fn ncclCommFinalize(comm: ncclComm_t) {
        end(comm, |comm| Comm::find(comm)?.finalize())
    }

    fn ncclCommRevoke(comm: ncclComm_t, flags: c_int) {
        if flags != NCCL_REVOKE_DEFAULT {
            return Err(Failure::argument(format!("there are no revoke flags {flags:#x}")));
        }
        end(comm, |comm| Comm::find(comm)?.revoke())
    }

    fn ncclCommDestroy(comm: ncclComm_t) {
        end(comm, Comm::destroy)
    }

    fn ncclCommAbort(comm: ncclComm_t) {
        end(comm, Comm::abort)
    }

    fn ncclTeamWorld(comm: ncclComm_t) -> ncclTeam_t {
        everyone(comm)
    }

    fn ncclTeamRail(comm: ncclComm_t) -> ncclTeam_t {
        everyone(comm)
    }

    fn ncclTeamLsa(_comm: ncclComm_t) -> ncclTeam_t {
        ALONE
    }

    fn ncclTeamCft(_comm: ncclComm_t, _mode: ncclCftTeamMode_t) -> ncclTeam_t {
        ALONE
    }

    fn ncclTeamCftMultimem(_comm: ncclComm_t) -> ncclTeam_t {
        ALONE
    }

    fn ncclTeamRankToWorld(comm: ncclComm_t, team: ncclTeam_t, rank: c_int) -> c_int {
        renumber(team, rank, everyone(comm))
    }

    fn ncclTeamRankToLsa(_comm: ncclComm_t, team: ncclTeam_t, rank: c_int) -> c_int {
        renumber(team, rank, ALONE)
    }
}
