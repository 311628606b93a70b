//! Groups: their numbers, their members, and what has become of each.

mod id;
mod notice;
mod rank_map;
mod table;

pub use id::{CONTROL, GroupId, Space, USER};
pub(crate) use notice::{Elsewhere, Notice};
pub use rank_map::{Member, RankMap};
pub(crate) use table::GroupTable;
