//! What the three kinds of database share: a password, trusted authorities, and a way to stream rows.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use futures::{FutureExt, StreamExt};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::{OnceCell, mpsc};

use super::Batches;
use crate::config::{Connection, SecretSlot, expand_home};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime;
use crate::secret::{Secret, Vault};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Server {
    pub connection: Connection,
    vault: Arc<Vault>,
    password: OnceCell<Secret>,
}

impl Server {
    pub fn new(connection: Connection, vault: Arc<Vault>) -> Self {
        Self { connection, vault, password: OnceCell::new() }
    }

    pub async fn password(&self) -> Result<&Secret> {
        let (connection, vault) = (self.connection.clone(), Arc::clone(&self.vault));
        let fetch = move || {
            if connection.has_password {
                connection.fetch_secret(SecretSlot::Catalog, &vault)
            } else {
                Ok(Secret::new(""))
            }
        };
        self.password.get_or_try_init(|| runtime::blocking(fetch)).await
    }

    /// The connection's own, if it names a file of them, or else the system's.
    pub async fn authorities(&self) -> Result<Vec<CertificateDer<'static>>> {
        let file = self.connection.ca_file.clone();
        runtime::blocking(move || {
            if file.is_empty() {
                return Ok(rustls_native_certs::load_native_certs().certs);
            }
            let found =
                CertificateDer::pem_file_iter(expand_home(&file)).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let reason = found.as_ref().err().map_or("it holds no certificate".into(), ToString::to_string);
            found
                .ok()
                .filter(|all| !all.is_empty())
                .ok_or_else(|| ErrorKind::Invalid.error(format!("Cannot use {file}: {reason}")))
        })
        .await
    }

    /// The server's own words.
    pub fn refusal(&self, is_sign_in: bool, words: &str) -> Error {
        let words = self.password.get().map_or(words.into(), |password| password.redact(words));
        let message = format!("{} answered: {}", self.connection.name, words.trim());
        if is_sign_in {
            ErrorKind::Auth.error(message).hint("Check the user and the password.")
        } else {
            ErrorKind::Invalid.error(message)
        }
    }

    pub fn unreachable(&self, cause: &str) -> Error {
        let hint = match self.connection.uses_tls {
            true if cause.contains("certificate") => {
                "If you trust the authority that signed the server's certificate, give the connection its file."
            }
            true => "Check the host and port, that the server is running, and that it offers TLS there.",
            false => "Check the host and port, and that the server is running.",
        };
        ErrorKind::Network.error(format!("No answer from {}: {cause}", self.connection.address())).hint(hint)
    }
}

/// Runs `read` on a query thread, a few batches ahead of the stream.
pub(super) fn streamed<F: Future<Output = Result<()>> + Send + 'static>(read: impl FnOnce(Outlet) -> F) -> Batches {
    let (sender, mut receiver) = mpsc::channel(4);
    let ending = runtime::spawn(runtime::cpu(), read(Outlet(sender))).map(|outcome| outcome.err().map(Err));
    futures::stream::poll_fn(move |context| receiver.poll_recv(context))
        .map(Ok)
        .chain(ending.into_stream().filter_map(futures::future::ready))
        .boxed()
}

pub(super) struct Outlet(mpsc::Sender<RecordBatch>);

impl Outlet {
    pub async fn send(&self, batch: RecordBatch) -> Result<()> {
        self.0.send(batch).await.map_err(|_| ErrorKind::Cancelled.error("Cancelled"))
    }
}
