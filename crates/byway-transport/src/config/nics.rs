//! Which RDMA ports and addresses a rank may use, in the words that clusters already have for NCCL.

use byway_sys::verbs::Marks;

/// The default allows all. A value that fits nothing costs only the paths that need RDMA.
#[derive(Clone, Debug, Default)]
pub struct NicChoice {
    /// `NCCL_IB_HCA`.
    pub devices: Option<String>,
    /// `NCCL_IB_GID_INDEX`, as it was written if it is no index.
    pub gid: Option<Result<u8, String>>,
    /// `NCCL_IB_PKEY`, `NCCL_IB_SL` and `NCCL_IB_TC`.
    marks: [Option<String>; 3],
}

/// Each with its greatest value.
const MARKS: [(&str, u16); 3] =
    [("NCCL_IB_PKEY", u16::MAX), ("NCCL_IB_SL", 15), ("NCCL_IB_TC", 255)];

impl NicChoice {
    /// `text` gives a variable's value.
    pub fn read(text: impl Fn(&str) -> Option<String>) -> Self {
        let chosen = |name| text(name).filter(|text| text != "-1");
        Self {
            devices: text("NCCL_IB_HCA"),
            gid: chosen("NCCL_IB_GID_INDEX").map(|text| text.parse().map_err(|_| text)),
            marks: MARKS.map(|(name, _)| chosen(name)),
        }
    }

    /// Or what is wrong with one of them.
    pub(crate) fn marks(&self) -> Result<Marks, String> {
        let number = |at: usize| {
            let ((name, most), text) = (MARKS[at], self.marks[at].as_deref().unwrap_or("0"));
            let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |rest| (rest, 16));
            let number = u16::from_str_radix(digits, radix).ok().filter(|&it| it <= most);
            number.ok_or_else(|| format!("{name} is {text:?}, not a number from 0 to {most}"))
        };
        Ok(Marks { partition: number(0)?, level: number(1)? as u8, class: number(2)? as u8 })
    }

    /// The list is like `mlx5,mlx4_0:2`, after a `^` if it names what to avoid, and then a `=` if its
    /// names are whole. With no `port`, the question is whether any port of the device may be allowed.
    pub(crate) fn allows(&self, device: &str, port: Option<u8>) -> bool {
        let list = self.devices.as_deref().unwrap_or_default();
        let (avoid, list) = list.strip_prefix('^').map_or((false, list), |rest| (true, rest));
        let (whole, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
        let mut items = list.split(',').map(str::trim).filter(|item| !item.is_empty()).peekable();
        let is_meant = |item: &str| {
            let mut fields = item.split(':');
            let rest = device.strip_prefix(fields.next().unwrap_or_default());
            let named = fields.next().filter(|number| !number.is_empty());
            rest.is_some_and(|rest| rest.is_empty() || !whole)
                && named.is_none_or(|named| port.map_or(!avoid, |port| named.parse() == Ok(port)))
        };
        items.peek().is_none() || items.any(is_meant) != avoid
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choice(name: &str, value: &str) -> NicChoice {
        NicChoice::read(|asked| (asked == name).then(|| value.into()))
    }

    #[test]
    fn devices_are_named_as_for_nccl() {
        let allowed = |list| {
            let (choice, ports) = (
                choice("NCCL_IB_HCA", list),
                [("mlx5_1", 1), ("mlx5_1", 2), ("mlx5_10", 1), ("hfi1_0", 1)],
            );
            ports.map(|(device, port)| {
                u8::from(choice.allows(device, None) && choice.allows(device, Some(port)))
            })
        };
        assert_eq!(allowed(""), [1, 1, 1, 1]);
        assert_eq!(allowed("mlx5_1"), [1, 1, 1, 0]);
        assert_eq!(allowed("=mlx5_1"), [1, 1, 0, 0]);
        assert_eq!(allowed("=mlx5_1:2, hfi1_0"), [0, 1, 0, 1]);
        assert_eq!(allowed("^mlx5"), [0, 0, 0, 1]);
        assert_eq!(allowed("^=mlx5_1:1"), [0, 1, 1, 1]);
    }

    #[test]
    fn an_index_is_a_number_or_left_open() {
        let gid = |value| choice("NCCL_IB_GID_INDEX", value).gid;
        assert_eq!([gid("3"), gid("-1")], [Some(Ok(3)), None]);
        assert_eq!(gid("300"), Some(Err("300".into())));
    }
}
