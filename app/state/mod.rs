//! What the window holds between frames.

mod remote;
mod run;
mod tabs;
mod tree;

pub use remote::Remote;
pub use run::Run;
pub use tabs::{Content, QueryTab, Tab, TableTab, Tabs};
pub use tree::{Branch, Node, Row, Tree};
