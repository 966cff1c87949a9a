//! Secrets, and the places they are kept. None of those places is a file.

mod in_sql;

use std::collections::HashMap;

pub(crate) use in_sql::hide_keys;
pub use in_sql::hide_keys_of;

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};

const KEYCHAIN_SERVICE: &str = "lakelens";

/// Text that hides itself from `Debug`, cannot be serialised, and is wiped when dropped.
#[derive(Clone, Debug)]
pub struct Secret(SecretString);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into().into())
    }

    pub(crate) fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// Removes this secret from a server's reply, which may echo the request.
    pub(crate) fn redact(&self, text: &str) -> String {
        let in_form: String = url::form_urlencoded::byte_serialize(self.expose().as_bytes()).collect();
        match self.expose() {
            "" => text.to_owned(),
            secret => text.replace(secret, "[hidden]").replace(&in_form, "[hidden]"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SecretSource {
    Keychain,
    /// The name of an environment variable.
    Env(String),
    /// Asked for once each time the program runs.
    #[default]
    Prompt,
}

/// Secrets typed during this run, in front of the environment and the OS keychain.
#[derive(Debug, Default)]
pub(crate) struct Vault {
    typed: Mutex<HashMap<String, Secret>>,
}

impl Vault {
    pub fn remember(&self, account: String, secret: Secret) {
        self.typed.lock().insert(account, secret);
    }

    pub fn recall(&self, account: &str) -> Option<Secret> {
        self.typed.lock().get(account).cloned()
    }

    /// May block while the keychain asks the user for permission.
    pub fn fetch(&self, account: &str, source: &SecretSource) -> Result<Secret> {
        match (source, self.recall(account)) {
            (SecretSource::Env(name), _) => std::env::var(name)
                .map(Secret::new)
                .map_err(|_| ErrorKind::Auth.error(format!("the environment variable {name} is not set"))),
            (_, Some(secret)) => Ok(secret),
            (SecretSource::Keychain, None) => {
                keychain_entry(account)?.get_password().map(Secret::new).map_err(keychain_error)
            }
            (SecretSource::Prompt, None) => Err(ErrorKind::NeedsSecret.error("it has not been entered yet")),
        }
    }

    pub fn store_in_keychain(account: &str, secret: &Secret) -> Result<()> {
        keychain_entry(account)?.set_password(secret.expose()).map_err(keychain_error)
    }

    pub fn forget(&self, account: &str, source: &SecretSource) {
        self.typed.lock().remove(account);
        if *source == SecretSource::Keychain
            && let Ok(entry) = keychain_entry(account)
        {
            // An entry that is already gone, or a locked keychain, must not block a removal.
            entry.delete_credential().ok();
        }
    }
}

/// Whether this desktop has a keychain. May block briefly.
pub fn keychain_available() -> bool {
    keyring::Entry::store_status().is_ok()
}

fn keychain_entry(account: &str) -> Result<keyring::Entry> {
    keyring::Entry::new(KEYCHAIN_SERVICE, account).map_err(keychain_error)
}

fn keychain_error(error: keyring::Error) -> Error {
    ErrorKind::Auth
        .error(format!("the OS keychain failed: {error}"))
        .hint("Keep the secret in an environment variable, or have Lakelens ask for it at launch.")
}
