//! `byway explain`: finds the cause of a failure in a job's log.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use byway_doctor::Fix;
use byway_doctor::explain::{Explanation, Failure, Quote, Reader};
use serde::Serialize;

use crate::{Result, text};

const LIBRARIES: &str =
    "byway, NCCL, NVSHMEM, MPI, UCX, Gloo, TensorPipe, PyTorch, Horovod, Ray, vLLM or SGLang";

#[derive(clap::Args)]
pub struct Options {
    /// The logs of one job, as plain text or gzip. With no FILE, or with `-`, reads standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print one JSON object instead of text
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    cause: &'static str,
    rank: Option<u32>,
    candidates: Vec<&'static str>,
    evidence: Vec<&'a str>,
    fixes: Vec<&'a Fix>,
    #[serde(flatten)]
    details: &'a Explanation,
}

/// Why there is no answer.
#[derive(Serialize)]
struct Refusal {
    error: String,
}

pub fn main(options: &Options) -> Result<ExitCode> {
    match (read(options), options.json) {
        (Ok(explanation), true) => text::print_json(summarise(&explanation))?,
        (Ok(explanation), false) => {
            text::print_lines(&lines(&explanation, options.files.len() > 1))?
        }
        (Err(error), json) => {
            if json {
                text::print_json(Refusal { error: error.to_string() })?;
            }
            return Err(error);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn read(options: &Options) -> Result<Explanation> {
    if options.files.is_empty() && io::stdin().is_terminal() {
        return Err("name the job's logs, or pipe one into `byway explain`".into());
    }
    let standard_input = [PathBuf::from("-")];
    let files = if options.files.is_empty() { &standard_input[..] } else { &options.files };
    let (mut reader, mut any_words, mut name) = (Reader::default(), false, String::new());
    for file in files {
        let piped = *file == standard_input[0];
        name = if piped { "standard input".into() } else { file.display().to_string() };
        let read = match piped {
            true => reader.read(&name, io::stdin().lock()),
            false => File::open(file).and_then(|log| reader.read(&name, log)),
        };
        any_words |= match read {
            // A job that is killed leaves its gzip unfinished.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                text::say(format_args!("{name} is cut short; reading what there is"));
                true
            }
            read => read.map_err(|error| format!("cannot read {name}: {error}"))?,
        };
    }
    let subject = if files.len() == 1 { &name } else { "each file" };
    if !any_words {
        return Err(format!("{subject} is empty, or holds no words").into());
    }
    let unrelated = || format!("{subject} looks unrelated: it is no log of {LIBRARIES}");
    Ok(reader.explain().ok_or_else(unrelated)?)
}

fn summarise(details: &Explanation) -> Report<'_> {
    let failures = || details.failures.iter();
    let mut fixes: Vec<_> = failures().flat_map(|failure| &failure.fixes).collect();
    fixes.sort_by_key(|fix| fix.needs_root);
    Report {
        cause: failures().next().map_or("none", |failure| failure.cause),
        rank: failures().next().and_then(|failure| failure.rank),
        candidates: failures().flat_map(|it| &it.candidates).map(|it| it.cause).collect(),
        evidence: failures().flat_map(|it| &it.evidence).map(|it| it.text.as_str()).collect(),
        fixes,
        details,
    }
}

fn lines(explanation: &Explanation, name_files: bool) -> Vec<String> {
    let quote = |Quote { file, line, text }: &Quote| match name_files {
        true => format!("    {file}:{line}: {text}"),
        false => format!("    line {line}: {text}"),
    };
    let mut lines = Vec::new();
    if explanation.failures.is_empty() {
        lines.push("none: the log shows no failure, and the job went on.".into());
        if explanation.libraries.is_empty() {
            lines.push(format!("  It does not mention {LIBRARIES}, and may be unrelated."));
        }
        lines.push("  A job that hangs may print nothing. For that, run `byway doctor`.".into());
    }
    for (index, failure) in explanation.failures.iter().enumerate() {
        lines.extend((index > 0).then(String::new));
        lines.extend(failure_lines(failure, quote));
    }
    let herrings = explanation.red_herrings.iter();
    let herrings = herrings.flat_map(|it| [quote(&it.quote), format!("      {}", it.why)]);
    let sections: [(_, Vec<_>); 3] = [
        (
            "Other errors, which may be separate:",
            explanation.unexplained.iter().map(quote).collect(),
        ),
        ("Follow-on errors:", explanation.follow_on.iter().map(quote).collect()),
        ("Red herrings:", herrings.collect()),
    ];
    for (title, body) in sections.into_iter().filter(|(_, body)| !body.is_empty()) {
        lines.extend([String::new(), title.into()].into_iter().chain(body));
    }
    lines
}

fn failure_lines(failure: &Failure, quote: impl Fn(&Quote) -> String) -> Vec<String> {
    let summary = failure.summary.unwrap_or(match failure.candidates.len() {
        0 => "Something failed, and the log shows no cause that byway knows.",
        _ if failure.evidence.is_empty() => {
            "The log shows no failure, but no progress either. If the job hangs, these fit."
        }
        _ => "The log cannot decide the cause.",
    });
    let lead = match (failure.summary, failure.proved) {
        (Some(_), true) => "shown by",
        (Some(_), false) => "inferred from",
        (None, _) => "what failed",
    };
    let mut lines = vec![format!("{}: {summary}", failure.cause)];
    lines.extend(match failure.rank {
        Some(rank) => Some(format!("  rank {rank} raised:")),
        None => (!failure.evidence.is_empty()).then(|| format!("  {lead}:")),
    });
    lines.extend(failure.evidence.iter().map(quote));
    for candidate in failure.candidates.iter().filter(|_| !failure.proved) {
        if failure.summary.is_some() {
            lines.push(format!("  to confirm: {}", candidate.test));
        } else {
            lines.push(format!("  candidate {}: {}", candidate.cause, candidate.summary));
            lines.push(format!("    test: {}", candidate.test));
        }
    }
    if failure.candidates.is_empty() {
        let more =
            "NCCL_DEBUG=INFO, NVSHMEM_DEBUG=INFO, UCX_LOG_LEVEL=info or TP_VERBOSE_LOGGING=1";
        lines.push(format!("  next: Run again with {more}, and give every rank's log."));
    }
    lines.extend(failure.fixes.iter().map(text::fix_line));
    lines
}
