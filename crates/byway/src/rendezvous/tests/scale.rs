//! What a start costs a rank, counted in bytes and requests.

use std::sync::Mutex;

use super::*;
use crate::settings::MAX_SIZE;

const ADDRESS: [u8; 200] = [7; 200];
const SIZES: [usize; 3] = [256, 1024, MAX_SIZE];

fn member(rank: usize, size: usize) -> Membership {
    Membership { rank, size, place: None, secret: b"secret".into(), encrypt: None }
}

/// `cost` stays within `tables` times the table of addresses, and that ratio does not grow.
#[track_caller]
fn assert_linear(tables: f64, cost: impl Fn(usize) -> usize) {
    let ratios = SIZES.map(|size| cost(size) as f64 / (size * ADDRESS.len()) as f64);
    assert!(ratios.iter().all(|ratio| (1.0..tables).contains(ratio)), "{ratios:?}");
    assert!(ratios[2] < ratios[0] * 1.01, "{ratios:?}");
}

/// The bytes that the last rank sends and receives, and those that the host opens and seals.
fn hosted(size: usize) -> [usize; 2] {
    let host = member(0, size);
    let host = Bootstrap::new(&host, &ADDRESS, PATIENCE);
    let mut claims = claims::Claims::new(&host, [1; 16]);
    let (mut claimed, mut last) = (0, None);
    for rank in 1..size {
        assert!(claims.outcome().is_none());
        let member = member(rank, size);
        let client =
            client::Client::new(&Bootstrap::new(&member, &ADDRESS, PATIENCE), &[1; 16]).unwrap();
        claims.hear(&Frame::take(&mut client.claim()).unwrap());
        claimed += client.claim().len();
        last = Some(client);
    }
    let (client, answer) = (last.unwrap(), claims.outcome().unwrap().frame);
    let addresses = client.hear(&Frame::take(&mut &answer[..]).unwrap()).unwrap().unwrap();
    assert_eq!(addresses, vec![ADDRESS; size]);
    [GREETING_LEN + client.claim().len() + answer.len(), claimed + answer.len()]
}

#[test]
fn a_hosted_start_costs_a_rank_about_one_table() {
    assert_linear(1.2, |size| hosted(size)[0]);
    assert_linear(2.5, |size| hosted(size)[1]);
}

/// A launcher at which all other ranks have arrived.
struct Counting {
    entries: Vec<Vec<u8>>,
    barriers: usize,
    bytes: usize,
}

impl rounds::KeyValueSpace for Counting {
    fn post(&mut self, _: u64, entry: &[u8]) -> Result<(), Failure> {
        self.entries[0] = entry.to_vec();
        self.bytes += entry.len();
        Ok(())
    }

    fn wait(&mut self, _: Instant) -> Result<bool, Failure> {
        self.barriers += 1;
        Ok(true)
    }

    fn read(&mut self, _: u64, rank: usize) -> Result<Vec<u8>, Failure> {
        self.bytes += self.entries[rank].len();
        Ok(self.entries[rank].clone())
    }

    fn absentee(&mut self, _: u64, _: usize) -> Option<usize> {
        None
    }
}

#[test]
fn a_start_through_a_launcher_costs_a_rank_two_barriers_and_two_tables() {
    assert_linear(2.7, |size| {
        let members: Vec<_> = (0..size).map(|rank| member(rank, size)).collect();
        let bootstrap = |member| Bootstrap::new(member, &ADDRESS, PATIENCE);
        let entries = members.iter().map(|it| all_gather::entry(&bootstrap(it)).unwrap()).collect();
        let (own, space) = (bootstrap(&members[0]), Counting { entries, barriers: 0, bytes: 0 });
        let count = |rounds: &mut rounds::Rounds<Counting>| {
            assert_eq!(rounds.agree(&own)?, vec![ADDRESS; size]);
            assert_eq!(rounds.space.barriers, 2);
            Ok(rounds.space.bytes)
        };
        rounds::take_turn(&own, &Mutex::new(None), || Ok(space), count).unwrap()
    });
}
