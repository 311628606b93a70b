//! Making communicators out of communicators.

use byway::front::{self, Reservation};
use byway::{Collective, Element};

use super::Comm;
use crate::context::{Context, Groups, Membership};
use crate::ensure;
use crate::error::{Class, Result};
use crate::group::Group;
use crate::memory::Scratch;
use crate::reference::Ref;
use crate::request::{Kind, Request};
use crate::topology::{Cartesian, Edges, Graph, Topology};

/// They tell the two groups that `connect` forms from each other, and from any of `create_group`'s.
const BOTH_SIDES: u64 = 1 << 32;
const LEADERS: u64 = 2 << 32;

impl Comm {
    fn child(
        &self,
        main: byway::Group,
        boundary: Option<usize>,
        topology: Option<Topology>,
    ) -> Result<Self> {
        let membership = Membership::new(&main, boundary, topology);
        let internal = membership.needs_internal_group().then(|| main.duplicate()).transpose()?;
        let groups = Groups { main: Some(main), internal };
        Ok(Self(Ref::new(Context::new(*self.0.job(), membership, Some(groups)))))
    }

    /// So many words from every member, of both sides.
    pub(crate) fn gather_words<const N: usize>(&self, own: [u64; N]) -> Result<Vec<[u64; N]>> {
        let main = self.0.main()?;
        let mut all = vec![[0; N]; main.size()];
        main.run(Collective::AllGather { counts: None }, &own, all.as_flattened_mut())?;
        Ok(all)
    }

    fn boundary(&self) -> Option<usize> {
        let Membership { local, remote, .. } = self.0.membership();
        self.is_inter().then(|| local.start.max(remote.start))
    }

    pub fn duplicate(&self) -> Result<Self> {
        self.child(self.0.main()?.duplicate()?, self.boundary(), self.topology().cloned())
    }

    /// The new one can be used once the request has been seen to end.
    pub fn start_duplicate(&self) -> Result<(Self, Request)> {
        let (main, membership) = (self.0.main()?, self.0.membership().clone());
        let reservations = [Reservation::new(main)?, Reservation::new(main)?];
        let ids = reservations.each_ref().map(|it| it.id().to_ne_bytes()).concat();
        let new = Ref::new(Context::new(*self.0.job(), membership, None));
        let mut request = Request::new(&self.0);
        let kept =
            [Scratch::from(ids), Scratch::new(8 * main.size())?].map(|it| request.keep(it.into()));
        let [own, all] = kept.map(|it| request.lend(it, Element::U32));
        let gather = Collective::AllGather { counts: None };
        request.start(Kind::Collective, None, |it| Ok(it.main()?.start(gather, own, all)))?;
        let comm = Self(new.clone());
        let request = request.then(move |buffers| {
            let ids =
                buffers[kept[1]].bytes().as_chunks().0.iter().copied().map(u32::from_ne_bytes);
            let [main, internal] = reservations;
            let internal = new
                .membership()
                .needs_internal_group()
                .then(|| internal.open(ids.clone().skip(1).step_by(2).enumerate()));
            new.open(Groups { main: Some(main.open(ids.step_by(2).enumerate())), internal });
            Ok(())
        });
        Ok((comm, request))
    }

    pub fn split(&self, color: Option<u64>, key: i32) -> Result<Option<Self>> {
        let Some(boundary) = self.boundary() else {
            return self.split_with(color, key.into(), None);
        };
        let colors = self.gather_words([color.map_or(0, |it| it + 1)])?;
        let count = |side: &[[u64; 1]]| {
            side.iter().filter(|[it]| Some(*it) == color.map(|own| own + 1)).count()
        };
        let (first, second) = (count(&colors[..boundary]), count(&colors[boundary..]));
        let side = i64::from(self.0.membership().local.start > 0);
        let group = self
            .0
            .main()?
            .split(color.filter(|_| first > 0 && second > 0), (side << 32) + i64::from(key))?;
        group.map(|it| self.child(it, Some(first), None)).transpose()
    }

    /// The result is an intracommunicator.
    fn split_with(
        &self,
        color: Option<u64>,
        key: i64,
        topology: Option<Topology>,
    ) -> Result<Option<Self>> {
        self.0.main()?.split(color, key)?.map(|it| self.child(it, None, topology)).transpose()
    }

    /// A rank that does not `take_part` gets none.
    pub fn split_by_host(&self, takes_part: bool, key: i32) -> Result<Option<Self>> {
        let main = self.0.main()?;
        self.split(takes_part.then(|| front::host_of(main, main.rank()) as u64), key)
    }

    /// Every rank calls it. Those of an intracommunicator may give different groups, which do not overlap.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        let places = group.places_within(&self.group())?;
        let own = places.iter().position(|&place| place == self.rank());
        let color = own.map(|_| if self.is_inter() { 0 } else { places[0] as u64 });
        self.split(color, own.unwrap_or_default() as i32)
    }

    /// Only the group's members need call it.
    pub fn create_group(&self, group: &Group, tag: u32) -> Result<Option<Self>> {
        self.check_inter(false)?;
        let places = group.places_within(&self.group())?;
        let form = || self.child(self.0.main()?.subgroup_tagged(&places, tag.into())?, None, None);
        places.contains(&self.rank()).then(form).transpose()
    }

    /// `MPI_Intercomm_create`. Only the `leader` has a `bridge`: a communicator, the other leader's rank there, and
    /// a tag.
    pub fn connect(&self, leader: usize, bridge: Option<(&Self, usize, u32)>) -> Result<Self> {
        self.check_inter(false)?;
        self.place_of(leader)?;
        let (world, own) = (self.0.job().world, self.group());
        // The tag, the other side's ranks, each plus 1, and then zeroes.
        let mut told = vec![0usize; 1 + world.size()];
        let heard = bridge.map_or(Ok(()), |(bridge, other, tag)| -> Result {
            let main = bridge.0.main()?;
            let (this, other) = (main.rank(), bridge.place_of(other)?);
            ensure!(this != other, Group, "the two groups overlap");
            // In a group of their own, the leaders' messages match no receive of the program's.
            let pair = main
                .subgroup_tagged(&[this.min(other), this.max(other)], LEADERS | u64::from(tag))?;
            let ranks = own.world_ranks().iter().map(|rank| rank + 1);
            let (words, other) =
                (Vec::from_iter([tag as usize].into_iter().chain(ranks)), 1 - pair.rank());
            let mut send = pair.isend(words, other, 0);
            pair.recv(&mut told, other, 0u64)?;
            Ok(send.wait().map(drop)?)
        });
        self.0.main()?.broadcast(&mut told, leader)?;
        heard?;
        let (tag, listed) = (told[0] as u64, &told[1..]);
        let other: Group = listed.iter().map_while(|rank| rank.checked_sub(1)).collect();
        ensure!(
            other.size() > 0,
            Other,
            "the leader, rank {leader}, has not heard from the other group"
        );
        ensure!(own.intersection(&other).size() == 0, Group, "the two groups overlap");
        let mut sides = [own.world_ranks(), other.world_ranks()];
        sides.sort();
        let group = world.subgroup_tagged(&sides.concat(), BOTH_SIDES | tag)?;
        self.child(group, Some(sides[0].len()), None)
    }

    /// `MPI_Intercomm_merge`.
    pub fn merge(&self, is_high: bool) -> Result<Self> {
        self.check_inter(true)?;
        self.split_with(Some(0), is_high.into(), None).map(|it| it.expect("it has a color"))
    }

    /// Of its first `ranks` ranks.
    fn arranged(&self, ranks: usize, topology: Topology) -> Result<Option<Self>> {
        self.check_inter(false)?;
        self.split_with((self.rank() < ranks).then_some(0), 0, Some(topology))
    }

    pub fn with_grid(&self, grid: Cartesian) -> Result<Option<Self>> {
        self.arranged(grid.size(), Topology::Cartesian(grid))
    }

    pub fn with_graph(&self, graph: Graph) -> Result<Option<Self>> {
        self.arranged(graph.nodes().len(), Topology::Graph(graph))
    }

    /// With this rank's incoming edges, and its outgoing ones.
    pub fn with_adjacent(&self, edges: [Edges; 2]) -> Result<Self> {
        edges
            .iter()
            .flat_map(|it| &it.ranks)
            .try_for_each(|&rank| self.place_of(rank).map(drop))?;
        self.arranged(self.size(), Topology::Distributed(edges))
            .map(|it| it.expect("it has all ranks"))
    }

    /// Each rank may give any of the graph's edges, each as its source, its destination and its weight.
    pub fn with_edges(&self, edges: &[(usize, usize, i32)], is_weighted: bool) -> Result<Self> {
        self.check_inter(false)?;
        // For each rank its edges, as 0 or 1 for an incoming or an outgoing one, the other end, and the weight.
        let mut told = vec![Vec::new(); self.size()];
        for &(source, dest, weight) in edges {
            told[self.place_of(dest)?].extend([0, source as i64, weight.into()]);
            told[self.place_of(source)?].extend([1, dest as i64, weight.into()]);
        }
        let (main, outgoing) = (self.0.main()?, told.iter().map(Vec::len).collect::<Vec<_>>());
        let mut incoming = vec![0usize; self.size()];
        main.run(Collective::AllToAll { counts: None }, &outgoing, &mut incoming)?;
        let mut heard = vec![0i64; incoming.iter().sum()];
        main.run(
            Collective::AllToAll { counts: Some([&outgoing, &incoming]) },
            &told.concat(),
            &mut heard,
        )?;
        self.with_adjacent([0, 1].map(|direction| {
            let own = heard.as_chunks::<3>().0.iter().filter(|it| it[0] == direction);
            let weights = is_weighted.then(|| own.clone().map(|it| it[2] as i32).collect());
            Edges { ranks: own.map(|it| it[1] as usize).collect(), weights }
        }))
    }

    pub fn grid(&self) -> Result<&Cartesian> {
        match self.topology() {
            Some(Topology::Cartesian(grid)) => Ok(grid),
            _ => Err(Class::Topology.because("the communicator has no Cartesian topology")),
        }
    }

    /// `MPI_Cart_sub`.
    pub fn slice(&self, kept: &[bool]) -> Result<Self> {
        let (grid, color) = self.grid()?.slice(self.rank(), kept)?;
        let slice = self.split_with(Some(color as u64), 0, Some(Topology::Cartesian(grid)))?;
        Ok(slice.expect("it has a color"))
    }
}
