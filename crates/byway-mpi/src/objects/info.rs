//! Hints. They are kept and given back, and none changes what byway does.

use std::sync::{Arc, LazyLock, Mutex};

use byway_base::thread::Locked;
use byway_mpi_core::{Class, Result, ensure};

use super::table::Table;
use crate::abi::{Info, MPI_INFO_ENV, MPI_INFO_NULL, MPI_MAX_INFO_KEY, MPI_MAX_INFO_VAL};

/// Keys and values, in the order in which the keys were first set.
#[derive(Default)]
pub struct Hints(Mutex<Vec<(Vec<u8>, Vec<u8>)>>);

static INFOS: Table<Info, Arc<Hints>> = Table::new(Class::Info);

fn check_key(key: &[u8]) -> Result {
    let is_sound = (1..=MPI_MAX_INFO_KEY as usize).contains(&key.len());
    ensure!(is_sound, InfoKey, "a key has 1 to {MPI_MAX_INFO_KEY} bytes, not {}", key.len());
    Ok(())
}

impl Hints {
    pub fn keys(&self) -> Vec<Vec<u8>> {
        self.0.locked().iter().map(|it| it.0.clone()).collect()
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        check_key(key)
            .map(|()| self.0.locked().iter().find(|it| it.0 == key).map(|it| it.1.clone()))
    }

    pub fn set(&self, key: &[u8], value: &[u8]) -> Result {
        check_key(key)?;
        ensure!(
            value.len() <= MPI_MAX_INFO_VAL as usize,
            InfoValue,
            "a value has up to {MPI_MAX_INFO_VAL} bytes, not {}",
            value.len()
        );
        let mut all = self.0.locked();
        match all.iter_mut().find(|it| it.0 == key) {
            Some(old) => old.1 = value.into(),
            None => all.push((key.into(), value.into())),
        }
        Ok(())
    }

    pub fn delete(&self, key: &[u8]) -> Result {
        ensure!(
            self.get(key)?.is_some(),
            InfoNokey,
            "there is no key {:?}",
            String::from_utf8_lossy(key)
        );
        self.0.locked().retain(|it| it.0 != key);
        Ok(())
    }

    /// Takes in those of an info object, which may be null.
    pub fn update(&self, info: Info) -> Result {
        let given =
            if info == MPI_INFO_NULL { Vec::new() } else { info.hints()?.0.locked().clone() };
        given.iter().try_for_each(|(key, value)| self.set(key, value))
    }

    /// A new info object that has them.
    pub fn to_info(&self) -> Result<Info> {
        let copy = Self(Mutex::new(self.0.locked().clone()));
        INFOS.insert(Arc::new(copy))
    }
}

impl Info {
    pub fn hints(self) -> Result<Arc<Hints>> {
        static ENVIRONMENT: LazyLock<Arc<Hints>> = LazyLock::new(Arc::default);
        if self == MPI_INFO_ENV { Ok(ENVIRONMENT.clone()) } else { INFOS.get(self) }
    }

    pub fn free(self) -> Result {
        INFOS.remove(self).map(drop)
    }
}
