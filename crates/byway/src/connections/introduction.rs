//! How two processes come to have each other's address. The one that holds an invitation puts a question to the
//! other, which has the invitation's secret and its own handle in it. The answer is the other's handle.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::error::{Error, ErrorKind, Result};
use byway_base::log::Level;
use byway_base::text::printable;
use byway_base::thread::{self, Locked};
use byway_engine::SharedEngine;
use byway_transport::proof::{decode, encode};
use byway_transport::{AddressTable, Contact, Silence};

use super::ticket::Invitation;
use crate::handle::{Handle, HandleKey};
use crate::rendezvous::fresh_nonce;
use crate::settings::Settings;
use crate::world::World;

/// How long one question may take, and the pause before the next.
const PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(250);
/// When a process that does not answer is warned of.
const WARN_AFTER: Duration = Duration::from_secs(8);
/// The most processes that are being dialled at once, each by a thread. Others wait for their turn.
const AT_ONCE: usize = 32;

type Question = ([u8; 16], String);
/// A handle, or why the asker's is refused.
type Answer = std::result::Result<String, String>;

pub(super) struct Introductions {
    engine: Arc<SharedEngine>,
    table: Arc<AddressTable>,
    invitation: Invitation,
    handle: Handle,
    key: HandleKey,
    outage: Duration,
    /// `None` for an introduction that is under way. For one that has failed, the error and its time, until
    /// a caller takes it.
    attempts: Mutex<HashMap<Contact, Option<(Error, Instant)>>>,
}

impl Introductions {
    pub(super) fn new(
        world: &World,
        table: Arc<AddressTable>,
        settings: &Settings,
    ) -> Result<Arc<Self>> {
        let no_secret = |error| Error::new(ErrorKind::System, format!("getrandom failed: {error}"));
        let (contact, secret) = (Contact::own(&table), fresh_nonce().map_err(no_secret)?);
        Ok(Arc::new(Self {
            engine: world.engine().clone(),
            table,
            invitation: Invitation { contact, secret },
            handle: world.handle(),
            key: settings.handle_key.clone(),
            outage: settings.config.outage,
            attempts: Mutex::default(),
        }))
    }

    pub(super) fn invitation(&self) -> &Invitation {
        &self.invitation
    }

    /// The index of the process that made the invitation. Until it is known, this starts an introduction
    /// and returns `None`.
    pub(super) fn index_of(self: &Arc<Self>, invitation: &Invitation) -> Result<Option<usize>> {
        let (contact, mut attempts) = (&invitation.contact, self.attempts.locked());
        // Nobody is still polling for a failure this old.
        attempts.retain(|_, it| it.as_ref().is_none_or(|(_, when)| when.elapsed() < WARN_AFTER));
        let error = attempts.get_mut(contact).and_then(Option::take).map(|it| it.0);
        if error.is_some() {
            attempts.remove(contact);
        }
        if let Some(index) = contact.index_in(&self.table) {
            return Ok(Some(index));
        } else if let Some(error) = error {
            return Err(error);
        }
        let running = attempts.values().filter(|it| it.is_none()).count();
        if running < AT_ONCE && !attempts.contains_key(contact) {
            let (this, invitation) = (self.clone(), invitation.clone());
            thread::spawn("byway-introduce", move || {
                let (outcome, mut attempts) = (this.introduce(&invitation), this.attempts.locked());
                match outcome {
                    Ok(()) => attempts.remove(&invitation.contact),
                    Err(error) => {
                        attempts.insert(invitation.contact, Some((error, Instant::now())))
                    }
                };
            })?;
            attempts.insert(contact.clone(), None);
        }
        Ok(None)
    }

    /// It also ends once the other process has introduced itself, which may be the only way through a firewall.
    fn introduce(&self, Invitation { contact, secret }: &Invitation) -> Result<()> {
        let question = encode(&(secret, self.handle.to_string()));
        let (began, mut has_warned, own) = (Instant::now(), false, self.table.shown(0));
        let failed =
            |why: &str| format!("rank {own} cannot connect to the peer at {contact}: {why}");
        while contact.index_in(&self.table).is_none() {
            let why = match contact.ask(&self.table, question.clone(), PATIENCE) {
                Ok(answer) => {
                    let answer = decode::<Answer>(&answer).unwrap_or(Ok(String::new()));
                    let refusal = answer.and_then(|handle| self.add(&handle)).err();
                    let refused = |why: String| failed(&printable(&why));
                    return refusal.map_or(Ok(()), |why| {
                        Err(Error::new(ErrorKind::Rendezvous, refused(why)))
                    });
                }
                Err(Silence::Ended) => {
                    return Err(Error::new(ErrorKind::PeerGone, failed("its process has ended")));
                }
                Err(Silence::Unreachable(why)) => why,
                Err(Silence::Unanswered) => "it does not answer".into(),
                Err(Silence::Unasked) => "this process is out of descriptors".into(),
            };
            if began.elapsed() > self.outage {
                return Err(Error::new(ErrorKind::NoPath, failed(&why)));
            } else if began.elapsed() > WARN_AFTER && !std::mem::replace(&mut has_warned, true) {
                let (text, outage) = (failed(&why), self.outage.as_secs());
                let log = self.engine.worker().log();
                log.say(Level::Warn, format_args!("{text}. It goes on trying for {outage} s."));
            }
            std::thread::sleep(PAUSE);
        }
        Ok(())
    }

    /// `None` for whoever lacks the invitation.
    pub(super) fn answer(&self, question: &[u8]) -> Option<Vec<u8>> {
        let (secret, handle) = decode::<Question>(question).ok()?;
        // Comparing hashes takes constant time.
        (blake3::hash(&secret) == blake3::hash(&self.invitation.secret))
            .then(|| encode(&self.add(&handle).map(|()| self.handle.to_string())))
    }

    fn add(&self, handle: &str) -> std::result::Result<(), String> {
        let handle = handle.parse::<Handle>().map_err(|error| error.to_string())?;
        let address = self.key.address_in(&handle).ok_or("their BYWAY_SECRET differs")?;
        // A peer may dial as soon as the table has it.
        let mut engine = self.engine.lock();
        let index = self.table.add(address).map_err(|error| error.to_string())?;
        engine.grow(index + 1);
        Ok(())
    }
}
