//! Signs catalog requests: bearer tokens, OAuth2 client credentials and SigV4.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http::header::{AUTHORIZATION, HeaderValue};
use object_store::aws::AwsAuthorizer;
use object_store::client::HttpRequest;
use serde::Deserialize;
use tokio::sync::{Mutex, OnceCell};

use super::client::Reply;
use crate::config::{Auth, Connection, ConnectionKind, SecretSlot};
use crate::error::{ErrorKind, Result};
use crate::runtime;
use crate::secret::{Secret, Vault};
use crate::storage::aws::AwsKeys;
use crate::storage::http::client_for;

#[derive(Debug)]
struct Token {
    secret: Secret,
    renew_at: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct Authenticator {
    connection: Connection,
    pub vault: Arc<Vault>,
    keys: OnceCell<Arc<AwsKeys>>,
    token: Mutex<Option<Token>>,
    /// Set once SeaweedFS has refused a signature and granted a token for the same key pair.
    keys_buy_tokens: AtomicBool,
    /// Every secret that went to the server, to keep its replies from repeating them.
    sent: parking_lot::Mutex<Vec<Secret>>,
}

impl Authenticator {
    pub fn new(connection: Connection, vault: Arc<Vault>) -> Self {
        Self {
            connection,
            vault,
            keys: OnceCell::new(),
            token: Mutex::default(),
            keys_buy_tokens: AtomicBool::new(false),
            sent: Default::default(),
        }
    }

    async fn secret(&self, slot: SecretSlot) -> Result<Secret> {
        let (connection, vault) = (self.connection.clone(), Arc::clone(&self.vault));
        runtime::blocking(move || connection.fetch_secret(slot, &vault)).await
    }

    pub async fn keys(&self) -> Result<Arc<AwsKeys>> {
        let load = || async {
            Ok(Arc::new(match self.connection.access_key_id.as_str() {
                "" => AwsKeys::chain(&self.connection.profile),
                id => {
                    AwsKeys::Fixed { id: id.to_owned(), secret: self.secret(SecretSlot::AccessKey).await?, token: None }
                }
            }))
        };
        self.keys.get_or_try_init(load).await.cloned()
    }

    pub async fn sign(&self, request: &mut HttpRequest, catalog_uri: &str, region: &str) -> Result<()> {
        match self.connection.effective_auth() {
            Auth::None => {}
            Auth::SigV4 if !self.keys_buy_tokens.load(Relaxed) => {
                let keys = self.keys().await?;
                // A SeaweedFS without identities takes unsigned requests.
                let keys = if self.connection.kind == ConnectionKind::SeaweedFs {
                    keys.find().await?
                } else {
                    Some(keys.require().await?)
                };
                if let Some(keys) = keys {
                    keys.token.iter().for_each(|token| self.note_sent(Secret::new(token)));
                    AwsAuthorizer::new(&keys, self.signing_name(), region).authorize(request, None);
                }
            }
            _ => {
                let mut header =
                    HeaderValue::try_from(format!("Bearer {}", self.token(catalog_uri).await?.expose()))
                        .map_err(|_| ErrorKind::Auth.error("The token holds characters that cannot go in a header"))?;
                header.set_sensitive(true);
                request.headers_mut().insert(AUTHORIZATION, header);
            }
        }
        Ok(())
    }

    fn signing_name(&self) -> &str {
        match self.connection.kind {
            ConnectionKind::S3Tables | ConnectionKind::SeaweedFs => "s3tables",
            ConnectionKind::Glue => "glue",

            ConnectionKind::Rest if self.connection.signing_name.is_empty() => "execute-api",
            ConnectionKind::Rest => &self.connection.signing_name,
            _ => "s3",
        }
    }

    /// Called when the server refused a request. Returns whether signing again could help.
    pub async fn renew(&self, catalog_uri: &str, sent: &http::HeaderMap) -> bool {
        // Of many requests that were refused together, only the first asks for a new token.
        let was_sent = |token: &mut Token| {
            sent.get(AUTHORIZATION).is_none_or(|header| header.as_bytes().ends_with(token.secret.expose().as_bytes()))
        };
        self.token.lock().await.take_if(was_sent);
        let has_other_keys = match self.keys.get().filter(|_| self.connection.effective_auth() == Auth::SigV4) {
            Some(keys) => keys.renew_after_refusal(sent).await.unwrap_or(false),
            None => false,
        };
        if has_other_keys || self.connection.kind != ConnectionKind::SeaweedFs {
            return has_other_keys || self.connection.effective_auth() == Auth::OAuth2;
        }
        let granted = self.token(catalog_uri).await.is_ok();
        self.keys_buy_tokens.store(granted, Relaxed);
        granted
    }

    async fn token(&self, catalog_uri: &str) -> Result<Secret> {
        let mut held = self.token.lock().await;
        if let Some(token) = held.as_ref().filter(|token| token.renew_at.is_none_or(|at| at > Instant::now())) {
            return Ok(token.secret.clone());
        }
        let token = match self.connection.effective_auth() {
            Auth::Bearer => Token { secret: self.secret(SecretSlot::Catalog).await?, renew_at: None },
            Auth::OAuth2 => {
                self.request_token(catalog_uri, &self.connection.client_id, self.secret(SecretSlot::Catalog).await?)
                    .await?
            }
            Auth::SigV4 | Auth::None => {
                let keys = self.keys().await?.require().await?;
                self.request_token(catalog_uri, &keys.key_id, Secret::new(keys.secret_key)).await?
            }
        };
        self.note_sent(token.secret.clone());
        Ok(held.insert(token).secret.clone())
    }

    async fn request_token(&self, catalog_uri: &str, client_id: &str, secret: Secret) -> Result<Token> {
        #[derive(Deserialize)]
        struct Grant {
            access_token: String,
            expires_in: Option<u32>,
        }
        let url = match self.connection.token_uri.as_str() {
            "" => format!("{catalog_uri}/v1/oauth/tokens"),
            own => own.to_owned(),
        };
        let scope = if self.connection.scope.is_empty() { "catalog" } else { &self.connection.scope };
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", client_id),
            ("client_secret", secret.expose()),
            ("scope", scope),
        ];
        self.note_sent(secret.clone());
        let reply = Reply::to(&url, true, || async { Ok(client_for(&url)?.post(&url).form(&form)) }).await?;
        match serde_json::from_slice::<Grant>(&reply.body) {
            Ok(grant) if reply.status.is_success() => Ok(Token {
                secret: Secret::new(grant.access_token),
                renew_at: grant
                    .expires_in
                    .map(|seconds| Instant::now() + Duration::from_secs(seconds.into()).mul_f32(0.8)),
            }),
            _ if reply.status.is_success() => {
                Err(ErrorKind::Auth.error(format!("No token in the answer from {url}")).hint("Check the token URL."))
            }
            _ if reply.status.is_server_error() || reply.status.as_u16() == 429 => Err(ErrorKind::Auth
                .error(format!("The token server answered {}", reply.words(self)))
                .hint("Try again when it is back.")),
            _ => Err(ErrorKind::Auth
                .error(format!("The token server answered {}", reply.words(self)))
                .hint("Check the client id, the client secret, the scope and the token URL.")),
        }
    }

    fn note_sent(&self, secret: Secret) {
        let mut sent = self.sent.lock();
        if !sent.iter().any(|known| known.expose() == secret.expose()) {
            sent.push(secret);
        }
    }

    pub fn redact(&self, text: &str) -> String {
        self.sent.lock().iter().fold(text.to_owned(), |text, secret| secret.redact(&text))
    }

    pub fn advice(&self) -> &'static str {
        match self.connection.effective_auth() {
            Auth::None => "This catalog wants a sign-in: choose a token, OAuth2 or SigV4.",
            Auth::Bearer => "Check that the token is current and may use this warehouse.",
            Auth::OAuth2 => "Check the scope, and that this client may use this warehouse.",
            Auth::SigV4 => "Check the access key, its secret and the region, and that the key may use this catalog.",
        }
    }
}
