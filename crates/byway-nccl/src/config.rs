//! What byway takes from a communicator's config, with the variables that override it.

use std::ffi::{CStr, c_int};

use byway_sys::nccl_conf::{self, number};

use crate::abi::{ConstPtr, NCCL_CONFIG_UNDEF_INT, NamedConfig, OldConfig, ncclConfig_t};
use crate::arguments::versioned;
use crate::failure::{Failure, Result};

const INITIALIZER: &str = "NCCL_CONFIG_INITIALIZER";
/// NCCL cuts any limit down to this.
const MOST_CTAS: i64 = 64;

#[derive(Clone, Copy)]
pub struct Config {
    blocks: bool,
    max_ctas: Option<usize>,
    /// The start of `commName`, and then zeros.
    name: [u8; 64],
}

impl Default for Config {
    fn default() -> Self {
        Self { blocks: true, max_ctas: None, name: [0; 64] }
    }
}

impl Config {
    /// As in NCCL, a null config inherits everything but the name, and any other nothing.
    ///
    /// # Safety
    /// As for [`versioned`].
    pub unsafe fn read(given: ConstPtr<ncclConfig_t>, inherited: Self) -> Result<Self> {
        // SAFETY: the caller's promise. The old config is the start of the new.
        let (old, new) = unsafe {
            (versioned(given.cast::<OldConfig>(), INITIALIZER)?, versioned(given, INITIALIZER)?)
        };
        let Some(old) = old else { return Ok(Self { name: [0; 64], ..inherited }.overridden()) };
        let blocks = match old.blocking {
            0 => false,
            1 | NCCL_CONFIG_UNDEF_INT => true,
            other => {
                return Err(Failure::argument(format!(
                    "the config's blocking is {other}, not 0 or 1"
                )));
            }
        };
        let mut name = [0; 64];
        // SAFETY: the caller's promise. A name is null, or a string that ends in a zero.
        unsafe {
            let named = versioned(given.cast::<NamedConfig>(), INITIALIZER)?;
            let text =
                named.filter(|it| !it.commName.is_null()).map(|it| CStr::from_ptr(it.commName));
            name.iter_mut()
                .zip(text.map_or(&[][..], CStr::to_bytes))
                .for_each(|(to, from)| *to = *from);
        }
        Ok(Self { blocks, max_ctas: new.map_or(Ok(None), max_ctas)?, name }.overridden())
    }

    pub fn overridden(self) -> Self {
        let ctas = number("NCCL_MAX_CTAS").filter(|&it| it > 0);
        let ctas = ctas.or(self.max_ctas.map(|it| it as i64));
        // A channel is a thread block. To NCCL, -2 means unset.
        let channels = ["NCCL_MAX_NCHANNELS", "NCCL_MAX_NRINGS"].into_iter().filter_map(number);
        let least = channels.filter(|&it| it != -2).take(1).chain(ctas).min();
        Self {
            blocks: nccl_conf::switch("NCCL_COMM_BLOCKING").unwrap_or(self.blocks),
            max_ctas: least.map(|it| it.clamp(1, MOST_CTAS) as usize),
            ..self
        }
    }

    pub fn blocking(self) -> Self {
        Self { blocks: true, ..self }
    }

    /// Otherwise what has to wait for other ranks goes on in the background.
    pub fn blocks(self) -> bool {
        self.blocks
    }

    /// Empty if the program has given none.
    pub fn name(self) -> String {
        String::from_utf8_lossy(&self.name).trim_end_matches('\0').into()
    }

    /// The most thread blocks that a kernel may have.
    pub fn max_ctas(self) -> Option<usize> {
        self.max_ctas
    }
}

fn max_ctas(config: &ncclConfig_t) -> Result<Option<usize>> {
    let count = |name, value: c_int| match value {
        NCCL_CONFIG_UNDEF_INT => Ok(None),
        1.. => Ok(Some(value as usize)),
        _ => Err(Failure::argument(format!("the config's {name} is {value}, not 1 or more"))),
    };
    match (count("minCTAs", config.minCTAs)?, count("maxCTAs", config.maxCTAs)?) {
        (Some(min), Some(max)) if min > max => Err(Failure::argument(format!(
            "the config's minCTAs is {min}, which is above its maxCTAs of {max}"
        ))),
        (_, max) => Ok(max),
    }
}
