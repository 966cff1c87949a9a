//! `settings.json`

use serde::{Deserialize, Serialize};

use super::stored::Stored;

#[derive(Debug, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    pub cache_limit_bytes: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { cache_limit_bytes: 10 << 30 }
    }
}

impl Stored for Settings {
    const NAME: &str = "settings";
    const VERSION: u64 = 1;
}
