//! The same log in other forms, and files that are no logs.

use std::io::Write;
use std::process::Stdio;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::common::{Output, byway, finish};
use crate::samples::{sample, samples};
use crate::{answer, explain};

fn each_line(log: &str, change: impl Fn(&str) -> String) -> Vec<u8> {
    log.lines().map(change).collect::<String>().into()
}

fn wrapped(line: &str, width: usize) -> String {
    let mut text = String::from("> ");
    for word in line.split(' ') {
        let used = text.len() - text.rfind('\n').unwrap_or(0);
        text += if used + word.len() > width { "\n> " } else { " " };
        text += word;
    }
    text + "\n"
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn utf16(log: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    log.replace('\n', "\r\n").encode_utf16().flat_map(order).collect()
}

fn forms(log: &str) -> Vec<(&'static str, Vec<u8>)> {
    const OTHER_RANK: &str = "n0:9:9 [1] NCCL INFO Channel 02 : 1[1] -> 0[0] via SHM/direct/direct";
    let marked = format!("\u{feff}{log}");
    vec![
        ("interleaved", each_line(log, |line| format!("{line}\n{OTHER_RANK}\n"))),
        (
            "prefixed",
            each_line(log, |line| {
                format!("2031-04-05T06:07:08.9Z [1,12]<stderr>:[rank12]:{line}\n")
            }),
        ),
        ("coloured", each_line(log, |line| line.replace(' ', "\x1b[0m \x1b[1;31m") + "\r\n")),
        ("UTF-16", utf16(&marked, u16::to_le_bytes)),
        ("big-endian", utf16(&marked, u16::to_be_bytes)),
        ("appended UTF-16", [b"start\n".to_vec(), utf16(log, u16::to_le_bytes)].concat()),
        (
            "from a forum",
            log.replace('"', "”")
                .replace('\'', "’")
                .replace("->", "→")
                .replace(' ', "\u{a0}")
                .into(),
        ),
        ("wrapped", each_line(log, |line| wrapped(line, 30))),
        ("joined", log.replace('\n', " ").into()),
        (
            "dirty",
            log.lines().flat_map(|line| [line.as_bytes(), b"\0\0\xff\xc3\n"].concat()).collect(),
        ),
        ("gzip", [gzip(&log.as_bytes()[..20]), gzip(&log.as_bytes()[20..])].concat()),
    ]
}

#[test]
fn every_form_of_a_log_gets_the_same_answer() {
    // Every sample is tried in some forms, and in all of them by the full run.
    let stride = if byway_harness::full() { 1 } else { 8 };
    let mut wrong = Vec::new();
    for (index, (wanted, log)) in samples().enumerate() {
        for (form, bytes) in forms(log).into_iter().skip(index % stride).step_by(stride) {
            // Only the end of its line says where the message of a program's exception ends.
            let own = ["ValueError", "AssertionError", "AttributeError", "NotImplementedError"];
            let is_own =
                wanted.contains("application-error") || own.iter().any(|name| log.contains(name));
            if !(is_own && ["joined", "wrapped"].contains(&form)) {
                let got = answer(&explain(&bytes, "--json", 0));
                wrong.extend((got != wanted).then_some((form, got, wanted, log)));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_wording_is_found_across_the_edge_of_a_window() {
    let log = sample("p2p-refused");
    for edge in [248 << 10, 252 << 10, 256 << 10] {
        for before in [edge - 100, edge - 30, edge - 14, edge] {
            let text = explain(("\n".repeat(before) + log).as_bytes(), "", 0).stdout;
            assert!(text.contains(&format!("line {}: {log}", before + 1)), "{before}: {text}");
        }
    }
}

#[test]
fn a_huge_line_from_a_pipe_takes_little_memory() {
    let mebibytes = if byway_harness::full() { 256 } else { 128 };
    let mut command = byway("explain --json");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut pipe, healthy) =
        (child.stdin.take().unwrap(), sample("none").replace('\n', " ") + " ");
    let piece = healthy.repeat((1 << 20) / healthy.len() + 1);
    (0..mebibytes).for_each(|_| pipe.write_all(piece.as_bytes()).unwrap());
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let peak = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next());
    assert!(peak.unwrap().parse::<u64>().unwrap() < 100 << 10, "{status}");
    pipe.write_all(sample("duplicate-gpu").as_bytes()).unwrap();
    drop(pipe);
    let stdout = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert!(stdout.len() < 10_000);
    assert_eq!(answer(&Output { stdout, stderr: String::new() }), "duplicate-gpu");
}

#[test]
fn a_log_cannot_drive_the_terminal() {
    let log =
        "\x1b]0;title\x07\u{9b}2J\u{202e}\x08\x7f NCCL WARN Duplicate GPU detected \x1bc\x0e end";
    for options in ["", "--json"] {
        let text = explain(log.as_bytes(), options, 0).stdout;
        assert!(text.contains("Duplicate GPU detected"), "{text}");
        assert!(text.chars().all(|it| it == '\n' || (' '..='~').contains(&it)), "{text:?}");
    }
}

#[test]
fn a_gzip_that_is_cut_short_is_read_as_far_as_it_goes() {
    let packed =
        gzip(format!("{}\n{}", sample("duplicate-gpu"), sample("none").repeat(50)).as_bytes());
    let output = explain(&packed[..packed.len() - 12], "--json", 0);
    assert_eq!(answer(&output), "duplicate-gpu");
    output.assert_said("is cut short");
}

#[test]
fn what_is_no_log_gets_a_clear_message() {
    finish(&mut byway("explain /no/such\x1b.log"), 2)
        .assert_said(r"cannot read /no/such\u{1b}.log: No such file");
    finish(&mut byway("explain /"), 2).assert_said("cannot read /: Is a directory");
    finish(&mut byway("explain"), 2).assert_said("standard input is empty");
    explain(b" \n\0\n", "--json", 2).assert_said("is empty");
    explain(b"Knead the dough until it is done.", "", 2).assert_said("looks unrelated");
    explain(b"\x28\xb5\x2f\xfd....", "", 2).assert_said("packed with zstd");
    let mut noise = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    explain(&noise, "", 2).assert_said("is a binary file");
}

#[test]
fn a_program_is_refused_although_it_holds_every_wording() {
    finish(byway("explain").arg(env!("CARGO_BIN_EXE_byway")), 2).assert_said("is a binary file");
}

#[test]
fn json_is_an_object_even_without_an_answer() {
    for (output, words) in [
        (finish(&mut byway("explain --json /no/such.log"), 2), "No such file"),
        (explain(b"", "--json", 2), "is empty"),
        (explain(b"Knead the dough.", "--json", 2), "looks unrelated"),
    ] {
        let report: serde_json::Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!(report["schema"], 1);
        assert!(report["error"].as_str().unwrap().contains(words), "{report}");
    }
}
