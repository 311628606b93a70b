//! Teams, and their barriers and collectives.

use std::ffi::{c_int, c_long, c_void};

use byway::front::to_stderr;
use byway::heap::{Heap, Operands, WORLD, misuse};
use byway::{Collective, Element, ErrorKind, Reduction, Result};

use crate::access::on;
use crate::entry::{export, heap};
use crate::start;

const INVALID: c_int = -1;

fn ask(team: c_int, question: impl FnOnce(&[usize], usize) -> Option<usize>) -> Result<c_int> {
    Ok(heap()?.with_team(team, question).flatten().map_or(INVALID, |it| it as c_int))
}

/// Sets `team`, and gives what the function returns.
fn split(
    heap: &Heap,
    parent: c_int,
    color: Option<i64>,
    key: i64,
    team: &mut c_int,
) -> Result<c_int> {
    match heap.split(parent, color.map(|it| it as u64), key) {
        Ok(made) => *team = made.map_or(INVALID, |it| it as c_int),
        Err(error) if error.kind() == ErrorKind::Limit => return Ok(refuse(error)),
        Err(error) => return Err(error),
    }
    Ok(0)
}

fn refuse(why: impl std::fmt::Display) -> c_int {
    to_stderr(format_args!("a team cannot be split: {why}"));
    1
}

/// This rank's place in a team, and its size.
fn place_in(heap: &Heap, team: c_int) -> Option<(i64, i64)> {
    heap.with_team(team, |members, own| (own as i64, members.len() as i64))
}

fn element(kind: c_int, width: usize) -> Option<Element> {
    use Element::*;
    let by_width = |elements: [Element; 4]| elements.get(width.ilog2() as usize).copied();
    match kind as u8 {
        b'i' => by_width([I8, I16, I32, I64]),
        b'u' => by_width([U8, U16, U32, U64]),
        b'f' => by_width([Opaque, F16, F32, F64]),
        _ => Some(Bf16),
    }
}

fn collective(number: c_int, argument: c_int) -> Option<Collective<'static>> {
    use Reduction::*;
    let reduction = || [Sum, Product, Min, Max, And, Or, Xor].get(argument as usize).copied();
    Some(match number {
        0 => Collective::Broadcast { root: usize::try_from(argument).ok()? },
        1 => Collective::AllGather { counts: None },
        2 => Collective::AllToAll { counts: None },
        3 => Collective::AllReduce { reduction: reduction()? },
        _ => Collective::ReduceScatter { reduction: reduction()?, counts: None },
    })
}

export! {
    fn byway_nvshmem_team_size(team: c_int) -> c_int {
        ask(team, |members, _| Some(members.len()))
    }

    fn byway_nvshmem_team_place(team: c_int) -> c_int {
        ask(team, |_, own| Some(own))
    }

    fn byway_nvshmem_translate(from: c_int, place: c_int, to: c_int) -> c_int {
        let rank = ask(from, |members, _| members.get(place as usize).copied())?;
        ask(to, |members, _| members.iter().position(|&it| it as c_int == rank))
    }

    fn nvshmem_team_split_strided(
        parent: c_int, start: c_int, stride: c_int, size: c_int, _config: *const c_void, _mask: c_long,
        team: &mut c_int,
    ) -> c_int {
        *team = INVALID;
        let (heap, [start, stride, size]) = (heap()?, [start, stride, size].map(i64::from));
        let Some((own, ranks)) = place_in(&heap, parent) else { return Ok(1) };
        let fits = [start, start + stride * (size - 1)].iter().all(|it| (0..ranks).contains(it));
        if size < 1 || !fits || (stride == 0 && size > 1) {
            return Ok(refuse(format_args!("{size} ranks from {start} with stride {stride} are not in a team of {ranks}")));
        }
        let place = (0..size).find(|at| start + at * stride == own);
        split(&heap, parent, place.map(|_| 0), place.unwrap_or(0), team)
    }

    fn nvshmem_team_split_2d(
        parent: c_int, width: c_int, _row_config: *const c_void, _row_mask: c_long, row: &mut c_int,
        _column_config: *const c_void, _column_mask: c_long, column: &mut c_int,
    ) -> c_int {
        (*row, *column) = (INVALID, INVALID);
        let (heap, width) = (heap()?, i64::from(width));
        let Some((own, _)) = place_in(&heap, parent) else { return Ok(1) };
        if width < 1 {
            return Ok(refuse(format_args!("its rows cannot have {width} ranks")));
        }
        Ok(split(&heap, parent, Some(own / width), own, row)? | split(&heap, parent, Some(own % width), own, column)?)
    }

    fn nvshmem_team_destroy(team: c_int) {
        if team == INVALID { Ok(()) } else { heap()?.dissolve(team) }
    }

    fn byway_nvshmem_barrier(team: c_int, quiets: c_int, stream: Option<&usize>) {
        let heap = heap()?;
        match stream {
            _ if team as usize != WORLD => {}
            Some(_) if heap.state().is_some() => {}
            Some(_) => start::open(&heap)?,
            None => start::open_if_chosen(&heap)?,
        }
        match on(&heap, stream)? {
            Some(on) if quiets != 0 => on.quiet().and_then(|()| heap.barrier_on(&on, team)),
            Some(on) => heap.barrier_on(&on, team),
            None if quiets != 0 => heap.quiet().and_then(|()| heap.barrier(team)),
            None => heap.barrier(team),
        }
    }

    fn byway_nvshmem_collective(
        number: c_int, argument: c_int, team: c_int, output: u64, input: u64, count: usize, kind: c_int,
        width: usize, stream: Option<&usize>,
    ) {
        let heap = heap()?;
        let (Some(collective), Some(element)) = (collective(number, argument), element(kind, width)) else {
            return Err(misuse(format!("a broadcast on rank {} named rank {argument} as its root", heap.rank())));
        };
        let operands = Operands { output, input, element, count };
        match on(&heap, stream)? {
            Some(on) => heap.run_on(&on, team, collective, operands),
            None => heap.run(team, collective, operands),
        }
    }
}
