//! A `file://` rendezvous: rank 0's greeting, followed by the frames that the ranks append.
//!
//! Rank 0 empties the file and writes a new greeting, which voids whatever was there. A rank that
//! claimed under an old greeting sees the change and claims again. Rank 0 removes the file once
//! every rank has said that it read the answer. Each access opens the file anew, because that is
//! when a network file system checks its cache.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

use super::claims::{Claims, Heard, Outcome};
use super::client::Client;
use super::message::{self, Frame, GREETING_LEN, MAX_BODY, Nonce};
use super::{Addresses, Bootstrap, Failure, GRACE, with_room};
use crate::settings::MAX_TIMEOUT;
use byway_base::clock::Instant;

/// How long rank 0 keeps the file for ranks that have yet to read why the start failed. One that
/// misses it waits until its timeout, and then blames rank 0.
const FAILURE_KEPT: Duration = Duration::from_secs(10);

pub(super) fn host(bootstrap: &Bootstrap<'_>, path: &Path) -> Result<Addresses, Failure> {
    let mut log = Log::create(bootstrap, path)?;
    let mut claims = Claims::new(bootstrap, log.greeting);
    let result = collect(&mut log, &mut claims).and_then(|v| announce(&mut log, &mut claims, v));
    log.remove();
    result
}

fn collect(log: &mut Log<'_>, claims: &mut Claims<'_>) -> Result<Outcome, Failure> {
    loop {
        let bytes = log.read_as_host()?;
        for frame in frames(&bytes) {
            match claims.hear(&frame) {
                Heard::Leave(nonce) => log.append(&claims.withdraw(nonce))?,
                Heard::Stranger(reply) => log.append(&reply)?,
                Heard::Claim(_) | Heard::Nothing => {}
            }
        }
        if let Some(outcome) = claims.outcome() {
            return Ok(outcome);
        }
        log.bootstrap.pause();
    }
}

fn announce(
    log: &mut Log<'_>,
    claims: &mut Claims<'_>,
    outcome: Outcome,
) -> Result<Addresses, Failure> {
    let Outcome { result, frame, mut to } = outcome;
    log.append(&frame)?;
    let now = Instant::now();
    let stay = if result.is_ok() { MAX_TIMEOUT } else { FAILURE_KEPT };
    let deadline = log.bootstrap.deadline.clamp(now + GRACE, now + stay);
    while let Some(slowest) = to.first() {
        if Instant::now() >= deadline {
            return result.and(Err(claims.unheard_by(slowest)));
        }
        log.bootstrap.pause();
        // A claim that comes now is for the job's next world, and is made again there.
        for frame in frames(&log.read_as_host()?) {
            if let Heard::Leave(nonce) = claims.hear(&frame) {
                to.retain(|waiting| *waiting != nonce);
            }
        }
    }
    result
}

pub(super) fn join(bootstrap: &Bootstrap<'_>, path: &Path) -> Result<Addresses, Failure> {
    loop {
        let detail = match Log::find(bootstrap, path)? {
            Some(log) => match claim(log)? {
                Some(addresses) => return Ok(addresses),
                None => "the file is there, but nobody answers in it",
            },
            None => "it has not written the file",
        };
        if bootstrap.is_over() {
            return Err(bootstrap.without_root(detail));
        }
        bootstrap.pause();
    }
}

/// `None` if the greeting was withdrawn, or nobody answered in time.
fn claim(mut log: Log<'_>) -> Result<Option<Addresses>, Failure> {
    let bootstrap = log.bootstrap;
    let client = Client::new(bootstrap, &log.greeting)?;
    log.append(client.claim())?;
    let mut left_at = None;
    while let Some(bytes) = log.read()? {
        if let Some(result) = frames(&bytes).find_map(|frame| client.hear(&frame)) {
            if left_at.is_none() {
                log.append(&client.leave())?;
            }
            return result.map(Some);
        }
        match left_at {
            // Leaving withdraws the claim, and rank 0 replies with the ranks it still misses.
            None if bootstrap.is_over() => {
                log.append(&client.leave())?;
                left_at = Some(Instant::now());
            }
            Some(then) if then.elapsed() > GRACE => break,
            _ => bootstrap.pause(),
        }
    }
    Ok(None)
}

pub(super) fn frames(mut bytes: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    std::iter::from_fn(move || Frame::take(&mut bytes))
}

/// The file, for as long as it begins with one greeting.
pub(super) struct Log<'a> {
    bootstrap: &'a Bootstrap<'a>,
    path: &'a Path,
    greeting: Nonce,
    /// Where the first unread frame starts.
    offset: u64,
}

impl<'a> Log<'a> {
    pub fn create(bootstrap: &'a Bootstrap<'a>, path: &'a Path) -> io::Result<Self> {
        let greeting = message::fresh_nonce()?;
        let mut file = open(path, OFlags::CREATE)?;
        lock(&file, bootstrap)?;
        read_greeting(&file)?;
        file.set_len(0)?;
        file.write_all(&message::greeting(&greeting))?;
        Ok(Self { bootstrap, path, greeting, offset: GREETING_LEN as u64 })
    }

    /// Starts reading at the end, past anything that a killed job left half written.
    pub fn find(bootstrap: &'a Bootstrap<'a>, path: &'a Path) -> io::Result<Option<Self>> {
        let Some(file) = open_if_present(path)? else {
            return Ok(None);
        };
        lock(&file, bootstrap)?;
        let greeting = read_greeting(&file)?;
        let offset = file.metadata()?.len();
        Ok(greeting.map(|greeting| Self { bootstrap, path, greeting, offset }))
    }

    /// Does nothing if the greeting is gone, which the next read reports.
    pub fn append(&self, frame: &[u8]) -> io::Result<()> {
        if let Some(mut file) = open_if_present(self.path)? {
            lock(&file, self.bootstrap)?;
            if read_greeting(&file)? == Some(self.greeting) {
                file.write_all(frame)?;
            }
        }
        Ok(())
    }

    /// The whole frames that have come since the last call. `None` if the greeting is gone.
    pub fn read(&mut self) -> io::Result<Option<Vec<u8>>> {
        let Some(mut file) = open_if_present(self.path)? else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(self.offset))?;
        (&file).take(2 * MAX_BODY as u64).read_to_end(&mut bytes)?;
        // Checked last, so that the bytes cannot be those that follow another greeting.
        if read_greeting(&file)? != Some(self.greeting) {
            return Ok(None);
        }
        let mut rest = &bytes[..];
        while Frame::take(&mut rest).is_some() {}
        bytes.truncate(bytes.len() - rest.len());
        self.offset += bytes.len() as u64;
        Ok(Some(bytes))
    }

    fn read_as_host(&mut self) -> Result<Vec<u8>, Failure> {
        let text = "two processes claim rank 0, or something removed the file";
        self.read()?.ok_or_else(|| Failure::new(text))
    }

    /// A file that cannot be removed does the next job no harm.
    pub fn remove(self) {
        let greeting = open(self.path, OFlags::empty()).and_then(|file| read_greeting(&file));
        if greeting.is_ok_and(|greeting| greeting == Some(self.greeting)) {
            fs::remove_file(self.path).ok();
        }
    }
}

fn open(path: &Path, extra: OFlags) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::APPEND | OFlags::CLOEXEC | OFlags::NOFOLLOW | extra;
    let file = File::from(with_room(|| rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR))?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    Ok(file)
}

fn open_if_present(path: &Path) -> io::Result<Option<File>> {
    match open(path, OFlags::empty()) {
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// `None` for an empty file, such as one that `mktemp` made.
fn read_greeting(mut file: &File) -> io::Result<Option<Nonce>> {
    let mut bytes = Vec::with_capacity(GREETING_LEN);
    file.rewind()?;
    file.take(GREETING_LEN as u64).read_to_end(&mut bytes)?;
    let greeting = message::read_greeting(&bytes);
    if greeting.is_none() && !bytes.is_empty() {
        return Err(io::Error::other("the file holds something else, and was left alone"));
    }
    Ok(greeting)
}

/// Appends on a network file system are atomic only under a lock. Closing the file releases it.
fn lock(file: &File, bootstrap: &Bootstrap<'_>) -> io::Result<()> {
    let deadline = bootstrap.deadline.max(Instant::now() + GRACE);
    // Any other error is a file system without locks, where `O_APPEND` has to do.
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        if Instant::now() >= deadline {
            return Err(io::Error::other("another process keeps the file locked"));
        }
        bootstrap.pause();
    }
    Ok(())
}
