use std::time::Instant;

use byway_transport::paths::Path;

use super::*;
use crate::ErrorKind;

/// Reads `A=1 B=2`.
fn env(line: &str) -> Environment {
    let pairs = line.split(' ').filter_map(|pair| pair.split_once('='));
    Environment::new(pairs.map(|(name, value)| (name.into(), value.into())))
}

fn settings(line: &str) -> Result<Settings> {
    Settings::resolve_in(&Options::default(), &env(line))
}

fn membership(line: &str) -> Result<Membership> {
    Membership::resolve_in(&Options::default(), &env(line))
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let error = result.err().expect("an error");
    assert_eq!(error.kind(), ErrorKind::Setting);
    assert!(error.to_string().contains(words), "{error}");
    assert!(!error.to_string().contains(char::is_control), "{error}");
}

#[test]
fn unset_and_empty_variables_give_the_defaults() {
    let settings = settings("BYWAY_PATHS= BYWAY_TIMEOUT=").unwrap();
    assert_eq!((settings.paths, settings.config.strict), (PathSet::all(), false));
    assert_eq!((settings.config.ports, settings.log), (None, LevelFilter::Warn));
    assert_eq!(settings.timeout, Duration::from_secs(1800));
    assert_eq!((settings.config.outage, settings.config.encrypt), (Duration::from_secs(300), None));
    assert!(settings.config.interfaces.allows("anything"));
}

#[test]
fn variables_are_read() {
    let line = "BYWAY_PATHS=^cma BYWAY_STRICT=Yes BYWAY_INTERFACES=lo BYWAY_PORTS=5000-5010 \
                BYWAY_TIMEOUT=0.5 BYWAY_LOG=DEBUG BYWAY_OUTAGE=7 BYWAY_ENCRYPT=0";
    let settings = settings(line).unwrap();
    assert!(settings.config.strict && !settings.paths.contains(Path::Cma));
    assert!(settings.config.interfaces.allows("lo") && !settings.config.interfaces.allows("eth0"));
    assert_eq!((settings.config.ports, settings.log), (Some(5000..=5010), LevelFilter::Debug));
    assert_eq!(settings.timeout, Duration::from_millis(500));
    assert_eq!(settings.config.outage, Duration::from_secs(7));
    assert_eq!(settings.config.encrypt, Some(false));
}

#[test]
fn options_override_variables_even_bad_ones() {
    let options = Options {
        paths: Some("tcp".into()),
        strict: Some(false),
        ports: Some("7000".into()),
        ..Options::default()
    };
    let env = env("BYWAY_PATHS=nonsense BYWAY_STRICT=1 BYWAY_PORTS=1-2");
    let settings = Settings::resolve_in(&options, &env).unwrap();
    assert!(!settings.config.strict && !settings.paths.contains(Path::Shm));
    assert_eq!(settings.config.ports, Some(7000..=7000));
}

#[test]
fn bad_values_are_named() {
    for (line, words) in [
        ("BYWAY_PATHS=shm,tpc", r#"BYWAY_PATHS is "shm,tpc": "tpc" is not a path"#),
        ("BYWAY_STRICT=maybe", "BYWAY_STRICT"),
        ("BYWAY_LOG=lo\x1bud", "BYWAY_LOG"),
        ("BYWAY_PORTS=9-8", "low to high"),
        ("BYWAY_PORTS=0", "not a port"),
        ("BYWAY_PORTS=1-65536", "not a port"),
        ("BYWAY_TIMEOUT=5s", "number of seconds"),
        ("BYWAY_TIMEOUT=-1", "above zero"),
        ("BYWAY_TIMEOUT=0", "above zero"),
        ("BYWAY_TIMEOUT=nan", "BYWAY_TIMEOUT"),
        ("BYWAY_OUTAGE=5m", "BYWAY_OUTAGE"),
        ("BYWAY_ENCRYPT=aes", "BYWAY_ENCRYPT"),
        ("BYWAY_INTERFACES=no-such-card", "lo"),
        ("BYWAY_INTERFACES=lo,^eth", "either"),
    ] {
        assert_refused(settings(line), words);
    }
    let options = Options { log: Some("loud".into()), ..Options::default() };
    assert_refused(Settings::resolve_in(&options, &env("")), "the log option");
}

#[test]
fn bad_names_get_a_suggestion() {
    assert_refused(settings("BYWAY_PATH=tcp"), "did you mean BYWAY_PATHS?");
    assert_refused(settings("BYWAY_strict=1"), "did you mean BYWAY_STRICT?");
    assert_refused(membership("BYWAY_RENDEVOUS=x"), "did you mean BYWAY_RENDEZVOUS?");
    assert_refused(settings("BYWAY_PORT=5000"), "did you mean BYWAY_PORTS?");
    assert_refused(settings("BYWAY_TIME_OUT\n=1"), "BYWAY_TIME_OUT\\n is not a setting");
}

#[test]
fn other_programs_variables_are_left_alone() {
    let kubernetes = "BYWAY_API_SERVICE_HOST=10.0.0.1 BYWAY_SERVICE_PORT=80 BYWAY_PORT=tcp://10.0.0.1:80 \
                      BYWAY_PORT_80_TCP=tcp://10.0.0.1:80 BYWAY_UI_PORT=tcp://10.0.0.2:80";
    for variables in [kubernetes, "BYWAY_JOB=1 BYWAY_HOSTS=a,b BYWAY_HOME=/opt BYWAY_SCRIPT=x"] {
        settings(variables).unwrap();
    }
}

#[test]
fn the_secret_is_never_shown() {
    let options = Options { secret: Some("hunter2".into()), ..Options::default() };
    assert!(!format!("{options:?}").contains("hunter2"));
    let error = settings("BYWAY_SECERT=hunter2").unwrap_err();
    assert!(!error.to_string().contains("hunter2"));
}

#[test]
fn huge_timeouts_can_be_added_to_an_instant() {
    let options = Options { timeout: Some(Duration::MAX), ..Options::default() };
    for settings in [
        settings("BYWAY_TIMEOUT=inf"),
        settings("BYWAY_TIMEOUT=1e19"),
        Settings::resolve_in(&options, &env("")),
    ] {
        assert!(Instant::now().checked_add(settings.unwrap().timeout).is_some());
    }
}

#[test]
fn interfaces_match_by_prefix_or_whole() {
    let present = ["docker0", "eth0", "ib1", "lo"].into();
    let allowed = |list| {
        let filter = Interfaces::parse_among(list, &present)?;
        let names: Vec<_> = present.iter().copied().filter(|n| filter.allows(n)).collect();
        Ok::<_, String>(names.join(","))
    };
    assert_eq!(allowed("eth0, ib").unwrap(), "eth0,ib1");
    assert_eq!(allowed("^docker,lo").unwrap(), "eth0,ib1");
    assert_eq!(allowed("=eth0,ib").unwrap(), "eth0");
    assert_eq!(allowed("^=docker,lo").unwrap(), "docker0,eth0,ib1");
    assert!(allowed("eth1").unwrap_err().contains("(docker0, eth0, ib1, lo)"));
}

#[test]
fn launchers_are_read_in_order() {
    let mut line = "MASTER_ADDR=node-1 MASTER_PORT=29500".to_owned();
    for (variables, expected) in [
        ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2", (1, 2)),
        ("PMI_RANK=2 PMI_SIZE=3", (2, 3)),
        ("OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4", (3, 4)),
        ("RANK=4 WORLD_SIZE=5", (4, 5)),
    ] {
        line = format!("{line} {variables}");
        let found = membership(&line).unwrap();
        assert_eq!((found.rank, found.size), expected);
        assert_eq!(found.place.unwrap().to_string(), "tcp://node-1:29500");
    }
    assert!(launcher::launcher(&env("SLURM_PROCID=0 SLURM_NTASKS=8")).is_none());
}

#[test]
fn each_launcher_has_its_meeting_place() {
    let master = "MASTER_ADDR=a MASTER_PORT=1";
    let plain = "RANK=1 WORLD_SIZE=2";
    let open_mpi = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=1";
    let pmi = "PMI_RANK=1 PMI_SIZE=2 PMI_FD=5";
    let slurm = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=2 SLURM_STEP_ID=3 \
                 SLURM_STEP_NODELIST=r[1-2]-gpu[03,07-09],login";
    for (parts, meant) in [
        (&[open_mpi, master, slurm][..], "PMIx server"),
        (&[open_mpi, plain], "PMIx server"),
        (&[open_mpi, plain, master], "tcp://a:1"),
        (&[open_mpi, "BYWAY_RENDEZVOUS=file:///a"], "file:///a"),
        (&[open_mpi, plain, master, "TORCHELASTIC_USE_AGENT_STORE=True"], "store (a:1)"),
        (&[pmi, slurm, "PMIX_RANK=1"], "PMI server"),
        (&[slurm, "PMIX_RANK=1"], "PMIx server"),
        (&[slurm, master], "tcp://a:1"),
        (&[slurm], "step 2.3 (r1-gpu03:61137)"),
        (&[slurm, "SLURM_STEP_NODELIST=a,b[1-2]"], "(a:61137)"),
        (&[slurm, "SLURM_STEP_NUM_NODES=1"], "(127.0.0.1:61137)"),
    ] {
        let place = membership(&parts.join(" ")).unwrap().place.unwrap().to_string();
        assert!(place.ends_with(meant), "{parts:?}: {place}");
    }
    assert_refused(membership(&format!("{open_mpi} RANK=1 WORLD_SIZE=8")), "nowhere to meet");
    assert_refused(membership(&format!("{slurm} SLURM_STEP_NODELIST=a[1")), "not closed");
    assert_refused(membership(&format!("{pmi} PMI_FD=x")), "PMI_FD");
    let secret = |line: &str| membership(line).unwrap().secret;
    assert_ne!(secret(slurm), secret(&format!("{slurm} SLURM_JOB_ID=4502")));
}

#[test]
fn a_unique_id_fits_its_bytes_and_refuses_others() {
    let addresses = vec!["2001:db8::1".parse().unwrap(); 50];
    let (secret, process, network) = ([77; 16], [1; 8], [2; 8]);
    let id = UniqueId::fitted(Invitation {
        secret,
        process,
        network,
        port: 65535,
        group_size: 0,
        addresses,
    });
    assert_eq!(id.0.addresses.len(), 4);
    assert!(!format!("{id:?}").contains("77"));
    let bytes = id.to_bytes();
    assert_eq!(UniqueId::from_bytes(&bytes).unwrap(), id);
    for at in 0..bytes.len() {
        let mut altered = bytes;
        altered[at] ^= 1;
        assert_refused(UniqueId::from_bytes(&altered), "not a unique id");
        assert_refused(UniqueId::from_bytes(&bytes[..at]), "not a unique id");
    }
}

#[test]
fn places_are_read() {
    for (given, meant) in [
        ("tcp://[::1]:80", "tcp://[::1]:80"),
        ("tcp://localhost:80", "tcp://127.0.0.1:80"),
        ("file:///a/b", "file:///a/b"),
    ] {
        let line = format!("RANK=0 WORLD_SIZE=2 MASTER_PORT=x BYWAY_RENDEZVOUS={given}");
        assert_eq!(membership(&line).unwrap().place.unwrap().to_string(), meant);
    }
    assert_eq!(membership("WORLD_SIZE=1").unwrap().place, None);
}

#[test]
fn bad_memberships_say_what_is_missing() {
    for (line, words) in [
        ("", "`byway run"),
        ("RANK=0", "WORLD_SIZE is not set"),
        ("WORLD_SIZE=2", "RANK is not set"),
        ("RANK=-1 WORLD_SIZE=2", "RANK is \"-1\""),
        ("RANK=2 WORLD_SIZE=2", "the ranks are 0 to 1"),
        ("RANK=0 WORLD_SIZE=0", "1 to 4096"),
        ("RANK=0 WORLD_SIZE=4097", "1 to 4096"),
        ("RANK=0 WORLD_SIZE=2", "BYWAY_RENDEZVOUS"),
        ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=a", "MASTER_PORT as well"),
        ("WORLD_SIZE=1 BYWAY_RENDEZVOUS=tcp://a", "no port"),
        ("WORLD_SIZE=1 BYWAY_RENDEZVOUS=tcp://:1", "not a host"),
        ("WORLD_SIZE=1 BYWAY_RENDEZVOUS=file://a", "absolute"),
        ("WORLD_SIZE=1 BYWAY_RENDEZVOUS=a:1", "tcp://host:port"),
    ] {
        assert_refused(membership(line), words);
    }
}
