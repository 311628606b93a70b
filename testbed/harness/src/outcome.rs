//! How ranks end, and what they printed.

use std::fs;
use std::path::{Path, PathBuf};

/// How a rank's process ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum End {
    /// The body returns.
    #[default]
    Returns,
    /// The process exits with this status from within the body.
    Exits(i32),
    /// SIGKILL ends it within the body.
    Killed,
}

/// What the ranks of a finished job wrote to stderr.
#[derive(Clone, Debug)]
pub struct Outcome {
    stderr: Vec<String>,
}

impl Outcome {
    /// Everything that `rank` wrote to stderr.
    pub fn stderr(&self, rank: usize) -> &str {
        &self.stderr[rank]
    }

    /// The lines, of all ranks, that begin with `byway: `.
    pub fn warnings(&self) -> Vec<&str> {
        let lines = self.stderr.iter().flat_map(|text| text.lines());
        lines.filter(|line| line.starts_with("byway: ")).collect()
    }

    pub(crate) fn file(dir: &Path, rank: usize) -> PathBuf {
        dir.join(format!("stderr-{rank}"))
    }

    pub(crate) fn load(dir: &Path, size: usize) -> Self {
        let read = |rank| {
            let bytes = fs::read(Self::file(dir, rank)).expect("reading a rank's log");
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let stderr = (0..size).map(read).collect();
        Self { stderr }
    }

    pub(crate) fn save(&self, dir: &Path) {
        fs::create_dir(dir).expect("making a folder for logs");
        for (rank, text) in self.stderr.iter().enumerate() {
            fs::write(Self::file(dir, rank), text).expect("saving a rank's log");
        }
    }
}
