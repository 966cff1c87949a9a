//! Turns statements into DataFusion plans over the connected catalogs.

mod catalogs;
mod context;
mod diagnose;
mod functions;
mod lookup;
mod optimize;
mod planner;
mod sample;
mod session;
mod sources;
mod write;

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Arc, OnceLock};

pub(crate) use catalogs::{Attached, Catalogs};
pub(crate) use lookup::Place;
pub use lookup::TableName;
pub(crate) use planner::Planner;
pub use sample::SAMPLE_QUERY;
pub(crate) use session::{Session, Temporary};
pub(crate) use sources::Found;
pub(crate) use write::{Target, fit_columns};

use crate::config::{Home, Scratch, Settings, Stored};
use crate::error::Result;
use crate::runtime::Memory;
use crate::storage::DiskCache;

/// What all sessions of a process share.
#[derive(Debug)]
pub(crate) struct Engine {
    pub home: Home,
    pub disk_cache: Arc<DiskCache>,
    scratch: OnceLock<Result<Scratch>>,
    pub memory: Arc<Memory>,
    pub catalogs: Catalogs,
}

impl Engine {
    pub fn new(home: Home, memory_limit: NonZeroUsize) -> Result<Self> {
        Ok(Self {
            disk_cache: Arc::new(DiskCache::new(&home.cache, Settings::load(&home)?.cache_limit_bytes)),
            memory: Arc::new(Memory::new(memory_limit)),
            catalogs: Catalogs::new(&home),
            home,
            scratch: OnceLock::new(),
        })
    }

    pub fn scratch(&self) -> Result<&Path> {
        self.scratch.get_or_init(|| Scratch::claim(&self.home)).as_ref().map(Scratch::path).map_err(Clone::clone)
    }
}
