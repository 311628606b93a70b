//! Calls that are made back to back on one allocation, every byte of which is then checked.

use std::ops::Range;

use byway::{Group, OnStream, RawBuffer};
use byway_harness::cuda::Stream;
use byway_sys::cuda::GpuMemory;

use crate::case::{Call, Case, Kind};
use crate::reference;
use crate::support::gpu;
use crate::support::tensor::Place;

/// What guards, and outputs that nothing has written, hold.
const BLANK: u8 = 0xA5;
const GUARD: usize = 256;
/// Buffers take turns at these distances from an aligned address, differently on each rank.
const SKEWS: [usize; 7] = [0, 0, 4, 0, 1, 8, 0];

pub fn on<'a>(group: &'a Group, stream: &Stream) -> OnStream<'a> {
    // SAFETY: a test keeps its streams and buffers until their work has ended.
    unsafe { group.on_stream(stream.handle()) }
}

/// Waits for a stream, whose calls must have succeeded.
#[track_caller]
pub fn finish(group: &Group, stream: &Stream) {
    stream.synchronize();
    group.check().unwrap();
}

struct Placed {
    call: Call,
    input: Range<usize>,
    output: Range<usize>,
}

pub struct Workload {
    rank: usize,
    memory: GpuMemory,
    calls: Vec<Placed>,
    /// How often it has been loaded, which picks the data.
    round: u64,
}

impl Workload {
    /// Allocates and loads.
    pub fn new(group: &Group, place: Place, cases: &[Case]) -> Self {
        let (rank, size, mut end) = (group.rank(), group.size(), 0usize);
        let mut skews = SKEWS.iter().cycle().skip(rank);
        let mut reserve = |len: usize| {
            let start = end.next_multiple_of(GUARD) + GUARD + skews.next().unwrap();
            end = start + len;
            start
        };
        let place_one = |&case: &Case| {
            let call = Call { case, size };
            let lens = call.lens(rank);
            let starts = if case.in_place {
                let start = reserve(lens[0].max(lens[1]));
                call.offsets(rank).map(|offset| start + offset)
            } else {
                lens.map(&mut reserve)
            };
            let [input, output] = [0, 1].map(|it| starts[it]..starts[it] + lens[it]);
            Placed { call, input, output }
        };
        // A lone rank that sends before it receives may wait for itself.
        let possible = cases.iter().filter(|case| size > 1 || case.kind != Kind::Relay);
        let calls = possible.map(place_one).collect();
        let len = end + GUARD;
        let memory = match place {
            Place::Gpu(ordinal) => gpu(ordinal).alloc(len),
            Place::Pool(ordinal) => gpu(ordinal).alloc_pool(len),
            Place::Vmm(ordinal) => gpu(ordinal).alloc_vmm(len),
            Place::Managed(ordinal) => gpu(ordinal).alloc_managed(len),
            Place::Host => unreachable!("a workload is on a GPU"),
        };
        let mut workload = Self { rank, memory: memory.unwrap(), calls, round: 0 };
        workload.load();
        workload
    }

    pub fn len(&self) -> usize {
        self.calls.len()
    }

    fn seed(&self, nth: usize) -> u64 {
        self.round << 16 | nth as u64
    }

    /// The allocation before the calls.
    fn image(&self) -> Vec<u8> {
        let mut image = vec![BLANK; self.memory.len()];
        for (nth, Placed { call, input, .. }) in self.calls.iter().enumerate() {
            image[input.clone()].copy_from_slice(&call.input(self.seed(nth), self.rank));
        }
        image
    }

    /// Writes fresh inputs, and blanks everything else.
    pub fn load(&mut self) {
        self.round += 1;
        self.memory.write(0, &self.image()).unwrap();
    }

    /// The input, unless the call is in place, and the output or the one buffer.
    fn buffers(&self, nth: usize) -> (Option<RawBuffer>, RawBuffer) {
        let Placed { call: Call { case, .. }, input, output } = &self.calls[nth];
        let raw = |range: Range<usize>| {
            let address = self.memory.address() + range.start as u64;
            // SAFETY: the range is inside the allocation, which a test keeps until the call has ended.
            unsafe { RawBuffer::gpu(address, range.len()) }.of(case.element)
        };
        match case.in_place {
            true => (None, raw(input.start.min(output.start)..input.end.max(output.end))),
            false => (Some(raw(input.clone())), raw(output.clone())),
        }
    }

    pub fn enqueue_one(&self, nth: usize, on: OnStream) -> byway::Result<()> {
        let (call, tag, (input, output)) = (self.calls[nth].call, nth as u64, self.buffers(nth));
        let (next, previous) = (call.next(self.rank), call.previous(self.rank));
        match (call.case.kind, input) {
            (Kind::Barrier, _) => on.barrier(),
            (Kind::Ring, Some(input)) => {
                on.batch().send(input, next, tag).recv(output, previous, tag).run()
            }
            (Kind::Relay, Some(input)) if self.rank == 0 => {
                on.send(input, next, tag).and_then(|()| on.recv(output, previous, tag))
            }
            (Kind::Relay, Some(input)) => {
                on.recv(output, previous, tag).and_then(|()| on.send(input, next, tag))
            }
            (_, Some(input)) => call.with_collective(self.rank, |it| on.run(it, input, output)),
            (_, None) => call.with_collective(self.rank, |it| on.run_in_place(it, output)),
        }
    }

    pub fn try_enqueue(&self, group: &Group, stream: &Stream) -> byway::Result<()> {
        (0..self.len()).try_for_each(|nth| self.enqueue_one(nth, on(group, stream)))
    }

    #[track_caller]
    pub fn enqueue(&self, group: &Group, stream: &Stream) {
        self.try_enqueue(group, stream).unwrap();
    }

    /// Makes the calls, checks them, and loads again.
    #[track_caller]
    pub fn run(&mut self, group: &Group, stream: &Stream) {
        self.enqueue(group, stream);
        finish(group, stream);
        self.verify();
        self.load();
    }

    /// Makes the collectives by the group's blocking calls.
    pub fn block(&self, group: &Group) -> byway::Result<()> {
        self.calls.iter().enumerate().try_for_each(|(nth, placed)| {
            let (input, mut output) = self.buffers(nth);
            placed.call.with_collective(self.rank, |collective| match input {
                Some(input) => group.run(collective, &input, &mut output),
                None => group.run_in_place(collective, &mut output),
            })
        })
    }

    /// Starts all the collectives, and waits for their requests from the last to the first.
    pub fn request(&self, group: &Group) -> byway::Result<()> {
        let start = |(nth, placed): (usize, &Placed)| {
            let (input, output) = self.buffers(nth);
            placed.call.with_collective(self.rank, |collective| match input {
                Some(input) => (Some(group.start(collective, input, output)), None),
                None => (None, Some(group.start_in_place(collective, output))),
            })
        };
        let requests: Vec<_> = self.calls.iter().enumerate().map(start).collect();
        requests.into_iter().rev().try_for_each(|(apart, in_place)| {
            apart.map(|mut it| it.wait()).or(in_place.map(|mut it| it.wait())).unwrap().map(drop)
        })
    }

    pub fn contents(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.memory.len()];
        self.memory.read(0, &mut bytes).unwrap();
        bytes
    }

    /// Asserts that every output is right, and that nothing else was written.
    #[track_caller]
    pub fn verify(&self) {
        self.compare(|call, found, right| {
            reference::level_nans(call.case.element, found);
            reference::level_nans(call.case.element, right);
        });
    }

    /// Asserts that every output is filled with 0xFF, and that nothing else was written.
    #[track_caller]
    pub fn verify_failed(&self) {
        self.compare(|_, _, right| right.fill(0xFF));
    }

    /// Asserts that each output is either right or filled with 0xFF.
    #[track_caller]
    pub fn verify_right_or_failed(&self) {
        self.compare(|_, found, right| {
            if found.iter().all(|&byte| byte == 0xFF) {
                right.fill(0xFF);
            }
        });
    }

    /// `adjust` gets each call's output as it was found, and as it would be right.
    #[track_caller]
    fn compare(&self, adjust: impl Fn(Call, &mut [u8], &mut [u8])) {
        let (mut found, mut expected) = (self.contents(), self.image());
        for (nth, Placed { call, output, .. }) in self.calls.iter().enumerate() {
            let right = &mut expected[output.clone()];
            right.copy_from_slice(&call.output(self.seed(nth), self.rank));
            adjust(*call, &mut found[output.clone()], right);
        }
        if found == expected {
            return;
        }
        let at = (0..found.len()).find(|&at| found[at] != expected[at]).unwrap();
        let ends_after = |it: &&Placed| at < it.input.end.max(it.output.end) + GUARD / 2;
        let Placed { call, input, output } =
            self.calls.iter().find(ends_after).or(self.calls.last()).unwrap();
        let shown = at..found.len().min(at + 8);
        panic!(
            "rank {}, round {}: at {at} there is {:02x?}, not {:02x?}, near input {input:?} and \
             output {output:?} of {call:?}",
            self.rank,
            self.round,
            &found[shown.clone()],
            &expected[shown],
        );
    }
}
