//! The words that show a job to be at work, or to have reached its end.

/// A job prints these as it works. Settings and tracebacks have the same words, but no number.
pub const AT_WORK: &[&str] = &[
    "loss|epoch|step|iteration|iter|Final:|Latency (us)|Bandwidth (MB/s) + !1048576|2(factor)|0: 0%|1: 0% + $digit",
    "Out of bounds values : 0|Destroy COMPLETE|Avg Latency|\
     hello|received message|is right|is correct|result is|result ok|all_reduce ok|allreduce ok|\
     verified|nvshmem_finalize|startup complete|ready to roll|HTTP/1.1 200|generation throughput|\
     gen throughput|samples/s|tokens/s|images/s|img/sec|Processed prompts: 100%|Loop time of|\
     pi is approximately",
];

/// A job has reached its end, after which ranks may log errors as they shut down.
pub const FINISHED: &str = "training complete|training finished|finished training|run complete|\
    job complete|exit code 0|exit status 0|exited with 0|Avg bus bandwidth|run_stop|\
    successfully finished|exits successfully|all tests passed|train_runtime|Trainer.fit stopped|\
    entering MPI_Finalize|Total wall time|Finalising parallel run|Normal termination";

/// These show success at the end of a log. Elsewhere they are said of any stage of a start.
pub const LAST_WORDS: &str = "done|finished|passed|succeeded|success|elapsed|GB/s|\
    completed in|test completed|job completed|run completed|training completed + !but|fully, but am";

/// All of them.
pub fn wordings() -> impl Iterator<Item = &'static str> {
    AT_WORK.iter().copied().chain([FINISHED, LAST_WORDS])
}
