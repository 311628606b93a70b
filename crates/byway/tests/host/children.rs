//! A rank's child runs the program again, with the rank's environment.

use std::env;
use std::process::{Command, Stdio};

use byway_harness::Job;

use crate::support::tensor::Place::Host;
use crate::support::*;

const CHILD: &str = "TESTBED_CHILD";

#[test]
fn a_child_is_a_world_of_one() {
    if env::var_os(CHILD).is_some() {
        let world = join();
        return assert_eq!((world.rank(), world.size()), (0, 1));
    }
    let outcome = Job::new(2).env("BYWAY_TIMEOUT", "20").run(|rank| {
        let world = join();
        // With a shell between the two, which the `exit` keeps there.
        let mut child = Command::new("sh");
        child.args(["-c", r#""$@"; exit"#, "sh"]).args(env::args_os()).env(CHILD, "1");
        assert!(child.stdout(Stdio::null()).status().unwrap().success());
        exchange(&world, 1 - rank.index(), Host, LARGE);
    });
    (0..2).for_each(|rank| assert_mentions(&outcome.stderr(rank), "it is a world of one"));
}
