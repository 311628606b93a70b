//! Which RDMA ports and addresses a rank may use, in the words that clusters already have for NCCL.

use super::environment::Environment;

/// The default allows all. A value that fits nothing costs only the paths that need RDMA.
#[derive(Clone, Debug, Default)]
pub(crate) struct NicChoice {
    /// `NCCL_IB_HCA`.
    pub devices: Option<String>,
    /// `NCCL_IB_GID_INDEX`, as it was written if it is no index.
    pub gid: Option<Result<u8, String>>,
}

impl NicChoice {
    pub(super) fn read(env: &Environment) -> Self {
        let text = |name| env.raw(name).map(|value| value.to_string_lossy().trim().to_owned());
        let gid = text("NCCL_IB_GID_INDEX").filter(|text| text != "-1");
        Self { devices: text("NCCL_IB_HCA"), gid: gid.map(|text| text.parse().map_err(|_| text)) }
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
        NicChoice::read(&Environment::new([(name.into(), value.into())].into_iter()))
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
        assert_eq!([gid(" 3"), gid("-1"), gid("")], [Some(Ok(3)), None, None]);
        assert_eq!(gid("300"), Some(Err("300".into())));
    }
}
