//! Where a card sits.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::files::{exists, text};

/// A card's entry in sysfs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pci {
    /// The root complex, each bridge below it, and the card.
    pub chain: Vec<String>,
    /// Its NUMA node.
    pub numa_node: Option<u16>,
    /// The size of its largest memory region, which on a GPU is the BAR1 aperture.
    pub aperture: Option<u64>,
    /// Whether it has the file from which TensorPipe takes that size.
    pub has_resource1: bool,
    /// Whether an IOMMU translates its addresses.
    pub translated: bool,
}

impl Pci {
    pub(super) fn survey(device: &Path) -> Option<Self> {
        let device = fs::canonicalize(device).ok()?;
        let parts = device.iter().map(|part| part.to_string_lossy().into_owned());
        let size = |line: &str| {
            let mut numbers = line.split(' ').map(|it| u64::from_str_radix(it.get(2..)?, 16).ok());
            let (first, last) = (numbers.next()??, numbers.next()??);
            last.checked_sub(first).filter(|&span| span > 0)?.checked_add(1)
        };
        Some(Self {
            chain: parts.filter(|part| part.contains(':')).collect(),
            numa_node: text(device.join("numa_node")).parse().ok(),
            aperture: text(device.join("resource")).lines().take(6).filter_map(size).max(),
            has_resource1: exists(device.join("resource1")),
            translated: text(device.join("iommu_group/type")).starts_with("DMA"),
        })
    }

    /// How far apart two cards are, in words.
    pub fn distance(&self, other: &Self) -> &'static str {
        match self.common_bridges(other) {
            0 if self.numa_node != other.numa_node => "across NUMA nodes",
            0 => "across root complexes",
            1 => "through the root complex",
            _ => "through a PCIe switch",
        }
    }

    /// How much of the way from the CPU the two cards share. More is nearer.
    pub fn common_bridges(&self, other: &Self) -> usize {
        self.chain.iter().zip(&other.chain).take_while(|(own, theirs)| own == theirs).count()
    }
}
