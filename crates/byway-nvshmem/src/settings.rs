//! NVSHMEM's variables.

use byway::Result;
use byway::heap::{LONGEST, Options, misuse};

const DEFAULT_LEN: usize = 1 << 30;

fn variable(name: &str) -> Option<String> {
    let text = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!text.is_empty()).then_some(text)
}

pub fn options() -> Result<Options> {
    let len = variable("NVSHMEM_SYMMETRIC_SIZE").map_or(Ok(DEFAULT_LEN), |text| {
        size(&text).ok_or_else(|| {
            misuse(format!(
                "NVSHMEM_SYMMETRIC_SIZE is {text:?}: it must be a number of bytes up to 1T, which K, M, G or T may follow"
            ))
        })
    })?;
    let is_no = |text: String| text.starts_with(['0', 'n', 'N', 'f', 'F']);
    Ok(Options {
        len,
        maps: variable("NVSHMEM_DISABLE_P2P").is_none_or(is_no),
        // NVSHMEM has no timeout, and a resident kernel may wait for as long as it likes.
        times_out: variable("BYWAY_TIMEOUT").is_some(),
        fatal: crate::entry::end,
    })
}

fn size(text: &str) -> Option<usize> {
    let text = text.to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = text[number.len()..].trim_end_matches("ib").trim_end_matches('b');
    let power = ["", "k", "m", "g", "t"].iter().position(|&it| it == unit)?;
    let bytes = number.trim().parse::<f64>().ok()? * (1_u64 << (10 * power)) as f64;
    (0.0..=LONGEST as f64).contains(&bytes).then_some(bytes.ceil() as usize)
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_are_read_as_nvshmem_reads_them() {
        let good = ["20", "20k", "3.1M", ".5g", "2GB", "1 TiB", "1e3"].map(super::size);
        let bytes = [20, 20 << 10, 3_250_586, 1 << 29, 2 << 30, 1 << 40, 1000];
        assert_eq!(good, bytes.map(Some));
        assert_eq!(["-1", "G", "2T", "1x", "nan", "1é", "1kk"].map(super::size), [None; 7]);
    }
}
