//! Datatypes, with the arguments that each was made from.

use std::ffi::c_int;
use std::sync::{Arc, LazyLock};

use byway_mpi_core::{self as mpi, Buffer, Class, Result, ensure};

use super::annotations::{Annotated, Annotations};
use super::table::Table;
use crate::abi::*;

/// A constructor's arguments, as `MPI_Type_get_contents` gives them.
pub struct Recipe {
    pub combiner: c_int,
    pub integers: Vec<c_int>,
    pub addresses: Vec<Aint>,
    /// A constructor for large counts puts its counts and its addresses here.
    pub large_counts: Vec<MpiCount>,
    pub datatypes: Vec<Ingredient>,
}

/// A datatype that another was made from. The program may have freed its handle since.
#[derive(Clone)]
pub enum Ingredient {
    Permanent(Datatype),
    Derived(mpi::Datatype, Arc<Recipe>),
}

impl Ingredient {
    /// The program frees it, unless it is predefined.
    pub fn to_handle(&self) -> Result<Datatype> {
        match self {
            Self::Permanent(handle) => Ok(*handle),
            Self::Derived(datatype, recipe) => {
                Datatype::new(datatype.clone(), recipe.clone(), true)
            }
        }
    }
}

impl Recipe {
    /// Those for Fortran's kinds count as predefined.
    fn is_permanent(&self) -> bool {
        [MPI_COMBINER_F90_REAL, MPI_COMBINER_F90_COMPLEX, MPI_COMBINER_F90_INTEGER]
            .contains(&self.combiner)
    }
}

#[derive(Clone)]
struct Derived {
    datatype: mpi::Datatype,
    is_committed: bool,
    recipe: Arc<Recipe>,
    annotations: Arc<Annotations>,
    /// `None` once the program has freed it.
    lease: Option<Arc<Lease>>,
}

/// Keeps a handle valid. A reduction that is under way gives it to the program's function, even after a free.
pub struct Lease(Datatype);

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = DERIVED.remove(self.0);
    }
}

struct Predefined {
    handle: Datatype,
    datatype: mpi::Datatype,
    annotations: Arc<Annotations>,
}

static DERIVED: Table<Datatype, Derived> = Table::new(Class::Type);

/// By [`slot`](Datatype::slot).
static PREDEFINED: LazyLock<[Option<Predefined>; 128]> = LazyLock::new(|| {
    let mut all = [const { None }; 128];
    for &(name, handle) in DATATYPES.iter().filter(|it| it.1 != MPI_DATATYPE_NULL) {
        let datatype = basic(handle)
            .map_or_else(|| mpi::Datatype::marker(handle == MPI_UB), mpi::Datatype::predefined);
        all[handle.slot()] =
            Some(Predefined { handle, datatype, annotations: Annotations::named(name) });
    }
    all
});

impl Datatype {
    pub fn new(datatype: mpi::Datatype, recipe: Arc<Recipe>, is_committed: bool) -> Result<Self> {
        let annotations = Arc::default();
        let handle =
            DERIVED.insert(Derived { datatype, is_committed, recipe, annotations, lease: None })?;
        DERIVED.with(handle, |it| it.lease = Some(Arc::new(Lease(handle)))).map(|()| handle)
    }

    /// `None` where it needs none.
    pub fn lease(self) -> Option<Arc<Lease>> {
        self.predefined().is_none().then(|| DERIVED.with(self, |it| it.lease.clone()).ok()?)?
    }

    #[inline(always)]
    fn predefined(self) -> Option<&'static Predefined> {
        PREDEFINED[self.slot()].as_ref().filter(|it| it.handle == self)
    }

    pub fn get(self) -> Result<mpi::Datatype> {
        self.with_state().map(|it| it.0)
    }

    /// And whether it is committed.
    #[inline(always)]
    pub fn with_state(self) -> Result<(mpi::Datatype, bool)> {
        match self.predefined() {
            Some(predefined) => Ok((predefined.datatype.clone(), true)),
            None => DERIVED.with(self, |it| (it.datatype.clone(), it.is_committed)),
        }
    }

    #[inline(always)]
    pub fn committed(self) -> Result<mpi::Datatype> {
        let (datatype, is_committed) = self.with_state()?;
        ensure!(is_committed, Type, "the datatype has not been committed");
        Ok(datatype)
    }

    /// For `count` items. With none, any datatype will do, as in other MPIs.
    #[inline(always)]
    pub fn for_count(self, count: usize) -> Result<mpi::Datatype> {
        self.committed().or_else(|error| if count == 0 { MPI_BYTE.get() } else { Err(error) })
    }

    /// `count` of it at an address.
    #[inline(always)]
    pub fn at(self, address: Source, count: impl Count) -> Result<Buffer> {
        let count = count.count()?;
        address.items(0, count, self.for_count(count)?)
    }

    /// For the fast paths, which take only the predefined ones.
    #[inline(always)]
    pub fn plain(self) -> Option<&'static mpi::Datatype> {
        self.predefined().map(|it| &it.datatype)
    }

    #[inline(always)]
    pub fn bytes(self, address: Source, count: impl Count) -> Option<mpi::HostBytes> {
        address.bytes(count.into(), self.plain()?)
    }

    pub fn commit(self) -> Result {
        if self.predefined().is_some() {
            Ok(())
        } else {
            DERIVED.with(self, |it| it.is_committed = true)
        }
    }

    /// `None` for a named one.
    pub fn recipe(self) -> Result<Option<Arc<Recipe>>> {
        self.predefined().is_none().then(|| DERIVED.with(self, |it| it.recipe.clone())).transpose()
    }

    pub fn as_ingredient(self) -> Result<Ingredient> {
        Ok(match self.recipe()? {
            Some(recipe) if !recipe.is_permanent() => Ingredient::Derived(self.get()?, recipe),
            _ => Ingredient::Permanent(self),
        })
    }

    pub fn free(self) -> Result {
        let is_derived = matches!(self.as_ingredient()?, Ingredient::Derived(..));
        ensure!(is_derived, Type, "a predefined datatype cannot be freed");
        self.annotations()?.attributes().clear(self)?;
        let lease = DERIVED.with(self, |it| it.lease.take())?;
        lease.map(drop).ok_or_else(|| Class::Type.because("the datatype has been freed already"))
    }
}

impl Annotated for Datatype {
    fn annotations(self) -> Result<Arc<Annotations>> {
        self.predefined().map_or_else(
            || DERIVED.with(self, |it| it.annotations.clone()),
            |it| Ok(it.annotations.clone()),
        )
    }
}
