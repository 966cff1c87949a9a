//! `settings.json`

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::stored::Stored;
use crate::error::{ErrorKind, Result};

/// Below this, a single batch of rows may not fit.
const MIN_MEMORY_LIMIT: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Theme {
    #[default]
    System,
    Light,
    Dark,
}

/// `None` stands for the default, which follows the machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub memory_limit_bytes: Option<u64>,
    pub spill_folder: Option<PathBuf>,
    pub spill_limit_bytes: Option<u64>,
    pub cache_folder: Option<PathBuf>,
    /// 0 turns the cache off.
    pub cache_limit_bytes: u64,
    pub time_zone: String,
    /// The URL of a cluster's scheduler, or nothing.
    pub cluster: String,
    pub theme: Theme,
    pub zoom: f32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            memory_limit_bytes: None,
            spill_folder: None,
            spill_limit_bytes: None,
            cache_folder: None,
            cache_limit_bytes: 10 << 30,
            time_zone: "UTC".into(),
            cluster: String::new(),
            theme: Theme::System,
            zoom: 1.0,
        }
    }
}

impl Stored for Settings {
    const NAME: &str = "settings";
    const VERSION: u64 = 1;
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<()> {
        if self.memory_limit_bytes.is_some_and(|limit| limit < MIN_MEMORY_LIMIT) {
            return Err(ErrorKind::Invalid.error("The memory limit must be at least 16MiB"));
        }
        Some(&self.cluster).filter(|url| !url.is_empty()).map(|url| cluster_address(url)).transpose()?;
        match [&self.spill_folder, &self.cache_folder].into_iter().flatten().find(|folder| folder.is_relative()) {
            Some(folder) => {
                Err(ErrorKind::Invalid.error(format!("Give a folder's full path, not {}", folder.display())))
            }
            None => check_time_zone(&self.time_zone),
        }
    }
}

/// A scheduler's host and port.
pub(crate) fn cluster_address(url: &str) -> Result<(String, u16)> {
    let parsed =
        url::Url::parse(url).ok().filter(|url| ["http", "df"].contains(&url.scheme()) && url.username().is_empty());
    let address = parsed.and_then(|url| Some((url.host_str()?.to_owned(), url.port().unwrap_or(50050))));
    address.ok_or_else(|| {
        ErrorKind::Invalid.error("A cluster is named by its scheduler's URL, such as http://127.0.0.1:50050")
    })
}

pub(crate) fn check_time_zone(zone: &str) -> Result<()> {
    zone.parse::<arrow::array::timezone::Tz>().map(drop).map_err(|_| {
        ErrorKind::Invalid
            .error("Expected a time zone such as 'Europe/Paris' or '+05:30'")
            .suggest(zone, chrono_tz::TZ_VARIANTS.map(chrono_tz::Tz::name))
    })
}
