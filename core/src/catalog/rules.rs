//! What a service accepts in a new table. They answer other things with an unhelpful error, or hide the table.

use crate::config::ConnectionKind::{self, Glue, S3Tables, SeaweedFs};
use crate::error::{ErrorKind, Result};

/// `None` for `local`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rules(pub Option<ConnectionKind>);

impl Rules {
    fn refusal(self, what: String, rule: &str) -> Result<()> {
        let service = self.0.map_or("local", ConnectionKind::label);
        Err(ErrorKind::Invalid.error(format!("{service} does not accept {what}")).hint(rule))
    }

    pub fn check_name(self, name: &str) -> Result<()> {
        let has_only = |others: &str| {
            name.len() <= 255
                && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || others.contains(c))
        };
        let rule = match self.0 {
            _ if name.is_empty() => "A name cannot be empty.",
            Some(S3Tables) if !has_only("_") || name.trim_matches('_') != name => {
                "Use up to 255 of a-z, 0-9 and _, with no _ at either end."
            }
            Some(Glue) if !has_only("_") => "Use up to 255 of a-z, 0-9 and _.",
            Some(SeaweedFs) if !has_only("_-") => "Use up to 255 of a-z, 0-9 and _.",
            _ => return Ok(()),
        };
        self.refusal(format!("the name {name}"), rule)
    }

    pub fn check_namespace(self, levels: &[String]) -> Result<()> {
        let name = || format!("the namespace {}", levels.join("."));
        match (self.0, levels) {
            (Some(kind), [_, _, ..]) if kind.is_aws() => {
                Err(ErrorKind::Unsupported.error(format!("{} has no nested namespaces", kind.label())))
            }
            (Some(S3Tables), [only]) if only.starts_with("aws") => {
                self.refusal(name(), "Names that start with aws are reserved.")
            }
            (None, _) if levels.iter().any(|level| level.contains('.')) => {
                self.refusal(name(), "A level cannot hold a dot.")
            }
            _ => levels.iter().try_for_each(|level| self.check_name(level)),
        }
    }

    /// A capital in a column's name hides the table from Glue and Athena.
    pub fn needs_lowercase_columns(self) -> bool {
        self.0 == Some(S3Tables)
    }

    pub fn check_column(self, name: &str) -> Result<()> {
        match name {
            "" => self.refusal("a column without a name".into(), "Name it with AS."),
            _ if self.needs_lowercase_columns() && name != name.to_lowercase() => self.refusal(
                format!("the column name {name}"),
                "Use lower case: a capital hides the table from Glue and Athena.",
            ),
            _ => Ok(()),
        }
    }

    pub fn check_property(self, key: &str, value: &str) -> Result<()> {
        let stops_expiry = matches!(key, "history.expire.max-snapshot-age-ms" | "history.expire.min-snapshots-to-keep")
            || (key == "gc.enabled" && value.eq_ignore_ascii_case("false"));
        if self.0 == Some(S3Tables) && stops_expiry {
            return self.refusal(format!("the property {key}"), "It would stop the service from expiring snapshots.");
        }
        Ok(())
    }
}
