//! The all-reduces of 8 bytes whose instructions `benches/record-cost` counts.
//!
//! One thread is both ranks. Rank 1 has always begun when rank 0 calls, so no counted call waits, and the count
//! does not depend on the machine's load.

use byway::{Collective, Reduction, World};

#[inline(never)]
fn counted(world: &World, value: &mut [f64; 1]) -> byway::Result<()> {
    std::hint::black_box(world.all_reduce(value, Reduction::Sum))
}

fn main() -> byway::Result<()> {
    let calls = std::env::args().nth(1).and_then(|it| it.parse().ok()).expect("a number of calls");
    let worlds = World::builder().paths("shm").strict(true).build_local(2)?;
    let sum = Collective::AllReduce { reduction: Reduction::Sum };
    for call in -1000..calls {
        let (mut other, mut value) = (worlds[1].start_in_place(sum, vec![2.0_f64]), [1.0]);
        match call {
            ..0 => worlds[0].all_reduce(&mut value, Reduction::Sum)?,
            _ => counted(&worlds[0], &mut value)?,
        }
        other.wait()?;
        assert_eq!(value, [3.0]);
    }
    Ok(())
}
