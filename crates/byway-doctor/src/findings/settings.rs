//! Settings that do not fit the machine, each read as its own library reads it.

use std::net::Ipv4Addr;

use byway_causes::{Cause, Library};

use super::Severity::Warning;
use super::{Finding, some};
use crate::survey::{Interface, Override, Survey};

/// The variable by which each library is given its interface.
pub(crate) const INTERFACE_SETTINGS: [(Library, &str); 6] = [
    (Library::Nccl, "NCCL_SOCKET_IFNAME"),
    (Library::Gloo, "GLOO_SOCKET_IFNAME"),
    (Library::TensorPipe, "TP_SOCKET_IFNAME"),
    (Library::Ucx, "UCX_NET_DEVICES"),
    (Library::OpenMpi, "OMPI_MCA_btl_tcp_if_include"),
    (Library::Nvshmem, "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME"),
];

pub(super) fn judge(survey: &Survey) -> Vec<Finding> {
    let interfaces = INTERFACE_SETTINGS.iter().filter_map(|&(library, name)| {
        let setting =
            survey.setting(name).filter(|it| !names_an_interface(survey, library, &it.value))?;
        let present = some(survey.network.interfaces.iter().map(|interface| &interface.name));
        let evidence = format!("{setting}, but the interfaces are {present}");
        Some(Finding::new(Warning, Cause::InterfaceNotFound, evidence).about(name))
    });
    let others = survey.overrides.iter().filter_map(|setting| {
        let evidence = format!("{setting}, but {}", misfit(survey, setting)?);
        Some(Finding::new(Warning, Cause::BadConfigOverride, evidence).about(&setting.name))
    });
    interfaces.chain(others).collect()
}

/// NCCL's lists hold prefixes, or whole names after `=`. After `^` they say what to avoid.
pub(super) fn nccl_allows(list: &str, name: &str) -> bool {
    let rest = list.trim_start_matches('^');
    let items = rest.trim_start_matches('=').split(',').filter_map(|item| item.split(':').next());
    let mut items = items.filter(|item| !item.is_empty());
    let listed =
        items.any(|item| if rest.starts_with('=') { name == item } else { name.starts_with(item) });
    listed != list.starts_with('^')
}

fn is_in_subnet(interface: &Interface, subnet: &str) -> Option<bool> {
    let (base, bits) = subnet.split_once('/')?;
    let (base, bits): (Ipv4Addr, u32) = (base.parse().ok()?, bits.parse().ok()?);
    Some(interface.addresses.iter().any(|address| match address {
        std::net::IpAddr::V4(own) => (own.to_bits() ^ base.to_bits()).leading_zeros() >= bits,
        std::net::IpAddr::V6(_) => false,
    }))
}

fn names_an_interface(survey: &Survey, library: Library, value: &str) -> bool {
    let any = |test: &dyn Fn(&Interface) -> bool| survey.network.interfaces.iter().any(test);
    let is_interface = |item: &str| any(&|interface| interface.name == item);
    let is_port =
        |item| survey.rdma.ports().any(|(nic, it)| format!("{}:{}", nic.name, it.number) == item);
    let mut items = value.split(',');
    value.is_empty()
        || match library {
            Library::Gloo => items.all(is_interface),
            Library::TensorPipe => is_interface(value),
            Library::Ucx => {
                value.starts_with('^')
                    || items.any(|it| it == "all" || is_interface(it) || is_port(it))
            }
            Library::OpenMpi => items
                .any(|item| is_interface(item) || any(&|it| is_in_subnet(it, item) == Some(true))),
            _ => any(&|interface| nccl_allows(value, &interface.name)),
        }
}

/// Why a setting cannot work here.
fn misfit(survey: &Survey, setting: &Override) -> Option<String> {
    let devices = || survey.rdma.nics.iter().map(|nic| &nic.name);
    let value = setting.value.as_str();
    match setting.name.as_str() {
        _ if setting.dangling => Some("there is no such file".into()),
        "NCCL_IB_HCA" | "NVSHMEM_HCA_LIST" if !value.is_empty() && !value.starts_with('^') => {
            let is_met = devices().any(|name| nccl_allows(value, name));
            (!is_met).then(|| format!("the RDMA devices are {}", some(devices())))
        }
        "NCCL_NET" if value.eq_ignore_ascii_case("IB") => {
            survey.rdma.usable().next().is_none().then(|| "no RDMA port is usable".into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_nccl_reads_them() {
        let allowed = |list| ["eth0", "eth10", "ib0"].map(|name| nccl_allows(list, name));
        assert_eq!(allowed("eth1,ib"), [false, true, true]);
        assert_eq!(allowed("=eth1,ib0:1"), [false, false, true]);
        assert_eq!(allowed("^eth"), [false, false, true]);
        assert_eq!(allowed("^=eth0,"), [false, true, true]);
    }
}
