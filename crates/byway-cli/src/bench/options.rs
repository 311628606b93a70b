//! The command line of `byway bench`.

use std::path::PathBuf;

use byway::Element;
use clap::ValueEnum;
use serde::Serialize;

use crate::job::JobOptions;

const MAX_BYTES: usize = 16 << 30;

#[derive(clap::Args)]
pub struct Options {
    /// What to measure. Separate several with commas [default: ping-pong,stream]
    #[arg(value_name = "OP", value_delimiter = ',')]
    ops: Vec<Op>,
    /// Which memory the buffers are in [default: host; ping-pong and stream also use gpu if every rank has one]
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
    /// The type of a collective's elements [default: f32]
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<DataType>,
    /// Start the buffers of a GPU collective this far past an aligned address; implies --memory gpu
    #[arg(long, value_name = "BYTES")]
    offset: Option<u8>,
    /// All-reduce with one buffer as the input and the output
    #[arg(long)]
    pub(super) in_place: bool,
    /// Always use rank 0 as the root of a collective. By default the root changes with each call
    #[arg(long)]
    pub(super) fixed_root: bool,
    /// How many GPU collectives to queue before each wait, or to capture in a graph; implies --memory gpu [default: 20, and 100 in a graph]
    #[arg(long, value_name = "CALLS", value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub(super) queued: Option<u16>,
    /// Capture the calls in a CUDA graph once, and time its replays; implies --memory gpu
    #[arg(long)]
    pub(super) graph: bool,
    /// With --graph, time eager calls too
    #[arg(long, requires = "graph")]
    eager: bool,
    /// Time another library in the same run; implies --memory gpu
    #[arg(long, value_name = "LIBRARY")]
    beside: Option<Peer>,
    /// NCCL's library; implies --beside nccl [default: the loader's libnccl.so.2, or that of Python's nvidia-nccl wheel]
    #[arg(long, value_name = "FILE")]
    pub(super) nccl: Option<PathBuf>,
    /// Launch an empty kernel on each rank before each GPU collective; implies --memory gpu
    #[arg(long)]
    pub(super) kernel_between: bool,
    /// Use the algorithm for separate GPUs, even if ranks share one GPU; implies --memory gpu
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
    /// On a CUDA stream, each rank sends to the next and receives from the one before, in one batch
    SendRecv,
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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum DataType {
    F32,
    Bf16,
}

impl DataType {
    pub(super) fn element(self) -> Element {
        match self {
            Self::F32 => Element::F32,
            Self::Bf16 => Element::Bf16,
        }
    }

    pub(super) fn size(self) -> usize {
        self.element().size()
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Peer {
    Nccl,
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
        let is_split = |bytes: usize| !bytes.is_multiple_of(self.kind().size());
        match self.only_memory() {
            _ if self.ops().iter().any(|op| op.is_collective() != self.is_collective()) => {
                Err("ping-pong and stream cannot be in one run with collectives")
            }
            Some(Memory::Host) if self.allocator.is_some() => Err("--allocator is for GPU memory"),
            Some(Memory::Host) if self.ops.contains(&Op::SendRecv) => {
                Err("send-recv is for GPU memory")
            }
            memory
                if self.shapes_streams()
                    && (memory == Some(Memory::Host) || !self.is_collective()) =>
            {
                Err("--beside, --graph, --offset, --queued, --kernel-between and --separate-gpus \
                     are for collectives on GPU memory")
            }
            Some(Memory::Gpu) if self.huge_pages => Err("--huge-pages is for host memory"),
            _ if self.in_place && self.ops().iter().any(|&op| op != Op::AllReduce) => {
                Err("--in-place is for all-reduce")
            }
            _ if self.fixed_root && !self.ops.iter().any(|op| op.has_root()) => {
                Err("--fixed-root is for reduce, broadcast, gather and scatter")
            }
            _ if self.kind.is_some() && !self.is_collective() => Err("--type is for collectives"),
            _ if self.is_beside() && self.ops.contains(&Op::Barrier) => {
                Err("NCCL has no barrier to time")
            }
            _ if self.is_collective() && self.rows().any(|(_, bytes)| is_split(bytes)) => {
                Err("a collective's sizes are multiples of 4 for f32, and of 2 for bf16")
            }
            _ if is_split(self.offset()) => {
                Err("--offset is a multiple of 4 for f32, and of 2 for bf16")
            }
            _ => Ok(()),
        }
    }

    fn ops(&self) -> &[Op] {
        if self.ops.is_empty() { &[Op::PingPong, Op::Stream] } else { &self.ops }
    }

    pub(super) fn is_collective(&self) -> bool {
        self.ops()[0].is_collective()
    }

    /// Each op with each of its sizes.
    pub(super) fn rows(&self) -> impl Iterator<Item = (Op, usize)> {
        self.ops().iter().flat_map(|&op| {
            let sizes = if op == Op::Barrier { &[0] } else { &self.sizes[..] };
            sizes.iter().map(move |&bytes| (op, bytes))
        })
    }

    /// Whether the calls are in a graph, for each pass over the rows. Eager calls come first, because
    /// NCCL's have more to do once it has been captured.
    pub(super) fn passes(&self) -> &[bool] {
        match (self.graph, self.eager) {
            (true, true) => &[false, true],
            (true, false) => &[true],
            (false, _) => &[false],
        }
    }

    pub(super) fn only_memory(&self) -> Option<Memory> {
        let needs_gpu =
            self.allocator.is_some() || self.shapes_streams() || self.ops.contains(&Op::SendRecv);
        self.memory.or(needs_gpu.then_some(Memory::Gpu))
    }

    fn shapes_streams(&self) -> bool {
        let flags = [self.kernel_between, self.separate_gpus, self.graph, self.is_beside()];
        self.queued.is_some() || self.offset.is_some() || flags.contains(&true)
    }

    pub(super) fn is_beside(&self) -> bool {
        self.beside.is_some() || self.nccl.is_some()
    }

    pub(super) fn kind(&self) -> DataType {
        self.kind.unwrap_or(DataType::F32)
    }

    pub(super) fn offset(&self) -> usize {
        self.offset.map_or(0, usize::from)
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
