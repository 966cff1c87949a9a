//! One S3 endpoint with one set of keys.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use object_store::{ObjectStore, RetryConfig};
use tokio::sync::Mutex;

use super::aws::{self, AwsKeys};
use super::control_keys::{Transport, disguise};
use super::http::client_for;
use crate::error::{Error, ErrorKind, Result, root_cause};
use crate::runtime;

pub(super) type Store = Arc<dyn ObjectStore>;

#[derive(Clone, Debug)]
pub(crate) struct S3Settings {
    /// `None` means AWS itself.
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub keys: Arc<AwsKeys>,
}

impl S3Settings {
    pub fn from_environment() -> Self {
        Self { endpoint: aws::configured_endpoint(), region: None, keys: Arc::new(AwsKeys::chain("")) }
    }
}

#[derive(Debug)]
pub(crate) struct S3 {
    settings: S3Settings,
    buckets: Mutex<HashMap<String, Store>>,
}

impl S3 {
    pub fn new(settings: S3Settings) -> Arc<Self> {
        Arc::new(Self { settings, buckets: Mutex::default() })
    }

    pub(super) fn endpoint(&self) -> &str {
        self.settings.endpoint.as_deref().unwrap_or_default()
    }

    /// Runs `request` on the I/O runtime.
    pub(super) async fn request<T, F>(
        self: &Arc<Self>,
        bucket: &str,
        key: &str,
        request: impl FnOnce(Store, Path) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send,
    {
        let path = Path::parse(disguise(key)).map_err(|error| ErrorKind::Invalid.error(error.to_string()))?;
        let (this, bucket) = (Arc::clone(self), bucket.to_owned());
        runtime::spawn(runtime::io(), async move { request(this.store(&bucket).await?, path).await.map_err(explain) })
            .await
    }

    async fn store(&self, bucket: &str) -> Result<Store> {
        let mut buckets = self.buckets.lock().await;
        if let Some(store) = buckets.get(bucket) {
            return Ok(Arc::clone(store));
        }
        let region = match &self.settings.region {
            Some(region) => region.clone(),
            None => {
                // AWS redirects a request that goes to another region than the bucket's.
                let asked = async { object_store::aws::resolve_bucket_region(bucket, &Default::default()).await.ok() };
                let own = if self.settings.endpoint.is_none() { asked.await } else { None };
                own.or(aws::configured_region("").await).unwrap_or_else(|| aws::DEFAULT_REGION.into())
            }
        };
        let builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(&region)
            .with_credentials(Arc::clone(&self.settings.keys) as _)
            .with_skip_signature(self.settings.keys.find().await?.is_none())
            .with_http_connector(Transport {
                client: client_for(self.endpoint())?,
                keys: Arc::clone(&self.settings.keys),
                region,
            })
            .with_retry(RetryConfig {
                max_retries: 5,
                retry_timeout: Duration::from_secs(60),
                ..RetryConfig::default()
            });
        let builder = match &self.settings.endpoint {
            Some(endpoint) => builder.with_endpoint(endpoint.trim_end_matches('/')).with_allow_http(true),
            // A name with dots does not match AWS's wildcard certificate.
            None => builder.with_virtual_hosted_style_request(!bucket.contains('.')),
        };
        let store: Store = Arc::new(builder.build().map_err(explain)?);
        buckets.insert(bucket.to_owned(), Arc::clone(&store));
        Ok(store)
    }
}

fn explain(error: object_store::Error) -> Error {
    let cause = root_cause(&error);
    // The rest of an S3 error can echo the signed request, session token included.
    let between = |tag: &str| Some(cause.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0);
    let words = match (between("Code"), between("Message")) {
        (Some(code), Some(message)) => format!("{code}: {message}"),
        _ => cause.clone(),
    };
    match error {
        object_store::Error::NotFound { .. } => ErrorKind::Io.error(format!("it does not exist ({words})")),
        object_store::Error::Precondition { .. } => {
            ErrorKind::Conflict.error("it was changed while it was being read").hint("Run the statement again.")
        }
        object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. } => {
            ErrorKind::Auth.error(words).hint("Check the storage keys, and that they may access this bucket.")
        }
        _ => ErrorKind::Network.error(words).hint("Check the S3 endpoint and region, and that the server is running."),
    }
}
