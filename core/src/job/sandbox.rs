//! What an agent's statement may change. What it may read is checked where files and databases are opened.

use super::execute::Executor;
use crate::engine::Attached;
use crate::error::{ErrorKind, Result};
use crate::sql::ast::Ident;
use crate::sql::{Action, Alteration};

impl Executor<'_> {
    pub async fn check_sandbox(&self, action: &Action) -> Result<()> {
        let (planner, session) = (self.planner, &self.planner.session);
        let Some(sandbox) = session.sandbox.as_ref().filter(|_| action.writes()) else { return Ok(()) };
        let (name, properties) = match action {
            Action::CreateTable(create) if create.layout.location.is_none() && create.view.is_none() => {
                (&create.name, &create.layout.properties[..])
            }
            Action::Alter { name, alteration: Alteration::Properties { set, .. } } => (name, &set[..]),
            Action::Insert(crate::sql::Insert { name, .. }) | Action::Drop { name, .. }
                if session.temporary(name).is_some() =>
            {
                return Ok(());
            }
            Action::Insert(crate::sql::Insert { name, .. })
            | Action::Drop { name, .. }
            | Action::Alter { name, .. } => (name, &[][..]),
            Action::CreateSchema { name, .. } | Action::Load(crate::sql::Load { name, every_seconds: None, .. }) => {
                (name, &[][..])
            }
            _ => {
                return session.refuse_in_sandbox(
                    "write files, keep views, run jobs, drop namespaces or choose where a table lies",
                );
            }
        };
        if properties
            .iter()
            .any(|(key, _)| key.starts_with("write.") && (key.ends_with("path") || key.ends_with("impl")))
        {
            return session.refuse_in_sandbox("choose where a table lies");
        }
        let (attached, levels) = match action {
            Action::CreateSchema { .. } => planner.split_namespace(name).await?,
            _ => planner.namespace_of_table(name).await?,
        };
        let place = self.spelled(attached, levels).await?;
        for allowed in &sandbox.writable {
            let parts: Vec<_> = allowed.iter().map(Ident::new).collect();
            if allowed.join(".").to_lowercase() == place.join(".").to_lowercase() {
                let (attached, levels) = planner.split_namespace(&parts).await?;
                if self.spelled(attached, levels).await? == place {
                    return Ok(());
                }
            }
        }
        let place = place.join(".");
        Err(ErrorKind::ReadOnly
            .error(format!("An agent may not write to {place}"))
            .hint(format!("The user can allow it with: lakelens mcp --allow-write {place}")))
    }

    /// A name is matched in any case, so it is the catalog's own spelling that counts.
    async fn spelled(&self, attached: Attached, levels: Vec<Ident>) -> Result<Vec<String>> {
        let namespace = match self.planner.namespace(&attached, &levels).await {
            Err(error) if error.kind == ErrorKind::NotFound => levels.into_iter().map(|level| level.value).collect(),
            found => found?,
        };
        Ok([vec![attached.name], namespace].concat())
    }
}
