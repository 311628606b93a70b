//! RDMA devices and PCI, in a made-up sysfs.

use byway_harness::standin;

use crate::common::{Output, finish};
use crate::support::*;

const MACHINE: &str = include_str!("../../../../testbed/sysfs/rdma-machine");

/// Runs `script` on a fresh copy of the machine, with the stand-in's GPU.
fn on_the_machine(script: &str) -> Output {
    let mut command = shell(r#"exec unshare --mount bash -ec "$script""#);
    command.env("script", format!("{MACHINE}\n{script}")).env_remove("CUDA_VISIBLE_DEVICES");
    // Nothing stands behind these files, so byway's own RDMA paths stay out of it.
    command.env("BYWAY_PATHS", "shm,staged").env("LD_LIBRARY_PATH", standin::library_dir());
    finish(&mut command, 0)
}

/// The findings of the fabric. Few machines that run the tests have NVML, or lock much memory.
fn of_the_fabric(output: &Output) -> Vec<String> {
    let is_wanted =
        |it: &String| !it.ends_with("nvml-unavailable") && !it.ends_with("memlock-limit");
    findings(output).into_iter().filter(is_wanted).collect()
}

#[test]
fn a_sound_fabric_is_described() {
    on_a_host(|_| {
        assert_eq!(of_the_fabric(&on_the_machine("$byway doctor --json")), [""; 0]);
        let table = on_the_machine("$byway doctor").stdout;
        for words in [
            "RDMA mlx5_0:1: ACTIVE, Ethernet, 200 Gb/sec",
            "3 is ::ffff:10.1.0.7 (RoCE v2)",
            "NUMA node 1, BAR1 64 GiB, mlx5_0 through a PCIe switch",
            "peer-memory module: yes",
        ] {
            assert!(table.contains(words), "{table}");
        }
    });
}

#[test]
fn each_fault_of_the_fabric_is_named() {
    on_a_host(|_| {
        for (fault, finding, words) in [
            ("echo '1: DOWN' >$port/state", "warning rdma-port-down", "mlx5_0:1 is DOWN"),
            ("rm /dev/infiniband/uverbs0", "warning rdma-access-denied", "uverbs0: No such file"),
            ("ln -sfn ../hfi1 $nic/driver", "warning verbs-feature-missing", "Omni-Path"),
            (
                "rm $port/gid_attrs/types/3",
                "warning roce-gid-index",
                "no RoCE v2 GID with an address",
            ),
            ("export NCCL_IB_GID_INDEX=2", "warning roce-gid-index", "(IB/RoCE v1); slot 3 is"),
            ("export UCX_IB_GID_INDEX=4", "warning roce-gid-index", "is empty"),
            (
                "rmdir /sys/module/nvidia_peermem",
                "warning peermem-missing",
                "no peer-memory module",
            ),
            (
                "mv $gpu/resource1 $gpu/resource2",
                "warning bar1-sysfs-missing",
                "resource1 does not",
            ),
            ("echo 0x10000000 0x1fffffff 0x0 >$gpu/resource", "note bar1-too-small", "256 MiB"),
            ("echo DMA-FQ >$gpu/iommu_group/type", "note gdr-blocked-by-acs", "IOMMU"),
            ("touch /dev/dxg", "note wsl-limits", "shows WSL"),
        ] {
            let output = on_the_machine(&format!("{fault}; $byway doctor --json"));
            assert_found(&output, finding, words);
            assert_eq!(of_the_fabric(&output), [finding]);
        }
    });
}

#[test]
fn little_locked_memory_matters_only_beside_a_device() {
    on_a_host(|_| {
        let limited = "ulimit -l 64; setpriv --bounding-set -ipc_lock $byway doctor";
        let output = on_the_machine(&format!("{limited} --json"));
        assert_found(&output, "warning memlock-limit", "is 64 KiB");
        assert_eq!(
            on_the_machine(&format!("{limited} --env ucx")).stdout,
            "export UCX_TLS='^ib';\n"
        );
        assert_eq!(findings(&run(&format!("{limited} --json"))), [""; 0]);
    });
}

#[test]
fn the_settings_are_no_more_drastic_than_the_fault() {
    on_a_host(|_| {
        for (script, setting) in [
            ("rm $port/gids/3; $byway doctor --env nccl", "export NCCL_IB_DISABLE='1';"),
            (
                "cp -a $port $device/ports/2; rm $port/gids/3; $byway doctor --env nccl",
                "export NCCL_IB_HCA='^=mlx5_0:1';",
            ),
            ("NCCL_IB_GID_INDEX=0 $byway doctor --env nccl", "export NCCL_IB_GID_INDEX='3';"),
            ("rm $gpu/resource1; $byway doctor --env tensorpipe", r#""cuda_ipc", "cuda_basic"]"#),
            (
                "ln -sfn efa $nic/driver; $byway doctor --env tensorpipe",
                r#"_transports=["shm", "uv"]"#,
            ),
        ] {
            let output = on_the_machine(script);
            assert!(output.stdout.contains(setting), "{output:?}");
        }
    });
}
