//! What a program can attach to a communicator, a window or a datatype.

use std::sync::{Arc, Mutex};

use byway_base::thread::Locked;
use byway_mpi_core::Result;

use super::attributes::Attributes;
use super::info::Hints;
use crate::abi::{Errhandler, Handle, MPI_ERRORS_ARE_FATAL, MPI_MAX_OBJECT_NAME};

#[derive(Default)]
pub struct Annotations {
    name: Mutex<Vec<u8>>,
    handler: Mutex<Option<Errhandler>>,
    attributes: Attributes,
    hints: Hints,
}

pub trait Annotated: Handle {
    fn annotations(self) -> Result<Arc<Annotations>>;
}

impl Annotations {
    pub fn named(name: &str) -> Arc<Self> {
        Arc::new(Self { name: Mutex::new(name.into()), ..Self::default() })
    }

    pub fn name(&self) -> Vec<u8> {
        self.name.locked().clone()
    }

    pub fn set_name(&self, name: &[u8]) {
        *self.name.locked() = name[..name.len().min(MPI_MAX_OBJECT_NAME as usize - 1)].into();
    }

    pub fn handler(&self) -> Errhandler {
        self.handler.locked().unwrap_or(MPI_ERRORS_ARE_FATAL)
    }

    pub fn set_handler(&self, handler: Errhandler) {
        *self.handler.locked() = Some(handler);
    }

    pub fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    pub fn hints(&self) -> &Hints {
        &self.hints
    }
}
