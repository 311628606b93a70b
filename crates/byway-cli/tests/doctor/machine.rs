//! Real faults of one machine, and the settings that answer them.

use std::net::TcpListener;

use byway_harness::hosts::Network;

use crate::common::finish;
use crate::support::*;

#[test]
fn a_small_full_or_read_only_dev_shm_is_a_warning() {
    on_a_host(|_| {
        for (fault, words) in [
            ("mount -t tmpfs -o size=64m tmpfs /dev/shm", "MiB free of 64 MiB"),
            ("fallocate -l 64M /dev/shm/left", "No space left on device"),
            ("mount -t tmpfs -o ro tmpfs /dev/shm", "Read-only file system"),
        ] {
            assert_only(
                &run(&format!("{fault}; $byway doctor --json")),
                "warning shm-too-small",
                words,
            );
        }
        finish(&mut shell("$byway doctor --fail-on warning"), 1);
        assert_eq!(run("$byway doctor --env nccl").stdout, "export NCCL_SHM_DISABLE='1';\n");
        assert_eq!(
            run("UCX_TLS=^ib $byway doctor --env ucx").stdout,
            "export UCX_TLS='^ib,posix';\n"
        );
        assert_eq!(run("$byway doctor --env gloo").stdout, "");
    });
}

#[test]
fn a_low_limit_on_open_files_is_raised_if_it_can_be() {
    on_a_host(|_| {
        assert_only(
            &run("ulimit -Sn 100; $byway doctor --json"),
            "warning open-file-limit",
            "is 100",
        );
        run("ulimit -Sn 100; eval $($byway doctor --env nccl); test $(ulimit -n) = $(ulimit -Hn)");
        let stuck = run("ulimit -n 100; $byway doctor --env nccl");
        assert_eq!(stuck.stdout, "");
        stuck.assert_said("no setting of NCCL answers: open-file-limit");
    });
}

#[test]
fn a_bad_name_is_only_a_note_on_one_host() {
    on_a_host(|rank| {
        for (hosts_file, finding, words) in [
            ("127.0.1.1 host-0\n", "note hostname-loopback", "resolves to 127.0.1.1"),
            ("10.77.0.9 host-0\n", "note hostname-unresolvable", "cannot be bound"),
            ("", "note hostname-unresolvable", "host-0"),
        ] {
            Network::of(rank).write_hosts_file(0, hosts_file);
            assert_only(&run("$byway doctor --json --fail-on warning"), finding, words);
        }
    });
}

#[test]
fn a_port_that_is_taken_is_named_and_avoided() {
    on_a_host(|_| {
        let _holder = TcpListener::bind("0.0.0.0:29500").unwrap();
        assert_only(&run("$byway doctor --json"), "note port-in-use", "29500 (PyTorch's default)");
        assert_only(&run("MASTER_PORT=29500 $byway doctor --json"), "warning port-in-use", "29500");
        run(r#"eval "$($byway doctor --env gloo)"; test "$MASTER_PORT" != 29500"#);
        let first_rank = "RANK=0 WORLD_SIZE=2 MASTER_ADDR=10.77.0.1 MASTER_PORT=29500 $byway doctor --json --timeout 2";
        assert_found(
            &finish(&mut shell(first_rank), 1),
            "error port-in-use",
            "the ranks did not meet",
        );
    });
}

#[test]
fn each_library_reads_its_interfaces_in_its_own_way() {
    on_a_host(|_| {
        for (name, right, wrong) in [
            ("NCCL_SOCKET_IFNAME", "^docker,lo", "=eth"),
            ("GLOO_SOCKET_IFNAME", "eth0,lo", "^docker"),
            ("TP_SOCKET_IFNAME", "eth0", "eth"),
            ("UCX_NET_DEVICES", "all", "mlx5_0:1"),
            ("OMPI_MCA_btl_tcp_if_include", "10.77.0.0/16", "10.78.0.0/16"),
            ("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "et", "ib"),
        ] {
            assert_eq!(findings(&run(&format!("{name}={right} $byway doctor --json"))), [""; 0]);
            let output = run(&format!("{name}={wrong} $byway doctor --json"));
            assert_only(&output, "warning interface-not-found", "the interfaces are lo, eth0");
        }
    });
}

#[test]
fn a_setting_for_other_hardware_is_traced_to_its_file() {
    on_a_host(|rank| {
        std::fs::write(rank.dir().join(".nccl.conf"), "# site\nNCCL_IB_HCA=mlx5_3\n").unwrap();
        let at_home = |script| finish(shell(script).env("HOME", rank.dir()), 0);
        let words = "/.nccl.conf), but the RDMA devices are none";
        assert_only(&at_home("$byway doctor --json"), "warning bad-config-override", words);
        let settings = at_home("NCCL_GRAPH_FILE=/none.xml $byway doctor --env nccl").stdout;
        assert_eq!(settings, "unset NCCL_GRAPH_FILE;\nexport NCCL_IB_HCA='';\n");
    });
}

#[test]
fn an_interfaces_name_stays_text() {
    const NAME: &str = "'$(>x)\"\x1b[2J*\\";
    on_a_host(|rank| {
        let run = |script: &str| {
            let mut command = shell(script);
            command
                .env("name", NAME)
                .env("GLOO_SOCKET_IFNAME", "none")
                .env("TP_SOCKET_IFNAME", "none");
            finish(command.current_dir(rank.dir()), 0).stdout
        };
        run(r#"ip link set eth0 down; ip link set eth0 name "$name" up"#);
        for shown in ["", "--json", "--env gloo", "--env tensorpipe"] {
            let text = run(&format!("$byway doctor {shown}"));
            assert!(text.contains("2J") && !text.contains('\x1b'), "{text:?}");
        }
        for quote in ["", "\""] {
            let script = format!(
                "eval {quote}$($byway doctor --env gloo){quote}; printenv GLOO_SOCKET_IFNAME"
            );
            assert_eq!(run(&format!("sh -c '{script}'")).trim_end(), NAME);
        }
        let python = r#"($byway doctor --env tensorpipe; echo 'print(os.environ["TP_SOCKET_IFNAME"], options)') | python3"#;
        assert_eq!(run(python), format!("{NAME} {{}}\n"));
        assert!(!rank.dir().join("x").exists());
    });
}
