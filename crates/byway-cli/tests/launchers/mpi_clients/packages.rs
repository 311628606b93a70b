//! Packages that are built on mpi4py.

use super::{assert_says, on_a_host, run};

fn says(ranks: usize, name: &str, words: &str) {
    let script = format!("mpiexec -n {ranks} python $testbed/with_{name}.py");
    on_a_host(|host| assert_says(&run(host, &script), words));
}

#[test]
fn schwimmbad() {
    says(3, "schwimmbad", "2646700 from workers [1, 2]");
}

#[test]
fn emcee() {
    says(3, "emcee", "a chain of 50 steps from 2 workers");
}

#[test]
fn dask_mpi() {
    says(4, "dask_mpi", "2646700 from workers [2, 3]");
}

/// Its test_common.py starts programs with an empty environment, which are then not on byway.
#[test]
fn mpi4jax_passes_the_tests_of_its_operations() {
    let script = "cp -r $clients/mpi4jax/tests/collective_ops .; rm collective_ops/test_common.py
        mpiexec -n 2 python -m pytest -q -x collective_ops";
    on_a_host(|host| assert_eq!(run(host, script).matches(" passed").count(), 2));
}
