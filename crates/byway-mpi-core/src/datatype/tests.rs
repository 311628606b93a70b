use super::*;

/// A datatype, and its type map written out as the offset of each byte.
struct Modelled(Datatype, Vec<i64>);

fn offsets(datatype: &Datatype, count: usize) -> Vec<i64> {
    let mut all = Vec::new();
    datatype.walk(0, count, |Runs { start, len, count, stride }| {
        all.extend((0..count as i64).flat_map(|at| (start + at * stride..).take(len)));
    });
    all
}

impl Modelled {
    fn items(&self, start: i64, count: usize) -> impl Iterator<Item = i64> {
        let item = move |at| self.1.iter().map(move |byte| start + at * self.0.extent() + byte);
        (0..count as i64).flat_map(item)
    }

    fn random(rng: &mut fastrand::Rng, depth: u32) -> Self {
        if depth == 0 {
            let number = rng.choice([Number::I8, Number::I16, Number::F64]).unwrap();
            return Self(
                Datatype::predefined(Basic::Number(number)),
                (0..number.size() as i64).collect(),
            );
        }
        let old = Self::random(rng, depth - 1);
        let step =
            |rng: &mut fastrand::Rng| rng.i64(-2..5) * if rng.bool() { old.0.extent() } else { 3 };
        match rng.u8(..3) {
            0 => {
                let (count, len, stride) = (rng.usize(..4), rng.usize(..4), step(rng));
                let map = (0..count as i64).flat_map(|at| old.items(at * stride, len)).collect();
                Self(old.0.strided(count, len, stride).unwrap(), map)
            }
            1 => Self(old.0.resized(step(rng), step(rng)).unwrap(), old.1),
            _ => {
                let other = Self::random(rng, depth - 1);
                let parts = [&old, &other, &old].map(|it| (step(rng), rng.usize(..3), it));
                let map = parts.iter().flat_map(|&(at, count, it)| it.items(at, count)).collect();
                let parts =
                    parts.map(|(offset, count, it)| Part { offset, count, datatype: &it.0 });
                Self(Datatype::listed(parts, rng.bool()).unwrap(), map)
            }
        }
    }
}

#[test]
fn any_datatype_walks_its_type_map() {
    for seed in 0..5000 {
        let model = Modelled::random(&mut fastrand::Rng::with_seed(seed), 1 + seed as u32 % 4);
        let (datatype, count) = (&model.0, seed as usize / 4 % 4);
        let expected: Vec<_> = model.items(0, count).collect();
        assert_eq!(offsets(datatype, count), expected, "seed {seed}");
        assert_eq!(datatype.size(), model.1.len());
        if let Some((&first, &last)) = expected.iter().min().zip(expected.iter().max()) {
            assert_eq!(datatype.reach(count).unwrap(), (first, last + 1 - first), "seed {seed}");
            let is_one_run = expected.iter().copied().eq(first..first + expected.len() as i64);
            assert!(is_one_run || !datatype.is_contiguous(count), "seed {seed}");
        }
        let mut runs = Vec::new();
        datatype.walk(0, count, |it| runs.push(it));
        assert_eq!(offsets(&Datatype::of_runs(&runs).unwrap(), 1), expected, "seed {seed}");
        for elements in (0..7).filter(|_| datatype.size() > 0) {
            assert_eq!(datatype.elements_in(datatype.len_of(elements)), Some(elements));
        }
    }
}

#[test]
fn a_cyclic_share_ends_in_a_short_block() {
    let byte = Datatype::predefined(Basic::Number(Number::U8));
    let share = |place| Axis::share(11, Distribution::Cyclic(Some(3)), place, 2).unwrap();
    assert_eq!(offsets(&byte.array([share(0)]).unwrap(), 1), [0, 1, 2, 6, 7, 8]);
    let rows = byte.array([share(1), Axis::range(3, 1, 1).unwrap()]).unwrap();
    assert_eq!((offsets(&rows, 1), rows.extent()), (vec![14, 15, 16, 20, 21], 33));
}

#[test]
fn sizes_past_64_bits_and_endless_nesting_are_errors() {
    let byte = Datatype::predefined(Basic::Number(Number::U8));
    let huge = byte.strided(1 << 31, 1 << 31, 1 << 31).unwrap();
    assert_eq!((huge.size(), huge.is_contiguous(1)), (1 << 62, true));
    assert!(huge.strided(1, 2, 0).is_err() && byte.strided(3, 1, i64::MAX).is_err());
    assert!((0..=DEEPEST).try_fold(byte, |it, _| it.strided(1, 1, 0)).is_err());
}

/// A walk through every member of every member would take 2^50 steps.
#[test]
fn a_datatype_that_doubles_at_each_level_is_measured_at_once() {
    let [byte, long] = [Number::U8, Number::Long].map(|it| Datatype::predefined(Basic::Number(it)));
    let doubled = (0..50).fold(byte, |old, _| {
        let parts = [&old, &long, &old].map(|datatype| Part { offset: 0, count: 1, datatype });
        Datatype::listed(parts, false).unwrap()
    });
    assert_eq!(doubled.external_size(), (5 << 50) - 4);
    assert_eq!((doubled.elements_in(10), doubled.len_of(3)), (Some(3), 10));
}
