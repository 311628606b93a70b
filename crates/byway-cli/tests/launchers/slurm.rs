//! A Slurm cluster of one node. It checks no credentials, so it needs a network of its own.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Child, Command};
use std::{env, fs};

use byway_harness::wait_until;

use crate::launcher::installed;

pub struct Cluster([Child; 2]);

impl Cluster {
    pub fn start(dir: &Path) -> Self {
        let user = rustix::process::geteuid().as_raw();
        let (home, plugins) = (dir.display(), installed("debian/libraries/slurm-wlm"));
        let settings = format!(
            "ClusterName=test
             SlurmctldHost=localhost(127.0.0.1)
             SlurmUser={user}
             SlurmdUser={user}
             AuthType=auth/none
             CredType=cred/none
             PluginDir={plugins}
             ProctrackType=proctrack/linuxproc
             TaskPlugin=task/none
             MailProg=/bin/true
             StateSaveLocation={home}/state
             SlurmdSpoolDir={home}/spool
             TmpFS={home}
             SlurmctldPidFile={home}/slurmctld.pid
             SlurmdPidFile={home}/slurmd.pid
             SlurmdParameters=config_overrides
             NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=1
             PartitionName=all Nodes=node Default=YES State=UP
            ",
            plugins = plugins.display()
        );
        fs::write(dir.join("slurm.conf"), settings).unwrap();
        for folder in ["state", "spool"] {
            fs::create_dir(dir.join(folder)).unwrap();
        }
        let command = |program: &str| {
            let mut command = Command::new(installed("debian/usr").join(program));
            command.envs(Self::environment(dir)).current_dir(dir);
            command
        };
        let nodes = || command("bin/sinfo").args(["-h", "-o", "%T"]).output().unwrap().stdout;
        let controller = command("sbin/slurmctld-wlm").arg("-D").spawn().unwrap();
        wait_until("the controller", || std::net::TcpStream::connect("127.0.0.1:6817").is_ok());
        let stepd = installed("debian/usr/sbin/slurmstepd-wlm");
        let node = command("sbin/slurmd-wlm").args(["-D", "-N", "node", "-d"]).arg(stepd).spawn();
        let cluster = Self([node.unwrap(), controller]);
        wait_until("the node", || nodes() == b"idle\n");
        cluster
    }

    /// What Debian's programs need to run from where they were unpacked.
    pub fn environment(dir: &Path) -> [(&'static str, OsString); 2] {
        let libraries = ["debian/libraries", "debian/libraries/slurm-wlm"].map(installed);
        [
            ("LD_LIBRARY_PATH", env::join_paths(libraries).unwrap()),
            ("SLURM_CONF", dir.join("slurm.conf").into()),
        ]
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for daemon in &mut self.0 {
            daemon.kill().unwrap();
            daemon.wait().unwrap();
        }
    }
}
