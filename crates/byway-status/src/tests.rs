//! Jobs made of reports, and their findings.

use std::time::Duration;

use crate::*;

const WORLD: GroupKey = 0;

/// Every rank has made five collectives in each group, and nothing for 10 s.
struct Scene(Vec<Answer>);

impl Scene {
    fn new(size: usize) -> Self {
        let report =
            Report { quiet: Duration::from_secs(10), sole_thread: Some(1), ..Report::default() };
        Self(vec![Answer::Report(report.into()); size]).group(WORLD, "world", 0..size)
    }

    fn with(
        mut self,
        ranks: impl IntoIterator<Item = usize>,
        change: impl Fn(&mut Report),
    ) -> Self {
        for rank in ranks {
            let Answer::Report(report) = &mut self.0[rank] else { panic!("it has no report") };
            change(report);
        }
        self
    }

    fn with_group(
        self,
        ranks: impl IntoIterator<Item = usize>,
        key: GroupKey,
        change: impl Fn(&mut GroupState),
    ) -> Self {
        self.with(ranks, |it| it.groups.iter_mut().filter(|it| it.key == key).for_each(&change))
    }

    fn group(self, key: GroupKey, name: &str, ranks: impl IntoIterator<Item = usize>) -> Self {
        let members: Ranks = ranks.into_iter().collect();
        let group =
            GroupState { key, name: name.into(), members, calls: 5, ..GroupState::default() };
        self.with(group.members.iter(), |it| it.groups.push(group.clone()))
    }

    fn waits(
        self,
        ranks: impl IntoIterator<Item = usize>,
        group: GroupKey,
        awaited: Awaited,
    ) -> Self {
        let (waited, hold) = (Duration::from_secs(10), Hold::Blocked);
        let wait = Wait {
            group: Some(group),
            awaited,
            waited,
            hold,
            thread: Some(1),
            is_on_other_thread: false,
        };
        self.with(ranks, |it| it.waits.push(wait.clone()))
    }

    fn in_collective(
        self,
        ranks: impl IntoIterator<Item = usize> + Clone,
        group: GroupKey,
    ) -> Self {
        self.with_group(ranks.clone(), group, |it| it.calls = 6).waits(
            ranks,
            group,
            Awaited::Collective { number: 6, call: "barrier".into() },
        )
    }

    fn in_message(self, rank: usize, peer: Option<usize>, sends: bool, tag: u64) -> Self {
        self.waits(
            [rank],
            WORLD,
            Awaited::Message { peer, sends, tag: Some(tag), is_on_stream: false },
        )
    }

    fn receives(self, rank: usize, from: usize) -> Self {
        self.in_message(rank, Some(from), false, 0)
    }

    fn holds(self, ranks: impl IntoIterator<Item = usize>, hold: Hold) -> Self {
        self.with(ranks, |it| it.waits.iter_mut().for_each(|it| it.hold = hold))
    }

    /// Every wait has lasted this long.
    fn after(self, seconds: u64) -> Self {
        let all = 0..self.0.len();
        self.with(all, |it| {
            it.waits.iter_mut().for_each(|it| it.waited = Duration::from_secs(seconds))
        })
    }

    fn answers(mut self, rank: usize, answer: Answer) -> Self {
        self.0[rank] = answer;
        self
    }

    /// These ranks have waited ten times a second in a group, for so many milliseconds a second.
    fn have_waited(
        self,
        ranks: impl IntoIterator<Item = usize>,
        group: GroupKey,
        millis: u32,
    ) -> Self {
        self.with_group(ranks, group, |it| it.history = steady(millis))
    }

    fn job(&self) -> Job {
        Job::new(0, self.0.clone())
    }

    fn found(&self) -> Vec<Finding> {
        findings(&self.job(), Patience::Usual)
    }

    /// Such as `absent 2`.
    fn verdict(&self) -> String {
        let found =
            self.found().into_iter().map(|it| format!("{} {}", it.kind.name(), it.ranks.numbers()));
        found.collect::<Vec<_>>().join("; ")
    }
}

fn steady(millis: u32) -> Vec<Second> {
    vec![Second { waited_us: 1000 * millis, squares: 10.0 * (millis as f32 / 1e4).powi(2) }; 7]
}

#[test]
fn an_absent_rank_is_named_with_the_call_its_last_one_and_its_stack() {
    let scene = Scene::new(3).in_collective(0..2, WORLD).with([2], |it| {
        it.last_call = Some(LastCall::Collective(WORLD));
        it.groups[0].last_call = Some("broadcast".into());
    });
    let dump = "Current thread 0x3 (most recent call first):\n  <no Python frame>\n\n\
        Thread 0x2 (most recent call first):\n  File \"/x/byway/_log.py\", line 42 in _run\n\n\
        Thread 0x1 (most recent call first):\n  File \"/usr/lib/python3/queue.py\", line 171 in get\n  \
        File \"/a/train.py\", line 9 in <module>\n";
    let mut job = scene.job();
    job.add_stack(2, Stack::Python(dump.into()));
    let [finding] = &findings(&job, Patience::Usual)[..] else { panic!() };
    assert_eq!(
        finding.text,
        "rank 2 holds the job up: it has not called the barrier, collective 6 in group `world`, in which \
        ranks 0-1 have waited for 10 s. Now rank 2 is in get (queue.py:171), under <module> (train.py:9). \
        The last call of rank 2, 10 s ago, was the broadcast in group `world`."
    );
    assert_eq!(
        (finding.stack.len(), &*finding.stack[0]),
        (3, "rank 2, main thread, most recent call first:")
    );
    assert!(!finding.is_urgent() && scene.after(60).found()[0].is_urgent());
}

#[test]
fn only_the_end_of_a_chain_is_blamed() {
    let scene = Scene::new(5).group(1, "tp", 2..4).in_collective(0..2, WORLD).in_collective([2], 1);
    let scene = scene.receives(3, 4);
    assert_eq!(
        (scene.verdict(), scene.found()[0].held_up.numbers()),
        ("absent 4".into(), "0-3".into())
    );
}

#[test]
fn a_rank_that_does_not_answer_is_blamed_only_if_it_is_waited_for() {
    let unreachable = Answer::Unreachable("no route".into());
    for (answer, verdict, words) in [
        (Answer::Stopped, "absent 2", "is stopped, as by"),
        (Answer::Silent, "absent 2", "does not answer"),
        (unreachable, "link 2", "cannot be reached from rank 0 (no route)"),
    ] {
        let scene = Scene::new(3).answers(2, answer);
        assert_eq!(scene.verdict(), "");
        let scene = scene.in_collective(0..2, WORLD);
        assert_eq!(scene.verdict(), verdict);
        assert!(scene.found()[0].text.contains(words), "{}", scene.found()[0].text);
    }
}

#[test]
fn a_stream_that_has_not_reached_its_call_is_said_to_wait_for_its_gpu() {
    let on = |rank| Awaited::Stream { ranks: [rank].into_iter().collect(), call: None };
    let scene =
        Scene::new(3).waits([0], WORLD, on(1)).waits([1], WORLD, on(2)).holds(0..2, Hold::Watched);
    let scene = scene.with_group([2], WORLD, |it| it.is_behind_gpu = true);
    assert_eq!(scene.verdict(), "absent 2");
    assert!(scene.found()[0].text.contains("rank 2 is waiting for its GPU"));
}

#[test]
fn short_and_usual_waits_and_those_for_a_busy_rank_are_no_finding() {
    let scene = || Scene::new(3).in_collective(0..2, WORLD);
    assert_eq!(scene().after(2).verdict(), "");
    assert_eq!(findings(&scene().after(2).job(), Patience::None).len(), 1);
    let slow = || scene().with(0..2, |it| it.usual_wait = Duration::from_secs(8));
    assert_eq!([slow().verdict(), slow().after(17).verdict()], ["", "absent 2"]);
    let busy = || scene().with([2], |it| it.quiet = Duration::from_millis(5));
    assert_eq!([busy().verdict(), busy().after(60).verdict()], ["", "absent 2"]);
}

#[test]
fn idle_workers_are_healthy_and_a_stuck_stage_is_not() {
    assert_eq!(Scene::new(3).receives(1, 0).receives(2, 0).after(600).verdict(), "");
    assert_eq!(Scene::new(3).in_message(0, None, false, 0).receives(1, 0).after(600).verdict(), "");
    assert_eq!(Scene::new(3).receives(0, 1).receives(2, 1).verdict(), "absent 1");
    assert_eq!(Scene::new(3).receives(1, 0).receives(2, 1).verdict(), "absent 0");
    assert_eq!(Scene::new(3).receives(1, 0).receives(2, 1).after(4).verdict(), "");
    let ring = Scene::new(3)
        .receives(1, 0)
        .receives(2, 0)
        .with(1..3, |it| it.partners = Partners::Several);
    assert_eq!(ring.verdict(), "absent 0");
}

#[test]
fn a_cycle_is_certain_only_if_each_of_its_ranks_is_blocked() {
    let scene = || {
        Scene::new(3)
            .group(1, "tp", 0..3)
            .group(2, "dp", 0..3)
            .in_collective(0..2, 1)
            .in_collective([2], 2)
    };
    let [finding] = &scene().after(1).found()[..] else { panic!() };
    assert_eq!(
        (finding.is_certain, &*finding.text),
        (
            true,
            "ranks 0-2 wait for each other in a cycle: ranks 0-1 have waited 1000 ms in the barrier, collective 6 \
            in group `tp`, for rank 2; rank 2 has waited 1000 ms in the barrier, collective 6 in group `dp`, for ranks 0-1."
        )
    );
    for doubtful in
        [scene().holds([2], Hold::Watched), scene().with([0], |it| it.sole_thread = Some(2))]
    {
        assert_eq!(
            (doubtful.verdict(), doubtful.found()[0].is_certain),
            ("cycle 0-2".into(), false)
        );
    }
    // It has begun its call and gone on, so it can still make the other.
    assert_eq!(scene().holds([2], Hold::Posted).verdict(), "absent 2");
}

#[test]
fn a_cycle_of_messages_needs_both_ends_unmatched_and_nothing_on_the_way() {
    assert_eq!(Scene::new(3).in_collective(0..2, WORLD).receives(2, 0).verdict(), "cycle 0, 2");
    let exchange =
        |tag| Scene::new(2).in_message(0, Some(1), true, 1).in_message(1, Some(0), false, tag);
    assert_eq!([exchange(1).verdict(), exchange(2).verdict()], ["", "cycle 0-1"]);
    assert_eq!(Scene::new(2).in_message(0, None, false, 0).receives(1, 0).verdict(), "cycle 0-1");
    let cut =
        |how: fn(&mut Report)| Scene::new(2).receives(0, 1).receives(1, 0).with([1], how).verdict();
    assert_eq!(cut(|it| it.in_transit = Ranks::from_iter([0])), "");
    assert_eq!(
        cut(|it| it.pairs = vec![PairState { is_down: true, ..PairState::default() }]),
        "link 0-1"
    );
}

#[test]
fn a_straggler_is_the_one_that_waits_nowhere() {
    let scene = Scene::new(3).have_waited([0, 2], WORLD, 500).have_waited([1], WORLD, 20);
    assert_eq!(
        scene.found()[0].text,
        "rank 1 is steadily last in group `world`, by 48 ms on average. In the last 6 s that has cost the others 48% of their time."
    );
    // Rank 1 is late in `dp` only because rank 0 keeps it in `tp`.
    let chain = Scene::new(4).group(1, "tp", 0..2).group(2, "dp", [1, 3]);
    assert_eq!(chain.have_waited([1], 1, 400).have_waited([3], 2, 400).verdict(), "straggler 0");
    let stages =
        Scene::new(2).have_waited([1], WORLD, 300).with([0], |it| it.message_history = steady(300));
    assert_eq!(stages.verdict(), "");
    let on_streams = Scene::new(2).with_group([0], WORLD, |it| it.stream_history = steady(300));
    assert_eq!(on_streams.verdict(), "straggler 1");
}

#[test]
fn a_few_long_waits_or_a_slight_or_passing_lead_make_no_straggler() {
    assert_eq!(Scene::new(2).have_waited([0], WORLD, 80).verdict(), "");
    assert_eq!(
        Scene::new(2).have_waited([0], WORLD, 400).have_waited([1], WORLD, 250).verdict(),
        ""
    );
    // Among many short waits, one of half a second comes every two.
    let once = Scene::new(2).have_waited([0], WORLD, 10).with_group([0], WORLD, |it| {
        it.history
            .iter_mut()
            .step_by(2)
            .for_each(|it| *it = Second { waited_us: 510_000, squares: 0.25 });
    });
    assert_eq!(once.verdict(), "");
    assert_eq!(
        Scene::new(2)
            .have_waited([0], WORLD, 500)
            .with_group([0], WORLD, |it| it.history.truncate(4))
            .verdict(),
        ""
    );
}

#[test]
fn deaths_failovers_and_detours_are_told_and_an_orderly_end_is_not() {
    let ended = || Scene::new(3).answers(2, Answer::Ended);
    assert_eq!(ended().in_collective(0..2, WORLD).verdict(), "dead 2");
    assert_eq!(ended().with([1], |it| it.closed = [2].into_iter().collect()).verdict(), "");
    let far = Scene::new(2).answers(1, Answer::Unreachable(String::new()));
    assert_eq!(far.with([0], |it| it.lost = vec![(1, "it died".into())]).verdict(), "dead 1");
    let given_up = Scene::new(2).with([0], |it| {
        (it.lost, it.pairs) =
            (vec![(1, "no memory".into())], vec![PairState { peer: 1, ..PairState::default() }])
    });
    assert_eq!(given_up.verdict(), "link 0-1");
    let pair = PairState { peer: 2, failovers: 1, ..PairState::default() };
    let detour = (2, "use `tcp`".to_owned());
    assert_eq!(
        Scene::new(3)
            .with([1], |it| (it.pairs, it.detours) = (vec![pair.clone()], vec![detour.clone()]))
            .verdict(),
        "link 1-2; degraded 1-2"
    );
}

#[test]
fn half_of_a_large_job_is_absent_in_one_short_finding() {
    let scene = Scene::new(1024).in_collective((0..1024).step_by(2), WORLD);
    assert_eq!(scene.verdict(), "absent 1, 3, ..., 1023");
    assert!(scene.found()[0].text.len() < 300);
}

#[test]
fn a_cycle_through_two_worlds_of_the_same_processes_is_found() {
    let inner = |rank| match &Scene::new(2).group(7, "tp", 0..2).in_collective([0], 7).0[rank] {
        Answer::Report(report) => Report { groups: report.groups[1..].into(), ..*report.clone() },
        _ => unreachable!(),
    };
    let scene = Scene::new(4).in_collective([0, 1, 2], WORLD);
    let scene = scene
        .with([3], |it| it.absorb(inner(0), &[3, 2]))
        .with([2], |it| it.absorb(inner(1), &[3, 2]));
    assert_eq!(scene.verdict(), "cycle 2-3");
}

#[test]
fn groups_without_names_can_be_told_apart() {
    let keys = [0xa << 48, 0xb << 48, 0xc << 48];
    let job = Scene::new(3)
        .group(keys[0], "", 0..3)
        .group(keys[1], "", 0..3)
        .group(keys[2], "", 0..2)
        .job();
    let names = ["group 000a of ranks 0-2", "group 000b of ranks 0-2", "the group of ranks 0-1"];
    assert_eq!(keys.map(|key| job.group_name(key)), names);
}

#[test]
fn a_slow_stage_is_a_straggler_and_a_busy_manager_is_not() {
    let star = |middle: usize| {
        let scene = Scene::new(3).with(0..3, |it| {
            (it.partners, it.message_history) = (Partners::Only(middle), steady(700))
        });
        scene.with([middle], |it| {
            (it.partners, it.message_history) = (Partners::Several, steady(100))
        })
    };
    assert_eq!([0, 1, 2].map(|middle| star(middle).verdict()), ["", "straggler 1", ""]);
    assert!(star(1).found()[0].text.contains("among the ranks that exchange messages, by 60 ms"));
}

#[test]
fn a_cycle_is_not_certain_if_another_thread_may_end_it_or_its_waits_may_not_overlap() {
    let scene = || Scene::new(2).receives(0, 1).receives(1, 0);
    let is_certain = |job: Job| findings(&job, Patience::None)[0].is_certain;
    assert!(is_certain(scene().job()));
    // The call before a wait is dated at the engine's next tick, however late that comes.
    assert!(is_certain(scene().with([1], |it| it.quiet = Duration::from_secs(8)).job()));
    assert!(!is_certain(scene().with([1], |it| it.quiet = Duration::from_millis(500)).job()));
    let threaded = scene().with([1], |it| it.sole_thread = None);
    assert!(!is_certain(threaded.job()));
    assert!(threaded.found()[0].text.ends_with(". Another thread of rank 1 may yet end it."));
    assert!(!is_certain(scene().job().gathered_in(Duration::from_secs(11))));
}

#[test]
fn a_member_that_does_not_list_a_group_is_not_waited_for_in_it() {
    let scene = || Scene::new(2).group(1, "tp", 0..2).in_collective([0], 1).receives(1, 0);
    assert_eq!(scene().verdict(), "cycle 0-1");
    assert_eq!(scene().with([1], |it| it.groups.truncate(1)).verdict(), "");
}

#[test]
fn a_rank_that_was_not_asked_is_not_blamed() {
    let scene = Scene::new(4).in_collective(0..2, WORLD).answers(2, Answer::Unasked);
    assert_eq!(scene.verdict(), "absent 3");
}

#[test]
fn receives_from_any_rank_are_one_call_unless_a_message_is_under_way() {
    let all = |size| {
        (0..size)
            .fold(Scene::new(size), |scene, rank| scene.in_message(rank, None, false, rank as u64))
    };
    assert_eq!(graph::Graph::new(&all(512).job(), Patience::None).edge_count(), 2 * 512);
    assert_eq!(
        all(3).found()[0].text,
        "ranks 0-2 wait for each other in a cycle: ranks 0-2 have waited 10 s in a receive from any rank in group `world`."
    );
    let sends = |tag| all(3).in_message(2, Some(0), true, tag).verdict();
    assert_eq!([all(1).verdict(), sends(0), sends(7)], ["", "", "cycle 0-2"]);
}

#[test]
fn no_other_thread_is_taken_for_the_main_one() {
    let other = "Thread 0x2 (most recent call first):\n  File \"/a.py\", line 1 in work\n\n";
    for (end, place) in [
        ("...\n", "has too many threads for Python to show the main one"),
        ("Thread 0x1 (most recent call first):\n  <no Python frame>\n", "is in native code"),
    ] {
        let stack = Stack::Python(format!("{other}{end}"));
        assert_eq!(stack.place(), place);
        assert_eq!(stack.lines()[0], "another thread, most recent call first:");
    }
}
