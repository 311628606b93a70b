//! Grants and claims: each chunk has one owner, and a buffer is handed back only once the writer
//! has let go.

use std::sync::atomic::Ordering::Relaxed;

use loom::thread::{self, JoinHandle};

use crate::claims::{Claims, Grant, Grants, SLOTS, TABLE_LEN, Writing};
use crate::explore;
use crate::sharing::Mapping;

const CHUNKS: usize = 2;
const CHUNK: usize = 64;

fn new_table() -> (Mapping, Grants) {
    let table = Mapping::new(TABLE_LEN, TABLE_LEN, |offset| offset % (TABLE_LEN / SLOTS) < 32);
    (table.clone(), Grants::new(table))
}

fn new_buffer() -> Mapping {
    let buffer = Mapping::new(CHUNKS * CHUNK, 0, |_| false);
    buffer.write(0, &[0; CHUNKS * CHUNK]);
    buffer
}

fn range(index: usize) -> [u64; 2] {
    [(index * CHUNK) as u64, CHUNK as u64]
}

/// Writes ones to all that it can claim, as far as the range words say. Returns how many chunks.
fn spawn_writer(table: &Mapping, grant: Grant, buffer: &Mapping) -> JoinHandle<usize> {
    let (claims, buffer) = (Claims(table.clone()), buffer.clone());
    thread::spawn(move || {
        let write = || {
            let (_, words) = claims.claim(grant, range)?;
            let [at, len] = words.each_ref().map(|word| word.load(Relaxed) as usize);
            buffer.write(at, &vec![1; len]);
            claims.settle(grant, len == CHUNK);
            Some(())
        };
        std::iter::from_fn(write).count()
    })
}

#[test]
fn a_finished_grant_has_every_chunk_from_one_end() {
    explore::<{ CHUNKS + 1 }>(|| {
        let ((table, mut grants), buffer) = (new_table(), new_buffer());
        let grant = grants.open(CHUNKS, 0).unwrap();
        let writer = spawn_writer(&table, grant, &buffer);
        let taken = std::iter::from_fn(|| grants.take(grant));
        let own = taken.inspect(|index| buffer.write(index * CHUNK, &[2; CHUNK])).count();
        let check_if_finished = || {
            let finished = grants.writing(grant) == Writing::Finished;
            if finished {
                let mut bytes = [0; CHUNKS * CHUNK];
                buffer.read(0, &mut bytes);
                assert!(
                    bytes.iter().enumerate().all(|(at, &b)| b == 1 + u8::from(at < own * CHUNK))
                );
            }
            finished
        };
        check_if_finished();
        assert_eq!(writer.join().unwrap() + own, CHUNKS);
        assert!(check_if_finished());
        own
    });
}

#[test]
fn a_revoked_buffer_is_free_once_no_claim_is_open() {
    explore::<3>(|| {
        let ((table, mut grants), buffer) = (new_table(), new_buffer());
        let grant = grants.open(CHUNKS, 0).unwrap();
        let writer = spawn_writer(&table, grant, &buffer);
        grants.revoke(grant);
        let free = grants.writing(grant) != Writing::Unfinished;
        if free {
            buffer.write(0, &[3; CHUNKS * CHUNK]);
        }
        let claimed = writer.join().unwrap();
        assert_ne!(grants.writing(grant), Writing::Unfinished);
        if free { claimed.min(1) } else { 2 }
    });
}

/// The end of the writer's thread stands for its being seen stopped with a chunk claimed.
#[test]
fn a_writer_that_halts_after_its_claim_is_disarmed() {
    explore::<2>(|| {
        let (table, mut grants) = new_table();
        let grant = grants.open(1, 0).unwrap();
        let claims = Claims(table.clone());
        let writer = thread::spawn(move || claims.claim(grant, range).is_some());
        grants.revoke(grant);
        let claimed = writer.join().unwrap();
        assert_eq!(grants.writing(grant) == Writing::Unfinished, claimed);
        // The first slot's length is the table's fourth word.
        assert!(!claimed || table.word(24).load(Relaxed) == 0);
        claimed.into()
    });
}

#[test]
fn a_late_writer_does_not_disturb_the_next_grant_in_its_slot() {
    explore::<3>(|| {
        let ((table, mut grants), buffer) = (new_table(), new_buffer());
        let old = grants.open(1, 0).unwrap();
        assert_eq!(std::iter::from_fn(|| grants.open(1, 0)).count(), SLOTS - 1);
        let writer = spawn_writer(&table, old, &buffer);
        grants.revoke(old);
        grants.close(old);
        let new = grants.open(1, 0);
        if new.is_some() {
            buffer.write(0, &[3; CHUNK]);
        }
        let claimed = writer.join().unwrap();
        let Some(new) = new else { return 2 };
        assert_eq!((grants.take(new), grants.writing(new)), (Some(0), Writing::Finished));
        claimed
    });
}
