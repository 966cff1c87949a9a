//! The catalog behind each connection. None is contacted until something asks it.

use std::collections::HashMap;

use std::sync::Arc;

use parking_lot::Mutex;

use crate::catalog::{BucketCatalog, Catalog, LocalCatalog, RestCatalog, RestClient};
use crate::config::{Connection, ConnectionKind, Connections, Home, LOCAL, SecretSlot, Stored};
use crate::error::{ErrorKind, Result};
use crate::remote::{self, Database, DatabaseCatalog};
use crate::secret::{Secret, SecretSource, Vault};

#[derive(Clone, Debug)]
pub(crate) struct Attached {
    pub name: String,
    pub catalog: Arc<dyn Catalog>,
    pub is_writable: bool,
    pub database: Option<Arc<dyn Database>>,
}

impl Attached {
    /// Every write gets its catalog through this.
    pub fn for_writing(&self) -> Result<&Arc<dyn Catalog>> {
        if self.is_writable {
            return Ok(&self.catalog);
        }
        Err(ErrorKind::ReadOnly.error(format!("The connection {} is read-only", self.name)).hint(
            if self.database.is_some() {
                "A database is never written to."
            } else {
                "Edit the connection to allow writes, or add it with --writable."
            },
        ))
    }
}

#[derive(Debug)]
pub(crate) struct Catalogs {
    home: Home,
    pub vault: Arc<Vault>,

    /// Kept for their tokens and server configuration, while the saved connection stays the same.
    attached: Mutex<HashMap<String, (Connection, Attached)>>,
}

impl Catalogs {
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone(), vault: Arc::default(), attached: Mutex::default() }
    }

    pub fn names(&self) -> Result<Vec<String>> {
        Ok(std::iter::once(LOCAL.to_owned())
            .chain(Connections::load(&self.home)?.into_iter().map(|connection| connection.name))
            .collect())
    }

    pub fn in_lakehouse(&self, catalog_name: &'static str) -> LocalCatalog {
        LocalCatalog::new(self.home.data.join("lakehouse"), catalog_name)
    }

    pub fn get(&self, name: &str) -> Result<Attached> {
        if name == LOCAL {
            return Ok(Attached {
                name: LOCAL.into(),
                catalog: Arc::new(self.in_lakehouse(LOCAL)),
                is_writable: true,
                database: None,
            });
        }
        let connection = self.saved(name)?;
        let mut attached = self.attached.lock();
        if let Some((_, known)) = attached.get(&connection.id).filter(|(known, _)| *known == connection) {
            return Ok(known.clone());
        }
        let client = RestClient::new(connection.clone(), Arc::clone(&self.vault));
        let database = remote::database(&connection, &self.vault);
        let catalog: Arc<dyn Catalog> = match (&database, connection.kind) {
            (Some(database), _) => Arc::new(DatabaseCatalog(Arc::clone(database))),
            (None, ConnectionKind::S3) => Arc::new(BucketCatalog(client)),
            (None, _) => Arc::new(RestCatalog::new(client, &self.home)),
        };
        let fresh =
            Attached { name: name.into(), catalog, is_writable: connection.writable && database.is_none(), database };
        attached.insert(connection.id.clone(), (connection, fresh.clone()));
        Ok(fresh)
    }

    pub fn saved(&self, name: &str) -> Result<Connection> {
        let saved = Connections::load(&self.home)?;
        let missing = || {
            ErrorKind::NotFound
                .error(format!("There is no connection named {name}"))
                .suggest(name, saved.iter().map(|other| &other.name))
        };
        saved.iter().find(|connection| connection.name == name).cloned().ok_or_else(missing)
    }

    /// Keeps secrets for this run. The connection signs in again on its next use.
    pub fn remember(&self, connection: &Connection, secrets: Vec<(SecretSlot, Secret)>) {
        secrets.into_iter().for_each(|(slot, secret)| self.vault.remember(connection.secret_account(slot), secret));
        self.attached.lock().remove(&connection.id);
    }

    pub fn save(&self, connection: Connection, mut secrets: Vec<(SecretSlot, Secret)>) -> Result<()> {
        connection.validate()?;
        let in_keychain = |connection: &Connection, slot| {
            connection.secret_slots().contains(&slot) && *connection.secret_source(slot) == SecretSource::Keychain
        };
        secrets.retain(|(slot, _)| connection.secret_slots().contains(slot));
        let replaced = Connections::update(&self.home, |saved| {
            if saved.iter().any(|other| other.id != connection.id && other.name.eq_ignore_ascii_case(&connection.name))
            {
                return Err(
                    ErrorKind::AlreadyExists.error(format!("There is already a connection named {}", connection.name))
                );
            }
            let place = saved.iter().position(|other| other.id == connection.id);
            for slot in connection.secret_slots().into_iter().filter(|slot| in_keychain(&connection, *slot)) {
                match secrets.iter().find(|(typed, _)| *typed == slot) {
                    Some((_, secret)) => Vault::store_in_keychain(&connection.secret_account(slot), secret)?,
                    None if place.is_some_and(|place| in_keychain(&saved[place], slot)) => {}
                    None => {
                        return Err(ErrorKind::Invalid
                            .error(format!("The {} is missing", connection.secret_label(slot).to_lowercase())));
                    }
                }
            }
            Ok(match place {
                Some(place) => Some(std::mem::replace(&mut saved[place], connection.clone())),
                None => {
                    saved.push(connection.clone());
                    None
                }
            })
        })?;
        if let Some(old) = replaced {
            for slot in old
                .secret_slots()
                .into_iter()
                .filter(|slot| in_keychain(&old, *slot) && !in_keychain(&connection, *slot))
            {
                self.vault.forget(&old.secret_account(slot), old.secret_source(slot));
            }
        }
        self.remember(&connection, secrets);
        Ok(())
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let removed = self.saved(name)?;
        Connections::update(&self.home, |saved| {
            saved.retain(|other| other.id != removed.id);
            Ok(())
        })?;
        removed
            .secret_slots()
            .into_iter()
            .for_each(|slot| self.vault.forget(&removed.secret_account(slot), removed.secret_source(slot)));
        self.attached.lock().remove(&removed.id);
        Ok(())
    }
}
