//! Keys that a catalog lends for one table, and that are asked for again before they run out.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use futures::future::BoxFuture;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use object_store::azure::{AzureAccessKey, AzureCredential};
use object_store::gcp::GcpCredential;
use tokio::sync::Mutex;

use crate::error::{Error, ErrorKind, Result};

/// A table's storage settings, under the names that Iceberg gives them.
pub(crate) type Properties = HashMap<String, String>;

type Renew = Box<dyn Fn() -> BoxFuture<'static, Result<Properties>> + Send + Sync>;

const MAX_RENEWAL_MARGIN: Duration = Duration::from_secs(300);

/// When an early renewal fails, the old keys serve on for this long before the next try.
pub(super) const RETRY_AFTER: Duration = Duration::from_secs(2);

pub(crate) struct Vended {
    held: Mutex<(Arc<Properties>, Option<SystemTime>)>,
    renew: Renew,
}

/// Early enough for a slow request, and late enough that short-lived keys are of some use.
pub(super) fn renewal_time(expiry: SystemTime) -> SystemTime {
    expiry - (expiry.duration_since(SystemTime::now()).unwrap_or_default() / 4).min(MAX_RENEWAL_MARGIN)
}

fn lease(properties: Properties) -> (Arc<Properties>, Option<SystemTime>) {
    let expiries =
        properties.iter().filter(|(key, _)| key.contains("token-expires-at")).filter_map(|(_, ms)| ms.parse().ok());
    let expiry = expiries.min().map(|ms| UNIX_EPOCH + Duration::from_millis(ms));
    // By this machine's clock they may have run out already. Then only a refusal can tell.
    (Arc::new(properties), expiry.filter(|expiry| *expiry > SystemTime::now()).map(renewal_time))
}

impl Vended {
    pub fn new(properties: Properties, renew: Renew) -> Arc<Self> {
        Arc::new(Self { held: Mutex::new(lease(properties)), renew })
    }

    pub(super) async fn current(&self) -> Result<Arc<Properties>> {
        self.renewed_if(|_| false).await
    }

    /// Of many requests that were refused together, only the first asks the catalog.
    pub(super) async fn renewed_if(&self, is_stale: impl FnOnce(&Properties) -> bool) -> Result<Arc<Properties>> {
        let mut held = self.held.lock().await;
        let is_stale = is_stale(&held.0);
        if is_stale || held.1.is_some_and(|renew_at| renew_at <= SystemTime::now()) {
            match (self.renew)().await {
                Err(_) if !is_stale => held.1 = Some(SystemTime::now() + RETRY_AFTER),
                renewed => *held = lease(renewed.map_err(|error| error.context("Cannot renew the storage keys"))?),
            }
        }
        Ok(Arc::clone(&held.0))
    }
}

impl fmt::Debug for Vended {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Vended")
    }
}

pub(crate) fn aws_keys(properties: &Properties) -> Option<AwsCredential> {
    let get = |key: &str| properties.get(key).cloned();
    Some(AwsCredential {
        key_id: get("s3.access-key-id")?,
        secret_key: get("s3.secret-access-key")?,
        token: get("s3.session-token"),
    })
}

pub(super) fn gcs_token(properties: &Properties) -> Option<GcpCredential> {
    Some(GcpCredential { bearer: properties.get("gcs.oauth2.token")?.clone() })
}

/// A setting for one Azure account: its name may end in the account's host, or in the account, or in neither.
pub(super) fn for_account<'a>(properties: &'a Properties, name: &str, host: &str) -> Option<&'a String> {
    let account = host.split('.').next().unwrap_or(host);
    [format!("{name}.{host}"), format!("{name}.{account}"), name.into()].iter().find_map(|key| properties.get(key))
}

pub(super) fn azure_keys(properties: &Properties, host: &str) -> Option<AzureCredential> {
    if let Some(token) = for_account(properties, "adls.sas-token", host) {
        // A signature is base64, in which a plus is not a space.
        let query = token.trim_start_matches('?').replace('+', "%2B");
        return Some(AzureCredential::SASToken(url::form_urlencoded::parse(query.as_bytes()).into_owned().collect()));
    }
    let key = properties.get("adls.auth.shared-key.account.key").or(properties.get("adls.account-key"));
    let key = key.and_then(|key| AzureAccessKey::try_new(key).ok()).map(AzureCredential::AccessKey);
    key.or_else(|| properties.get("adls.token").cloned().map(AzureCredential::BearerToken))
}

type Pick<T> = dyn Fn(&Properties) -> Option<T> + Send + Sync;

/// Hands one cloud's keys to `object_store`.
pub(super) struct Lent<T> {
    pub vended: Arc<Vended>,
    pub pick: Box<Pick<T>>,
}

impl<T> fmt::Debug for Lent<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.vended.fmt(f)
    }
}

#[async_trait]
impl<T: Send + Sync + 'static> CredentialProvider for Lent<T> {
    type Credential = T;

    async fn get_credential(&self) -> object_store::Result<Arc<T>> {
        let properties = self.vended.current().await.map_err(for_store)?;
        (self.pick)(&properties).map(Arc::new).ok_or_else(|| for_store(no_longer_lent()))
    }
}

pub(super) fn no_longer_lent() -> Error {
    ErrorKind::Auth.error("The catalog no longer gives keys for this table's files")
}

pub(super) fn for_store(error: Error) -> object_store::Error {
    object_store::Error::Generic { store: "Lakelens", source: Box::new(error) }
}
