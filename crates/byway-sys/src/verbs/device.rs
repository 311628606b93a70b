//! The devices, their ports, and the news of them.

use std::ffi::{CStr, c_char};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustix::io::Errno;

use super::abi::*;
use super::table::{LoadError, Owned, Table, code, made, table};
use crate::os::{Error, Foreign, raise_open_file_limit};

/// The library's list, which keeps its devices alive.
struct List(&'static Table, *mut *mut ibv_device);

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: the list came from the library, and no `Listed` of it is left.
        unsafe { (self.0.ibv_free_device_list)(self.1) };
    }
}

/// A device that has not been opened.
pub struct Listed {
    /// Such as `mlx5_0`.
    pub name: String,
    /// Its directory in sysfs.
    pub sysfs: PathBuf,
    /// It can be connected only through a connection manager.
    pub is_iwarp: bool,
    device: *mut ibv_device,
    list: std::rc::Rc<List>,
}

/// The devices that this process can see now.
pub fn list() -> Result<Vec<Listed>, LoadError> {
    let (table, mut count) = (table()?, 0);
    // SAFETY: `count` is valid for the write.
    let list = match made("ibv_get_device_list", unsafe { (table.ibv_get_device_list)(&mut count) })
    {
        // The kernel has no RDMA subsystem.
        Err(error) if error.errno == Errno::NOSYS => return Ok(Vec::new()),
        list => std::rc::Rc::new(List(table, list?)),
    };
    let describe = |at: usize| {
        // SAFETY: the list has `count` devices, whose names end in a NUL.
        unsafe {
            let text =
                |field: &[c_char]| CStr::from_ptr(field.as_ptr()).to_string_lossy().into_owned();
            let device = *list.1.add(at);
            Listed {
                name: text(&(*device).name),
                sysfs: text(&(*device).ibdev_path).into(),
                is_iwarp: (*device).transport_type == IBV_TRANSPORT_IWARP,
                device,
                list: list.clone(),
            }
        }
    };
    Ok((0..count as usize).map(describe).collect())
}

/// Before Linux 5.12 or so, a fork leaves the device with the child's copy of a registered page, unless
/// the library keeps such pages out of the child. It can be told to only before its first registration.
fn prepare_for_forks(table: &Table) -> Result<(), Error> {
    static PREPARED: OnceLock<Result<(), Error>> = OnceLock::new();
    // SAFETY: neither call has preconditions.
    *PREPARED.get_or_init(|| unsafe {
        match table.ibv_is_fork_initialized.map(|ask| ask()) {
            Some(IBV_FORK_UNNEEDED) => Ok(()),
            _ => code("ibv_fork_init", (table.ibv_fork_init)()),
        }
    })
}

/// Makes a call that opens descriptors, and again if the limit on them could be raised.
pub(super) fn with_descriptors<T>(mut open: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    match open() {
        Err(error) if error.errno == Errno::MFILE && raise_open_file_limit() => open(),
        opened => opened,
    }
}

impl Listed {
    /// Opens it, with a protection domain.
    pub fn open(&self) -> Result<Arc<Device>, Error> {
        let table = self.list.0;
        prepare_for_forks(table)?;
        // SAFETY: the list keeps the device alive, and `Device` drops its fields in order.
        let context = with_descriptors(|| unsafe {
            Owned::new(
                "ibv_open_device",
                (table.ibv_open_device)(self.device),
                table.ibv_close_device,
            )
        })?;
        let mut limits = ibv_device_attr::default();
        // SAFETY: the context is open, and has these descriptors until it is closed.
        let (commands, events) = unsafe {
            code("ibv_query_device", (table.ibv_query_device)(context.pointer, &mut limits))?;
            (Foreign::new((*context.pointer).cmd_fd), Foreign::new((*context.pointer).async_fd))
        };
        rustix::io::ioctl_fionbio(&events, true).map_err(Error::of("ioctl(FIONBIO)"))?;
        // SAFETY: as above. Queues and registrations each keep the device.
        let domain = unsafe {
            Owned::new("ibv_alloc_pd", (table.ibv_alloc_pd)(context.pointer), table.ibv_dealloc_pd)
        }?;
        Ok(Arc::new(Device { table, limits, domain, events, _commands: commands, context }))
    }
}

/// An open device. Its descriptor is readable while it has [news](Self::news).
pub struct Device {
    pub(super) table: &'static Table,
    pub(super) limits: ibv_device_attr,
    pub(super) domain: Owned<ibv_pd>,
    events: Foreign,
    _commands: Foreign,
    pub(super) context: Owned<ibv_context>,
}

/// A port as it is at one moment.
#[derive(Clone, Copy, Debug)]
pub struct PortState {
    /// It can carry data.
    pub is_active: bool,
    /// The state's name.
    pub state: &'static str,
    /// RoCE, rather than InfiniBand or Omni-Path.
    pub is_ethernet: bool,
    /// Packets need a global route header even within the subnet.
    pub needs_route: bool,
    /// Its address within an InfiniBand subnet.
    pub lid: u16,
    /// As `enum ibv_mtu`.
    pub mtu: u8,
    /// The length of its table of GIDs.
    pub gids: usize,
    /// The longest message.
    pub max_message: u32,
    /// In tenths of a gigabit per second.
    pub rate: u32,
}

/// What has happened to a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    /// This port has come up, or its addresses have changed.
    Up(u8),
    /// This port has gone down.
    Down(u8),
    /// The device has failed or been removed. No more news will come.
    Gone,
}

impl Device {
    /// The numbers of its ports.
    pub fn ports(&self) -> std::ops::RangeInclusive<u8> {
        1..=self.limits.phys_port_cnt
    }

    /// The most bytes in one registration.
    pub fn max_registration(&self) -> usize {
        self.limits.max_mr_size.try_into().unwrap_or(usize::MAX)
    }

    /// Asks about a port.
    pub fn port(&self, port: u8) -> Result<PortState, Error> {
        let mut it = ibv_port_attr::default();
        // SAFETY: the context is open, and `it` is valid for the write.
        code("ibv_query_port", unsafe {
            (self.table.ibv_query_port)(self.context.pointer, port, &mut it)
        })?;
        // Both are one bit of a mask.
        let pick = |bit: u8, values: &[u32]| values.get(bit.trailing_zeros() as usize).copied();
        let lanes = pick(it.active_width, &[1, 4, 8, 12, 2]).unwrap_or(1);
        let speed = pick(it.active_speed, &[25, 50, 100, 100, 140, 250, 500, 1000]).unwrap_or(2000);
        let states = ["unknown", "down", "initialising", "armed", "active"];
        Ok(PortState {
            is_active: it.state == IBV_PORT_ACTIVE,
            state: states.get(it.state as usize).unwrap_or(&states[0]),
            is_ethernet: it.link_layer == IBV_LINK_LAYER_ETHERNET,
            needs_route: it.flags & IBV_QPF_GRH_REQUIRED != 0,
            lid: it.lid,
            mtu: it.active_mtu as u8,
            gids: it.gid_tbl_len.max(0) as usize,
            max_message: it.max_msg_sz,
            rate: lanes * speed,
        })
    }

    /// An entry of a port's table of GIDs. An empty one is all zeros.
    pub fn gid(&self, port: u8, index: u8) -> Result<[u8; 16], Error> {
        let mut gid = ibv_gid::default();
        // SAFETY: the context is open, and `gid` is valid for the write.
        let asked = unsafe {
            (self.table.ibv_query_gid)(self.context.pointer, port, index.into(), &mut gid)
        };
        code("ibv_query_gid", asked).map(|()| gid.raw)
    }

    /// The next event that concerns a port or the whole device, without waiting. Those of a queue
    /// show in its completions.
    pub fn news(&self) -> Option<News> {
        loop {
            let mut event = ibv_async_event::default();
            // SAFETY: the context is open, and `event` is valid for the write.
            let got = unsafe { (self.table.ibv_get_async_event)(self.context.pointer, &mut event) };
            match code("ibv_get_async_event", got) {
                // SAFETY: it is the event just got. Destroying its queue would wait for this.
                Ok(()) => unsafe { (self.table.ibv_ack_async_event)(&mut event) },
                Err(error) if matches!(error.errno, Errno::AGAIN | Errno::INTR) => return None,
                Err(_) => return Some(News::Gone),
            }
            match event.event_type {
                IBV_EVENT_PORT_ACTIVE | IBV_EVENT_GID_CHANGE => {
                    return Some(News::Up(event._port as u8));
                }
                IBV_EVENT_PORT_ERR => return Some(News::Down(event._port as u8)),
                IBV_EVENT_DEVICE_FATAL => return Some(News::Gone),
                _ => {}
            }
        }
    }

    #[inline(always)]
    pub(super) fn calls(&self) -> &ibv_context_ops {
        // SAFETY: the context is open, and the library sets these once, when it opens it.
        unsafe { &(*self.context.pointer).ops }
    }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
