//! The ring's bytes: a record is read only once it is whole, and its place is used again only once
//! the reader has let go.

use loom::thread;

use crate::ring::{BULK_LEN, CELLS, INLINE, Reader};
use crate::{explore, fill, new_ring};

const HEAD: [u64; 4] = [1, 2, 3, 4];

/// Appends up to `most` bytes, and returns how many had come.
fn read(reader: &mut Reader, got: &mut Vec<u8>, most: usize) -> usize {
    let mut into = vec![0; most];
    let count = reader.read(&mut into, || ()).unwrap();
    got.extend(&into[..count]);
    count
}

#[test]
fn records_arrive_whole_and_in_order() {
    const LENS: [usize; 3] = [8, 1000, INLINE];
    explore::<4>(|| {
        let (mut writer, mut reader) = new_ring();
        let records = LENS.map(|len| vec![len as u8; len]);
        let sent = records.concat();
        let writer = thread::spawn(move || {
            for record in records {
                assert_eq!(writer.write(&record[..4], &record[4..]), record.len());
            }
        });
        let mut got = Vec::new();
        // The first read may end within a record.
        let early = read(&mut reader, &mut got, 500) + read(&mut reader, &mut got, 2000);
        writer.join().unwrap();
        read(&mut reader, &mut got, 2000);
        assert_eq!(got, sent);
        (0..=3).position(|count| LENS[..count].iter().sum::<usize>() == early).unwrap()
    });
}

#[test]
fn the_short_cuts_pass_a_whole_frame() {
    for len in [8, 1000] {
        explore::<2>(move || {
            let (mut writer, mut reader) = new_ring();
            let writer = thread::spawn(move || {
                assert!(writer.has_room(len) && writer.write_whole(HEAD, &vec![9; len], len));
            });
            let mut catch = || {
                let (head, stretch) = reader.peek::<4>(1)?;
                let mut body = vec![0; stretch.len()];
                reader.take(stretch, &mut body);
                Some((head, body))
            };
            let early = catch();
            writer.join().unwrap();
            let way = usize::from(early.is_some());
            assert_eq!(early.or_else(&mut catch), Some((HEAD, vec![9; len])));
            assert_eq!(catch(), None);
            way
        });
    }
}

/// The reader makes room in a ring full of `records` of `len` bytes, while the writer wants more.
fn second_lap(len: usize, records: usize) {
    explore::<2>(move || {
        let (mut writer, mut reader) = new_ring();
        assert_eq!(fill(&mut writer, len), records);
        let writer = thread::spawn(move || writer.write(&[], &vec![0xaa; len]) / len);
        let mut got = Vec::new();
        read(&mut reader, &mut got, (records + 1) * len);
        let added = writer.join().unwrap();
        read(&mut reader, &mut got, len);
        let numbers = (0..records).map(|number| number as u8).chain(vec![0xaa; added]);
        assert!(got == numbers.map(|number| vec![number; len]).collect::<Vec<_>>().concat());
        added
    });
}

#[test]
fn a_cell_is_used_again_only_after_it_was_read() {
    second_lap(8, CELLS);
}

#[test]
fn bulk_bytes_are_used_again_only_after_they_were_read() {
    second_lap(16 << 10, BULK_LEN / (16 << 10));
}

/// The writer fills all the room that it is told of, up to the record that is being read.
#[test]
fn room_ends_before_a_record_that_is_half_read() {
    for len in [8, 16 << 10] {
        explore::<2>(move || {
            let (mut writer, mut reader) = new_ring();
            let quarter = fill(&mut writer, len) / 4;
            read(&mut reader, &mut Vec::new(), (quarter - 1) * len + len / 2);
            let writer = thread::spawn(move || fill(&mut writer, len));
            let mut got = Vec::new();
            read(&mut reader, &mut got, len);
            assert!(got == [quarter - 1, quarter].map(|it| vec![it as u8; len / 2]).concat());
            let added = writer.join().unwrap();
            assert!(added == 0 || added == quarter);
            added / quarter
        });
    }
}

#[test]
fn the_short_cuts_share_the_ring_by_the_same_rule() {
    explore::<2>(|| {
        let (mut writer, mut reader) = new_ring();
        let mut put = move |number| writer.has_room(0) && writer.write_whole([number; 4], &[], 0);
        let filled = (0..).take_while(|&number| put(number)).count() as u64;
        // The ninth record is the first to need a cell that was used before.
        let writer = thread::spawn(move || (filled..filled + 9).all(&mut put));
        for number in 0..CELLS as u64 / 4 {
            let (head, stretch) = reader.peek::<4>(0).unwrap();
            assert_eq!(head, [number; 4]);
            reader.take(stretch, &mut []);
        }
        writer.join().unwrap().into()
    });
}
