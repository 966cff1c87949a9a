//! Glyphs of the bundled Phosphor icon font.

pub const ASCENDING: &str = "\u{E08E}";
pub const CARET_DOWN: &str = "\u{E136}";
pub const CARET_RIGHT: &str = "\u{E13A}";
pub const CARET_UP: &str = "\u{E13C}";
pub const CASE: &str = "\u{E6EE}";
pub const CHANGES: &str = "\u{E27C}";
pub const CHART: &str = "\u{E150}";
pub const CLOSE: &str = "\u{E4F6}";
pub const CLOUD: &str = "\u{E1AA}";
pub const CODE: &str = "\u{E1BC}";
pub const COLUMNS: &str = "\u{E546}";
pub const COMMANDS: &str = "\u{E1C4}";
pub const COSTLIEST: &str = "\u{E242}";
pub const DESCENDING: &str = "\u{E03E}";
pub const DISK: &str = "\u{E2A0}";
pub const EXPORT: &str = "\u{EAF0}";
pub const FAILED: &str = "\u{E4F8}";
pub const FILE: &str = "\u{E230}";
pub const FILTER: &str = "\u{E266}";
pub const FOLDER: &str = "\u{E25A}";
pub const FORMAT: &str = "\u{E6B6}";
pub const FUNCTION: &str = "\u{EBE4}";
pub const HISTORY: &str = "\u{E1A0}";
pub const IMAGE: &str = "\u{E2CA}";
pub const INFO: &str = "\u{E2CE}";
pub const JOBS: &str = "\u{E492}";
pub const LAKEHOUSE: &str = "\u{E1DE}";
pub const LOCK: &str = "\u{E308}";
pub const MOON: &str = "\u{E330}";
pub const OPEN: &str = "\u{E256}";
pub const PASSED: &str = "\u{E184}";
pub const PAUSE: &str = "\u{E39E}";
pub const PENDING: &str = "\u{E18A}";
pub const PIN: &str = "\u{E3E2}";
pub const PLAN: &str = "\u{E67C}";
pub const PLAY: &str = "\u{E3D0}";
pub const PLUS: &str = "\u{E3D4}";
pub const REFRESH: &str = "\u{E094}";
pub const SAVE: &str = "\u{E248}";
pub const SEARCH: &str = "\u{E30C}";
pub const SETTINGS: &str = "\u{E272}";
pub const SIDE_PANEL: &str = "\u{EC24}";
pub const SKIPPED: &str = "\u{E32C}";
pub const STOP: &str = "\u{E46C}";
pub const SUN: &str = "\u{E472}";
pub const TABLE: &str = "\u{E476}";
pub const UNDO: &str = "\u{E038}";
pub const VIEW: &str = "\u{E220}";
pub const WARNING: &str = "\u{E4E0}";

/// The icon for a column of the Iceberg type `type_name`.
pub fn for_type(type_name: &str) -> &'static str {
    match type_name.split(['(', '<', '[']).next().unwrap_or_default() {
        "int" | "long" | "float" | "double" | "decimal" => "\u{E2A2}",
        "string" => "\u{E6EE}",
        "boolean" => "\u{E674}",
        "date" => "\u{E10A}",
        "struct" | "list" | "map" | "variant" => "\u{E860}",
        time if time.starts_with("time") => "\u{E19A}",
        _ => "\u{EE60}",
    }
}
