//! mpi4py's own tests and demos, from its source package.

use byway_harness::Rank;

use super::{assert_says, on_a_host, run};

/// The files of its suite that are not run.
const FILES_LEFT_OUT: &[(&str, &str)] = &[
    ("test_dynproc.py", "it joins other processes"),
    ("test_file.py", "it needs MPI's files"),
    ("test_io.py", "it needs MPI's files"),
    ("test_spawn.py", "it spawns"),
];

/// The tests that are not run in the other files.
const TESTS_LEFT_OUT: &[(&str, &str)] = &[
    ("testContiguousBigMPI", "it assumes that a library of MPI 3.1 has no large counts"),
    (
        "TestULFMWorld.testIAgree",
        "without ULFM the agreement is an MPI_Iallreduce, which its ranks then order differently with a barrier",
    ),
];

/// The last lines of a rank's run of `unittest` give the number that ran and the number that skipped themselves.
fn count_passed(said: &str, ranks: usize) -> usize {
    let number_after = |words: &str| {
        let rest = said.split_once(words).map_or("0", |it| it.1);
        rest.split([' ', ')']).next().unwrap().parse::<usize>().unwrap()
    };
    assert_eq!(said.matches("] Ran ").count(), ranks, "{said}");
    number_after("] Ran ") - number_after("] OK (skipped=")
}

/// At least `least` tests must not skip themselves.
fn suite(ranks: usize, paths: &str, options: &str, least: usize) {
    let files_left_out = FILES_LEFT_OUT.iter().map(|it| format!(" -e {}", it.0));
    let tests_left_out = TESTS_LEFT_OUT.iter().map(|it| format!(" -x {}", it.0));
    let left_out: String = files_left_out.chain(tests_left_out).collect();
    let script = format!(
        r#"cc -shared -fPIC $testbed/no_files.c -o no_files.so
        MPI4PY_TEST_SPAWN=0 BYWAY_PATHS={paths} mpiexec --label -n {ranks} \
            sh -c 'LD_PRELOAD=$PWD/no_files.so:$LD_PRELOAD exec "$@"' - \
            python $clients/mpi4py/test/main.py --no-builddir --failfast {options} {left_out}"#
    );
    on_a_host(|host| assert!(count_passed(&run(host, &script), ranks) >= least));
}

#[test]
fn its_suite_passes_on_one_rank() {
    suite(1, "shm", "", 1600);
}

#[test]
fn its_suite_passes_on_two_ranks() {
    suite(2, "shm", "", 1750);
}

#[test]
fn its_suite_passes_on_three_ranks() {
    suite(3, "shm", "", 1750);
}

/// With no memory in common, a thread serves each window.
#[test]
fn its_windows_and_collectives_pass_over_tcp() {
    suite(2, "tcp", "--no-numpy -i 'test_(cco|rma|win|util_sync)'", 700);
}

#[test]
fn its_mutex_bears_contention_over_tcp() {
    on_a_host(|host| drop(run(host, "BYWAY_PATHS=tcp mpiexec -n 2 python $testbed/with_mutex.py")));
}

#[test]
fn its_futures_pass_their_tests() {
    on_a_host(|host| {
        for ranks in [2, 3] {
            let tests = "$clients/mpi4py/demo/futures/test_futures.py";
            let said = run(host, &format!("mpiexec -n {ranks} python -m mpi4py.futures {tests}"));
            assert_says(&said, "\nOK");
        }
    });
}

#[test]
fn a_pool_that_would_spawn_ends_the_job() {
    on_a_host(|host| {
        for ranks in [1, 2] {
            let pool = format!("timeout 100 mpiexec -n {ranks} python $testbed/with_pool.py");
            let said = run(host, &format!("{pool} || echo status $?"));
            assert_says(&said, "a spawn of the script's own is refused");
            assert_says(&said, "python -m mpi4py.futures SCRIPT");
            assert_says(&said, "status 44");
        }
        let said = run(host, "mpiexec -n 4 python -m mpi4py.futures $testbed/with_pool.py");
        assert_says(&said, "3 workers give 8");
    });
}

#[test]
fn a_pool_that_would_connect_to_a_service_ends_the_job() {
    on_a_host(|host| {
        for (way, function) in [("name", "MPI_Lookup_name"), ("address", "MPI_Comm_join")] {
            let pool = format!("timeout 100 mpiexec -n 1 python $testbed/with_service.py {way}");
            let said = run(host, &format!("{pool} || echo status $?"));
            assert_says(&said, "a look-up of the script's own is refused");
            assert_says(&said, &format!("in {function}: byway's MPI cannot connect to"));
            assert_says(&said, "status 44");
        }
        let said = run(host, "mpiexec -n 3 python -m mpi4py.futures $testbed/with_service.py name");
        assert_says(&said, "2 workers give 8");
    });
}

/// They check how a job ends when a rank raises an exception, exits or is interrupted.
#[test]
fn its_runner_passes_its_tests() {
    on_a_host(|host| {
        // The one left out wants an empty standard error from a program that never starts MPI.
        let tests =
            "TestRun{Script,Directory,ZipFile,Module} TestRunCommand.test{Success,Exception}";
        let said = run(host, &format!("python $clients/mpi4py/demo/test-run/test_run.py {tests}"));
        assert_says(&said, "\nOK\n");
    });
}

/// Runs each demo that matches in its own folder, and gives what they print.
fn demos(host: &Rank, command: &str, patterns: &str, count: usize) -> String {
    let script = format!(
        r#"cd $clients/mpi4py/demo
        for demo in {patterns}; do
            echo "DEMO $demo"
            (cd $(dirname $demo); echo 100 | {command} $(basename $demo))
        done"#
    );
    let said = run(host, &script);
    assert_eq!(said.matches("DEMO ").count(), count, "{said}");
    said
}

/// The other demos spawn, use a GPU or the internet, are compiled, or never start MPI. nxtval-mpi3.py has a race
/// of its own: no barrier follows rank 0's zeroing of the counter.
#[test]
fn its_demos_run() {
    on_a_host(|host| {
        let plain = "helloworld.py compute-pi/cpi-{cco,rma}.py init-fini/test_[0-24-6].py mandelbrot/mandelbrot.py \
            mpi-ref-v1/*.py nxtval/nxtval-{onesided,scalable,threads}.py profiling/*.py \
            reductions/test_reductions.py sequential/test_seq.py threads/sendrecv.py";
        let said = demos(host, "mpiexec -n 2 python", plain, 38);
        assert_says(&said, "I am process 1 of 2");
        assert_eq!(said.matches("pi is approximately 3.14160098").count(), 2, "{said}");

        let pools = "futures/run_{cpi,hello,julia,mandelbrot,primes}.py";
        let said = demos(host, "mpiexec -n 3 python -m mpi4py.futures", pools, 5);
        assert_says(&said, "pi: 3.14159392515");
        assert_says(&said, "993960000099397 is prime: True");
    });
}

#[test]
fn its_benchmarks_run() {
    on_a_host(|host| drop(demos(host, "mpiexec -n 2 python", "osu_*.py", 11)));
}
