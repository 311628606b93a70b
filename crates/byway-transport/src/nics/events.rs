//! Ports that go down and come up. Without these events a dead port shows only in its completions.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use byway_causes::Cause;
use byway_proto::route::{Fault, Verdict};
use byway_sys::verbs::News;

use super::{Nic, Nics, Port};

pub(crate) enum PortEvent {
    Up,
    /// A port of a device, or with `None` all of them.
    Down(Arc<Nic>, Option<u8>),
}

impl PortEvent {
    /// The fault, and the start of the names of the ports that it concerns.
    pub(crate) fn fault(&self) -> Option<(Fault, String)> {
        let (evidence, name) = match self {
            Self::Up => return None,
            Self::Down(nic, None) => {
                (format!("{} failed or was removed", nic.name), format!("{}:", nic.name))
            }
            Self::Down(nic, Some(port)) => {
                (format!("{}:{port} went down", nic.name), format!("{}:{port}", nic.name))
            }
        };
        Some((Fault::new(Verdict::Failed, evidence).because(Cause::RdmaPortDown), name))
    }

    pub(crate) fn takes_down(&self, port: &Port) -> bool {
        matches!(self, Self::Down(nic, number)
            if Arc::ptr_eq(nic, &port.nic) && number.is_none_or(|it| it == port.endpoint.port))
    }
}

/// Every device that has been opened, with whether it is still there.
#[derive(Default)]
pub(crate) struct PortWatcher(Vec<(Arc<Nic>, bool)>);

impl PortWatcher {
    /// Follows these devices too.
    pub(crate) fn watch(&mut self, nics: &Nics) {
        for nic in nics.opened() {
            if !self.0.iter().any(|(known, _)| Arc::ptr_eq(known, &nic)) {
                self.0.push((nic, true));
            }
        }
    }

    /// One is readable while there is an event.
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.iter().filter(|(_, is_there)| *is_there).map(|(nic, _)| nic.device.as_fd())
    }

    pub(crate) fn next_event(&mut self) -> Option<PortEvent> {
        self.0.iter_mut().filter(|(_, is_there)| *is_there).find_map(|(nic, is_there)| {
            let news = nic.device.news()?;
            *is_there = news != News::Gone;
            Some(match news {
                News::Up(_) => PortEvent::Up,
                News::Down(port) => PortEvent::Down(nic.clone(), Some(port)),
                News::Gone => PortEvent::Down(nic.clone(), None),
            })
        })
    }
}
