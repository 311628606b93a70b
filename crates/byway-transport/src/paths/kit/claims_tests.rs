//! Claims on real memory. These tests stand apart because `tests/loom` includes `claims.rs`.

use std::sync::atomic::Ordering::SeqCst;

use byway_sys::os::Mapping;

use super::claims::*;

fn table() -> (Grants, Claims) {
    let table = Mapping::private(TABLE_LEN).unwrap();
    (Grants::new(table.clone()), Claims(table))
}

#[test]
fn racing_ends_take_every_chunk_once() {
    let (mut grants, claims) = table();
    let grant = grants.open(200_000, 1).unwrap();
    let mut chunks = vec![0];
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let claimed = std::iter::from_fn(|| claims.claim(grant, |_| [0, 0]).map(|c| c.0));
            claimed.inspect(|_| claims.settle(grant, true)).collect::<Vec<_>>()
        });
        chunks.extend(std::iter::from_fn(|| grants.take(grant)));
        chunks.extend(writer.join().unwrap());
    });
    chunks.sort_unstable();
    assert!(chunks.into_iter().eq(0..200_000));
    assert_eq!(grants.writing(grant), Writing::Finished);
}

#[test]
fn revoking_disarms_a_claim_and_keeps_its_slot_until_it_settles() {
    let (mut grants, claims) = table();
    let grant = grants.open(4, 0).unwrap();
    let (index, range) = claims.claim(grant, |index| [index as u64, 99]).unwrap();
    assert_eq!((index, range[1].load(SeqCst)), (3, 99));
    grants.revoke(grant);
    assert_eq!((range[1].load(SeqCst), grants.writing(grant)), (0, Writing::Unfinished));
    grants.close(grant);
    assert_eq!(std::iter::from_fn(|| grants.open(1, 0)).count(), SLOTS - 1);

    claims.settle(grant, false);
    assert_eq!(grants.writing(grant), Writing::Failed);
    assert_eq!(grants.open(4, 0).unwrap().slot, grant.slot);
    assert!(claims.claim(grant, |_| [0, 0]).is_none(), "a past grant claimed a new one's chunk");
}
