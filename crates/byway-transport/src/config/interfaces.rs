//! Which network interfaces a rank may use.

use std::collections::BTreeSet;

/// A filter on interface names. The default allows all.
#[derive(Clone, Debug, Default)]
pub struct Interfaces {
    prefixes: Vec<String>,
    exclude: bool,
    whole_names: bool,
}

impl Interfaces {
    pub fn allows(&self, name: &str) -> bool {
        let mut rests = self.prefixes.iter().filter_map(|prefix| name.strip_prefix(prefix));
        let listed = rests.any(|rest| rest.is_empty() || !self.whole_names);
        self.prefixes.is_empty() || listed != self.exclude
    }

    /// Reads `eth0,ib`, `^docker,veth` or `=eth1`, and refuses a list that leaves this machine nothing.
    pub fn parse(list: &str) -> Result<Self, String> {
        let present = if_addrs::get_if_addrs()
            .map_err(|error| format!("this machine's interfaces cannot be listed: {error}"))?;
        Self::parse_among(list, &present.iter().map(|i| i.name.as_str()).collect())
    }

    pub fn parse_among(list: &str, present: &BTreeSet<&str>) -> Result<Self, String> {
        let exclude = list.starts_with('^');
        let whole_names = list.trim_start_matches('^').starts_with('=');
        let items = list.split(',').map(str::trim);
        if !exclude && items.clone().any(|item| item.starts_with('^')) {
            return Err("a list either names the interfaces to use, \
                        or begins with ^ and names those to avoid"
                .into());
        }
        let prefixes = items.map(|item| item.trim_start_matches(['^', '=']).trim_start());
        let prefixes = prefixes.filter(|p| !p.is_empty()).map(Into::into).collect();
        let filter = Self { prefixes, exclude, whole_names };
        if present.iter().any(|name| filter.allows(name)) {
            return Ok(filter);
        }
        let names: Vec<_> = present.iter().map(|n| n.escape_debug().to_string()).collect();
        Err(format!("it allows none of this machine's interfaces ({})", names.join(", ")))
    }
}
