//! Unedited programs of other people's frameworks, started by the commands in docs/recipes.md.
//!
//! There are two hosts whose names resolve to 127.0.1.1. Link 0 carries the client's own traffic and
//! Gloo's. byway has links 1 and 2, and loses the busier one midway.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use byway_harness::hosts::{Family, Hosts, Network};
use byway_harness::{Job, Rank, only_in_full, program, report};

use crate::launcher::share_python_caches;
use crate::pytorch::{checkout, link_module};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// A Python environment that `scripts/install-clients` made.
pub fn environment(name: &str) -> PathBuf {
    Path::new(&env::var_os("TESTBED_CLIENTS").expect("TESTBED_CLIENTS")).join(name)
}

fn recipe(heading: &str) -> String {
    let page = fs::read_to_string(checkout().join("docs/recipes.md")).unwrap();
    let section = page.split_once(&format!("\n## {heading}\n")).unwrap().1;
    section.split("```").nth(1).unwrap().strip_prefix("sh\n").unwrap().to_owned()
}

struct Client {
    heading: &'static str,
    /// Its program is `python/tests/clients/with_NAME.py`.
    name: &'static str,
    variables: &'static [(&'static str, &'static str)],
}

impl Client {
    fn gives_the_stock_result_despite_a_cut(&self) {
        if !only_in_full() {
            return;
        }
        let commands = recipe(self.heading);
        let stock = commands.replace("byway run --replace all train.py", "python train.py");
        let stock = stock.replace("byway run --replace all ", "").replace("byway env", "");
        let (expected, stock_ms) = self.run(&stock, false);
        let (result, own_ms) = self.run(&commands, true);
        assert_eq!(result, expected);
        report(&format!("a step takes {own_ms} ms, and {stock_ms} on Gloo"));
    }

    /// Gives the digest of the result, and the time of a step.
    fn run(&self, commands: &str, is_byway: bool) -> (String, String) {
        let job = Job::new(2).on(Hosts::new(2, 3)).alone();
        let job = job.env_remove("RANK").env_remove("WORLD_SIZE").env_remove("BYWAY_RENDEZVOUS");
        let outcome = job.deadline(Duration::from_secs(400)).run(|host| {
            let (network, index) = (Network::of(host), host.index());
            network
                .write_hosts_file(index, &format!("127.0.0.1 localhost\n127.0.1.1 host-{index}\n"));
            let mut shell = self.shell(host, commands);
            match is_byway {
                true => shell.env("BYWAY_INTERFACES", "^eth0"),
                false => shell.env("GLOO_SOCKET_IFNAME", "eth0"),
            };
            let mut shell = shell.spawn().unwrap();
            let mut cut = None;
            while shell.try_wait().unwrap().is_none() {
                if index == 0 && cut.is_none() && host.dir().join("midway").exists() {
                    cut = (1..3).max_by_key(|&link| network.bytes_sent(0, link));
                    network.drop_packets(1, cut.unwrap());
                    fs::write(host.dir().join("cut"), "").unwrap();
                }
                thread::sleep(Duration::from_millis(50));
            }
            assert!(shell.wait().unwrap().success());
            if index == 0 {
                let sent = network.bytes_sent(0, 1) + network.bytes_sent(0, 2);
                assert_eq!(sent > 1 << 20, is_byway, "{sent} bytes on byway's links");
                assert!(!is_byway || network.pass_packets(1, cut.unwrap()) > 0);
                eprintln!("RESULT {}", fs::read_to_string(host.dir().join("result")).unwrap());
                fs::write(host.dir().join("over"), "").unwrap();
            }
        });
        let said = outcome.stderr(0);
        let line = said.lines().find_map(|line| line.strip_prefix("RESULT ")).unwrap();
        let (digest, ms) = line.split_once(' ').unwrap();
        (digest.into(), ms.into())
    }

    fn shell(&self, host: &Rank, commands: &str) -> Command {
        let (programs, folder) =
            (checkout().join("python/tests/clients"), host.dir().join(host.index().to_string()));
        fs::create_dir(&folder).unwrap();
        for name in ["train.py", "serve.py"] {
            fs::copy(programs.join(format!("with_{}.py", self.name)), folder.join(name)).unwrap();
        }
        link_module();
        let python = environment(if self.name == "vllm" { "vllm" } else { "training" });
        let path = [python.join("bin"), program().unwrap().parent().unwrap().into()];
        let inherited = env::var_os("PATH").unwrap();
        let path = env::join_paths(path.into_iter().chain(env::split_paths(&inherited))).unwrap();
        // Whatever a client leaves running ends with its PID namespace, whose /proc needs the host's id.
        fs::write(folder.join("boot_id"), fs::read(BOOT_ID).unwrap()).unwrap();
        let script = format!(
            "exec >&2; mount --bind boot_id {BOOT_ID}; {commands}
            until [ $NODE = 0 ] || [ -e $TESTBED_NOTES/over ]; do sleep 0.1; done"
        );
        let mut shell = Command::new("unshare");
        share_python_caches(&mut shell)
            .args(["--pid", "--kill-child", "--mount-proc", "sh", "-ec", &script])
            .current_dir(folder)
            .stdin(Stdio::null())
            .env("PATH", path)
            .env("PYTHONPATH", env::join_paths([checkout().join("python"), programs]).unwrap())
            .env("NODE", host.index().to_string())
            .env("HEAD", Family::V4.address(0, 0).to_string())
            // vLLM finds its address by the default route, which these hosts lack.
            .env("VLLM_HOST_IP", Family::V4.address(host.index(), 0).to_string())
            .env("TESTBED_NOTES", host.dir())
            .env("OMP_NUM_THREADS", "1")
            .env("HF_HOME", environment("models"))
            .env("HF_HUB_OFFLINE", "1")
            .envs(self.variables.iter().copied());
        shell
    }
}

const RAY: &[(&str, &str)] = &[
    ("RAY_AUTH_TOKEN", "known-to-both-test-hosts"),
    ("RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES", "200000000"),
    ("RAY_OVERRIDE_RESOURCES", r#"{"CPU": 1}"#),
    ("RAY_USAGE_STATS_ENABLED", "0"),
];

macro_rules! clients {
    ($($test:ident: $heading:literal, $name:literal, $variables:expr;)*) => {$(
        #[test]
        fn $test() {
            let client = Client { heading: $heading, name: $name, variables: $variables };
            client.gives_the_stock_result_despite_a_cut();
        }
    )*};
}

clients! {
    transformers: "Transformers", "transformers", &[];
    accelerate: "Accelerate", "accelerate", &[];
    lightning: "Lightning", "lightning", &[];
    deepspeed_zero_2: "DeepSpeed", "deepspeed", &[("ZERO_STAGE", "2")];
    deepspeed_zero_3: "DeepSpeed", "deepspeed", &[("ZERO_STAGE", "3")];
    ray_train: "Ray", "ray_train", RAY;
    ray_collectives: "Ray", "ray_collectives", RAY;
    vllm: "vLLM", "vllm", &[("TORCHDYNAMO_DISABLE", "1"), ("VLLM_CPU_KVCACHE_SPACE", "1"),
        ("VLLM_CPU_OMP_THREADS_BIND", "nobind"), ("VLLM_NO_USAGE_STATS", "1")];
}
