//! Windows.

use std::ffi::c_int;
use std::sync::Arc;

use byway_mpi_core::{Class, Result, Window};

use super::annotations::{Annotated, Annotations};
use super::table::Table;
use crate::abi::*;

pub struct Object {
    window: Window,
    annotations: Arc<Annotations>,
    /// The program reads the predefined attributes through pointers to these.
    size: Aint,
    unit: c_int,
    flavor: c_int,
}

static WINDOWS: Table<Win, Arc<Object>> = Table::new(Class::Win);

impl Object {
    #[inline(always)]
    pub fn window(&self) -> &Window {
        &self.window
    }

    pub fn flavor(&self) -> c_int {
        self.flavor
    }

    pub fn predefined_attribute(&self, key: c_int) -> Option<u64> {
        Some(match key {
            MPI_WIN_BASE => self.window.part(self.window.comm().rank()).0,
            MPI_WIN_SIZE => &raw const self.size as u64,
            MPI_WIN_DISP_UNIT => &raw const self.unit as u64,
            MPI_WIN_CREATE_FLAVOR => &raw const self.flavor as u64,
            MPI_WIN_MODEL => std::ptr::from_ref::<c_int>(&MPI_WIN_UNIFIED) as u64,
            _ => return None,
        })
    }
}

impl Win {
    pub fn new(window: Window, flavor: c_int, info: Info) -> Result<Self> {
        let ((_, size, unit), annotations) =
            (window.part(window.comm().rank()), Arc::<Annotations>::default());
        annotations.hints().update(info)?;
        WINDOWS.insert(Arc::new(Object {
            window,
            annotations,
            size: size as Aint,
            unit: signed(unit),
            flavor,
        }))
    }

    #[inline(always)]
    pub fn get<'a>(self) -> Result<&'a Object> {
        // SAFETY: the standard forbids freeing a window while another call uses it, and no call keeps this.
        WINDOWS.with(self, |object| Arc::as_ptr(object)).map(|object| unsafe { &*object })
    }

    pub fn free(self) -> Result {
        let object = self.get()?;
        object.window.close()?;
        object.annotations.attributes().clear(self)?;
        WINDOWS.remove(self).map(drop)
    }
}

impl Annotated for Win {
    fn annotations(self) -> Result<Arc<Annotations>> {
        WINDOWS.with(self, |it| it.annotations.clone())
    }
}
