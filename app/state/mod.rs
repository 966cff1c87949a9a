//! What the window holds between frames.

mod completion;
mod file;
mod find;
mod keeper;
mod query;
mod remote;
mod run;
mod shown;
mod table;
mod tabs;
mod tree;

pub use file::FileTab;
pub use find::Find;
pub use keeper::Keeper;
pub use query::{QueryTab, Scope};
pub use remote::{Keyed, Remote};
pub use run::{Pane, Run};
pub use shown::{Shown, Side};
pub use table::{Section, TableTab};
pub use tabs::{Content, Tab, Tabs};
pub use tree::{Branch, Node, Row, Tree};
