//! The plans and steps of a group's last few kinds of call, which programs tend to repeat.

use byway_proto::collective::{MAX_LANES, Plan, Step, Task, Tuning};

use super::Roll;

const KEPT: usize = 4;

/// The steps that a lane last ran.
#[derive(Default)]
pub(super) struct Part {
    pub steps: Vec<Step>,
    /// The pass that they are of.
    pub pass: Option<usize>,
}

pub(super) struct Script {
    task: Task,
    pub plan: Plan,
    pub parts: [Part; MAX_LANES + 1],
}

#[derive(Default)]
pub(super) struct Scripts {
    kept: Vec<Script>,
    current: usize,
    /// How many have been made.
    made: usize,
}

impl Scripts {
    /// The last that was [chosen](Self::choose).
    #[inline]
    pub(super) fn current(&mut self) -> &mut Script {
        &mut self.kept[self.current]
    }

    #[inline]
    pub(super) fn choose(&mut self, task: &Task, roll: &Roll) {
        if self.kept.get(self.current).is_none_or(|script| script.task != *task) {
            self.current = self.find_or_make(task, roll);
        }
    }

    fn find_or_make(&mut self, task: &Task, roll: &Roll) -> usize {
        if let Some(at) = self.kept.iter().position(|script| script.task == *task) {
            return at;
        }
        let plan = Plan::on_host(task, &roll.placement, roll.own, &Tuning::default());
        let at = self.made % KEPT;
        self.made += 1;
        match self.kept.get_mut(at) {
            Some(oldest) => {
                (oldest.task, oldest.plan) = (task.clone(), plan);
                oldest.parts.iter_mut().for_each(|part| part.pass = None);
            }
            None => self.kept.push(Script { task: task.clone(), plan, parts: Default::default() }),
        }
        at
    }
}
