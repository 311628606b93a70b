//! The counters and the findings in Prometheus's text format.

use byway_status::{Kind, PairState};

use super::view::{End, JobView};
use crate::text::printable;

/// Its labels, and its value.
type Sample = (Vec<(&'static str, String)>, f64);

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", printable(value).replace('\\', "\\\\").replace('"', "\\\""))
}

fn metric(
    jobs: &[JobView],
    name: &str,
    help: &str,
    samples: impl Fn(&JobView) -> Vec<Sample>,
) -> Vec<String> {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let mut lines =
        vec![format!("# HELP byway_{name} {help}"), format!("# TYPE byway_{name} {kind}")];
    for job in jobs {
        for (labels, value) in samples(job) {
            // Prometheus keeps the label `job` for itself.
            let labels = labels.iter().map(|(name, value)| label(name, value));
            let labels: Vec<_> = [label("job_id", &job.id)].into_iter().chain(labels).collect();
            lines.push(format!("byway_{name}{{{}}} {value}", labels.join(",")));
        }
    }
    lines
}

fn findings(job: &JobView) -> Vec<Sample> {
    let count = |kind: &str| job.findings.iter().filter(|it| it.kind == kind).count() as f64;
    Kind::ALL.map(Kind::name).map(|kind| (vec![("kind", kind.into())], count(kind))).into()
}

fn answers(job: &JobView) -> Vec<Sample> {
    job.ranks
        .iter()
        .map(|it| (vec![("rank", it.rank.to_string())], it.host.is_some().into()))
        .collect()
}

fn waits(job: &JobView) -> Vec<Sample> {
    let waited = job.ranks.iter().map(|it| (it.rank, it.seconds.filter(|_| it.state == "waiting")));
    waited.map(|(rank, waited)| (vec![("rank", rank.to_string())], waited.unwrap_or(0.0))).collect()
}

fn collectives(job: &JobView) -> Vec<Sample> {
    let members = job
        .groups
        .iter()
        .flat_map(|it| it.ranks.iter().zip(&it.calls).map(move |member| (it, member)));
    let samples = members.filter_map(|(group, (rank, calls))| {
        let name = group.name.clone().unwrap_or_default();
        let labels =
            vec![("rank", rank.to_string()), ("group", name), ("group_id", group.id.clone())];
        Some((labels, (*calls)? as f64))
    });
    samples.collect()
}

pub fn lines(jobs: &[JobView]) -> Vec<String> {
    let of_pairs = |name, help, value: fn(&PairState) -> u64| {
        let labels =
            |it: &End| vec![("rank", it.rank.to_string()), ("peer", it.pair.peer.to_string())];
        metric(jobs, name, help, |job| {
            job.pairs.iter().map(|it| (labels(it), value(&it.pair) as f64)).collect()
        })
    };
    [
        metric(jobs, "findings", "The findings of byway status.", findings),
        metric(jobs, "rank_up", "Whether the rank has answered.", answers),
        metric(jobs, "wait_seconds", "How long the rank has waited in its present call.", waits),
        metric(jobs, "collectives_total", "The collectives that the rank has called.", collectives),
        of_pairs("sent_bytes_total", "The bytes sent to the peer.", |it| it.bytes_sent),
        of_pairs("received_bytes_total", "The bytes received from the peer.", |it| {
            it.bytes_received
        }),
        of_pairs("failovers_total", "The paths and links to the peer that have failed.", |it| {
            it.failovers
        }),
        of_pairs("checksum_errors_total", "The segments that the network has changed.", |it| {
            it.checksum_errors
        }),
    ]
    .concat()
}
