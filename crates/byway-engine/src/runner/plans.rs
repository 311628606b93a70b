//! The plans and steps of a group's last few kinds of call, which programs tend to repeat.

use byway_proto::collective::{MAX_LANES, Plan, Step, Task, Tuning};

use crate::group::RankMap;

const KEPT: usize = 4;

/// The steps that a lane last ran.
#[derive(Default)]
pub(super) struct LaneSteps {
    pub steps: Vec<Step>,
    /// The pass that they are of.
    pub pass: Option<usize>,
}

pub(super) struct CachedPlan {
    task: Task,
    pub plan: Plan,
    pub lanes: [LaneSteps; MAX_LANES + 1],
}

#[derive(Default)]
pub(super) struct PlanCache {
    kept: Vec<CachedPlan>,
    current: usize,
    /// How many have been made.
    made: usize,
}

impl PlanCache {
    /// The last that was [chosen](Self::choose).
    #[inline]
    pub(super) fn current(&mut self) -> &mut CachedPlan {
        &mut self.kept[self.current]
    }

    #[inline]
    pub(super) fn choose(&mut self, task: &Task, rank_map: &RankMap) {
        if self.kept.get(self.current).is_none_or(|cached| cached.task != *task) {
            self.current = self.find_or_make(task, rank_map);
        }
    }

    fn find_or_make(&mut self, task: &Task, rank_map: &RankMap) -> usize {
        if let Some(at) = self.kept.iter().position(|cached| cached.task == *task) {
            return at;
        }
        let plan = Plan::on_host(task, rank_map.placement(), rank_map.own(), &Tuning::default());
        let at = self.made % KEPT;
        self.made += 1;
        match self.kept.get_mut(at) {
            Some(oldest) => {
                (oldest.task, oldest.plan) = (task.clone(), plan);
                oldest.lanes.iter_mut().for_each(|lane| lane.pass = None);
            }
            None => {
                self.kept.push(CachedPlan { task: task.clone(), plan, lanes: Default::default() })
            }
        }
        at
    }
}
