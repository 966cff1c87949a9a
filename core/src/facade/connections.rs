//! Saving, testing and signing in to connections.

use std::sync::Arc;

use super::Lakelens;
use crate::catalog::RestClient;
use crate::config::{Connection, Connections, Imported, SecretSlot, Stored, pyiceberg};
use crate::job::check::StepOutcome;
use crate::job::{self, Task};
use crate::secret::{self, Secret, SecretSource, Vault};
use crate::{runtime, storage};

/// Secrets just typed for a connection. Any not listed stay as they are.
pub type Secrets = Vec<(SecretSlot, Secret)>;

impl Lakelens {
    /// The saved connections. `local` is not among them.
    pub fn connections(&self) -> Task<Vec<Connection>> {
        let engine = Arc::clone(&self.engine);
        self.background(move || Connections::load(&engine.home))
    }

    pub fn connection(&self, name: String) -> Task<Connection> {
        let engine = Arc::clone(&self.engine);
        self.background(move || engine.catalogs.saved(&name))
    }

    /// Adds the connection, or replaces the one with its id.
    pub fn save_connection(&self, connection: Connection, secrets: Secrets) -> Task<()> {
        let engine = Arc::clone(&self.engine);
        self.background(move || engine.catalogs.save(connection, secrets))
    }

    pub fn remove_connection(&self, name: String) -> Task<()> {
        let engine = Arc::clone(&self.engine);
        self.background(move || engine.catalogs.remove(&name))
    }

    /// The secrets that must be typed before `connection` can be used in this run.
    pub fn missing_secrets(&self, connection: &Connection) -> Vec<SecretSlot> {
        let is_missing = |slot: &SecretSlot| {
            *connection.secret_source(*slot) == SecretSource::Prompt
                && self.engine.catalogs.vault.recall(&connection.secret_account(*slot)).is_none()
        };
        connection.secret_slots().into_iter().filter(is_missing).collect()
    }

    /// Keeps secrets in memory until the program ends.
    pub fn supply_secrets(&self, connection: &Connection, secrets: Secrets) {
        self.engine.catalogs.remember(connection, secrets);
    }

    /// A client for a connection that may not be saved, whose typed secrets go no further.
    fn trial_client(&self, connection: Connection, secrets: Secrets) -> Arc<RestClient> {
        let vault = Vault::default();
        for slot in connection.secret_slots() {
            let account = connection.secret_account(slot);
            let typed = secrets.iter().find(|(typed, _)| *typed == slot).map(|(_, secret)| secret.clone());
            typed
                .or_else(|| self.engine.catalogs.vault.recall(&account))
                .into_iter()
                .for_each(|secret| vault.remember(account.clone(), secret));
        }
        RestClient::new(connection, Arc::new(vault))
    }

    /// Calls `report` with the outcome of each of [`crate::Step::ALL`] in turn, up to the first failure.
    pub fn test_connection(
        &self,
        connection: Connection,
        secrets: Secrets,
        report: impl Fn(StepOutcome) + Send + 'static,
    ) -> Task<()> {
        let (valid, wake) = (connection.validate_settings(), Arc::clone(&self.wake));
        let client = self.trial_client(connection, secrets);
        self.with_planner(async move |planner| {
            valid?;
            job::check::check(planner, client, |outcome| {
                report(outcome);
                wake();
            })
            .await
        })
    }

    /// The ARNs of the table buckets that an S3 Tables connection's keys can see in its region.
    pub fn table_buckets(&self, connection: Connection, secrets: Secrets) -> Task<Vec<String>> {
        let client = self.trial_client(Connection { warehouse: String::new(), ..connection }, secrets);
        Task::start(&self.wake, async move || client.table_buckets().await)
    }

    /// The catalogs in a `.pyiceberg.yaml`, or in the usual one, by name.
    pub fn pyiceberg_catalogs(&self, file: Option<std::path::PathBuf>) -> Task<Vec<(String, crate::Result<Imported>)>> {
        self.background(move || pyiceberg::read(&file.map_or_else(pyiceberg::usual_file, Ok)?))
    }

    pub fn aws_profiles(&self) -> Task<Vec<String>> {
        Task::start(&self.wake, async || Ok(storage::aws::profiles().await))
    }

    pub fn has_keychain(&self) -> Task<bool> {
        Task::start(&self.wake, async || runtime::blocking(|| Ok(secret::keychain_available())).await)
    }
}
