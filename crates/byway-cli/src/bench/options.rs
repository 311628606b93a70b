//! The command line of `byway bench`.

use clap::ValueEnum;
use serde::Serialize;

use crate::job::JobOptions;

const MAX_BYTES: usize = 16 << 30;

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: ping-pong and stream]
    op: Option<Op>,
    /// Where the buffers live [default: host, and for pairs gpu where there is one]
    #[arg(long)]
    memory: Option<Memory>,
    /// Bytes in a message, or in one rank's block of a collective, up to 16G; K, M and G are powers of 1024
    #[arg(long, value_delimiter = ',', value_parser = parse_size, default_value = "8,4K,64K,1M,64M")]
    sizes: Vec<usize>,
    /// Ask for transparent huge pages under host buffers
    #[arg(long)]
    pub(super) huge_pages: bool,
    /// How GPU buffers are allocated; implies --memory gpu [default: malloc]
    #[arg(long)]
    pub(super) allocator: Option<Allocator>,
    /// All-reduce with one buffer as the input and the output
    #[arg(long)]
    pub(super) in_place: bool,
    /// Keep rank 0 as the root of a collective, which otherwise moves on with each call
    #[arg(long)]
    pub(super) fixed_root: bool,
    /// How many GPU collectives are queued before each wait; implies --memory gpu [default: 20]
    #[arg(long, value_name = "CALLS", value_parser = clap::value_parser!(u64).range(1..=1000))]
    queued: Option<u64>,
    /// Launch an empty kernel on each rank before each GPU collective; implies --memory gpu
    #[arg(long)]
    pub(super) kernel_between: bool,
    /// Use the collectives for a GPU per rank even where ranks share one; implies --memory gpu
    #[arg(long)]
    pub(super) separate_gpus: bool,
    /// Run the ranks as threads of this process
    #[arg(long)]
    pub(super) threads: bool,
    #[command(flatten)]
    pub(super) job: JobOptions,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Op {
    /// One message each way in turn; the time is for one way
    PingPong,
    /// Up to 64 messages in flight one way; the time is for one message
    Stream,
    AllReduce,
    Reduce,
    Broadcast,
    AllGather,
    ReduceScatter,
    Gather,
    Scatter,
    AllToAll,
    Barrier,
}

impl Op {
    pub(super) fn is_collective(self) -> bool {
        !matches!(self, Self::PingPong | Self::Stream)
    }

    pub(super) fn has_root(self) -> bool {
        matches!(self, Self::Reduce | Self::Broadcast | Self::Gather | Self::Scatter)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Memory {
    Host,
    Gpu,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Allocator {
    /// As cudaMalloc does
    #[default]
    Malloc,
    /// As cudaMallocAsync does
    Pool,
    /// With cuMemCreate and cuMemMap
    Vmm,
    /// As cudaMallocManaged does
    Managed,
}

impl Options {
    pub(super) fn check(&self) -> Result<(), &'static str> {
        match self.only_memory() {
            Some(Memory::Host) if self.allocator.is_some() => Err("--allocator is for GPU memory"),
            memory
                if self.shapes_streams()
                    && (memory == Some(Memory::Host) || !self.is_collective()) =>
            {
                Err(
                    "--queued, --kernel-between and --separate-gpus are for collectives on GPU memory",
                )
            }
            Some(Memory::Gpu) if self.huge_pages => Err("--huge-pages is for host memory"),
            _ if self.in_place && self.op != Some(Op::AllReduce) => {
                Err("--in-place is for all-reduce")
            }
            _ if self.fixed_root && !self.op.is_some_and(Op::has_root) => {
                Err("--fixed-root is for reduce, broadcast, gather and scatter")
            }
            _ if self.is_collective() && self.sizes().iter().any(|size| size % 4 != 0) => {
                Err("a collective works on f32, so its sizes are multiples of 4")
            }
            _ => Ok(()),
        }
    }

    pub(super) fn ops(&self) -> Vec<Op> {
        self.op.map_or(vec![Op::PingPong, Op::Stream], |op| vec![op])
    }

    pub(super) fn is_collective(&self) -> bool {
        self.op.is_some_and(Op::is_collective)
    }

    pub(super) fn sizes(&self) -> &[usize] {
        if self.op == Some(Op::Barrier) { &[0] } else { &self.sizes }
    }

    pub(super) fn only_memory(&self) -> Option<Memory> {
        self.memory.or((self.allocator.is_some() || self.shapes_streams()).then_some(Memory::Gpu))
    }

    fn shapes_streams(&self) -> bool {
        self.queued.is_some() || self.kernel_between || self.separate_gpus
    }

    pub(super) fn queued(&self) -> u64 {
        self.queued.unwrap_or(20)
    }
}

fn parse_size(text: &str) -> Result<usize, String> {
    let text = text.trim();
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (number, unit) = text.split_at(digits);
    let shift = match &*unit.to_ascii_uppercase() {
        "" | "B" if digits > 0 => 0,
        "K" | "KIB" if digits > 0 => 10,
        "M" | "MIB" if digits > 0 => 20,
        "G" | "GIB" if digits > 0 => 30,
        _ => return Err("a size is a whole number of bytes, such as 8, 4K, 1M or 2G".into()),
    };
    let count = number.parse::<usize>().ok().filter(|&count| count <= MAX_BYTES >> shift);
    let bytes = count.map(|count| count << shift);
    bytes.ok_or_else(|| format!("the largest size is {}G", MAX_BYTES >> 30))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_units() {
        let sizes = ["0", "8", " 4k", "1MiB", "16G"].map(|text| parse_size(text).unwrap());
        assert_eq!(sizes, [0, 8, 4096, 1 << 20, 16 << 30]);
        for bad in ["", "K", "-1", "1.5M", "4µ"] {
            assert!(parse_size(bad).unwrap_err().contains("whole number"), "{bad}");
        }
        for huge in ["17G", "17179869184G", "99999999999999999999999"] {
            assert!(parse_size(huge).unwrap_err().contains("largest"), "{huge}");
        }
    }
}
