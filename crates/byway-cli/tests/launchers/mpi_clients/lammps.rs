//! LAMMPS as conda-forge builds it for MPICH, against its own result on that MPICH.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use byway_harness::hosts::{Hosts, Network};
use byway_harness::{Job, Rank, only_in_full};

use super::{DEADLINE, on_a_host, run, shell};

const LAMMPS: &str = "$clients/lammps/bin/lmp -log none -in $testbed/in.melt";

/// Each atom's number, position and velocity at the end of the last run.
fn take_atoms(host: &Rank) -> Vec<f64> {
    let file = host.dir().join("atoms");
    let dump = fs::read_to_string(&file).unwrap();
    fs::remove_file(file).unwrap();
    let numbers = dump.split_once("vx vy vz").unwrap().1.split_whitespace();
    let numbers: Vec<f64> = numbers.map(|it| it.parse().unwrap()).collect();
    assert_eq!(numbers.len(), 2048 * 7);
    numbers
}

/// On two ranks, where no sum depends on the order in which a library adds.
fn on_mpich(host: &Rank) -> Vec<f64> {
    let mpiexec = "UCX_TLS=self,sysv $clients/lammps/bin/mpiexec -launcher fork -hosts 127.0.0.1";
    run(host, &format!("touch cut; {mpiexec} -n 2 {LAMMPS}"));
    take_atoms(host)
}

#[test]
fn gives_mpichs_result_on_one_host() {
    on_a_host(|host| {
        let expected = on_mpich(host);
        run(host, &format!("mpiexec -n 2 {LAMMPS}"));
        assert!(take_atoms(host) == expected);
        run(host, &format!("mpiexec -n 4 {LAMMPS}"));
        for (found, expected) in take_atoms(host).into_iter().zip(expected) {
            assert!((found - expected).abs() < 1e-9, "{found} is not {expected}");
        }
    });
}

#[test]
fn gives_mpichs_result_on_two_hosts_despite_a_cut() {
    if !only_in_full() {
        return;
    }
    Job::new(2).on(Hosts::new(2, 2)).alone().deadline(DEADLINE).run(|host| {
        let script = format!("byway run --replace mpi {LAMMPS}");
        if host.index() == 1 {
            return drop(run(host, &script));
        }
        let (network, mut lammps) = (Network::of(host), shell(host, &script).spawn().unwrap());
        while !host.dir().join("midway").exists() {
            assert_eq!(lammps.try_wait().unwrap(), None);
            sleep(Duration::from_millis(10));
        }
        let busier = (0..2).max_by_key(|&link| network.bytes_sent(0, link)).unwrap();
        network.drop_packets(1, busier);
        let before = network.bytes_sent(0, 1 - busier);
        fs::write(host.dir().join("cut"), "").unwrap();
        assert!(lammps.wait().unwrap().success());
        assert!(network.bytes_sent(0, 1 - busier) - before > 1 << 20);
        assert!(network.pass_packets(1, busier) > 0);
        assert!(take_atoms(host) == on_mpich(host));
    });
}
