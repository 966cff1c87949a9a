//! Results: kept on disk with no row cap, and turned into text.

mod digits;
mod outline;
mod plain;
mod provider;
mod store;
pub(crate) mod text;

pub use outline::{Outline, OutlineNode, ValueKind};
pub(crate) use plain::{plain_batch, plain_schema};
pub use store::{Page, ResultSet};
