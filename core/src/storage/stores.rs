//! The buckets that one set of keys can reach: on one S3 endpoint, on GCS and on Azure.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{ObjectStore, RetryConfig};
use tokio::sync::Mutex;

use super::aws::{self, AwsKeys};
use super::location::Cloud;
use super::transport::{Transport, disguise};
use super::vended::{self, Lent, Properties, Vended};
use crate::error::{Error, ErrorKind, Result, root_cause};
use crate::runtime;

pub(super) type Store = Arc<dyn ObjectStore>;

#[derive(Clone, Debug)]
pub(crate) struct StoreSettings {
    /// Of S3. `None` means AWS itself.
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub keys: Arc<AwsKeys>,
    /// What a catalog has said about GCS and Azure. Without it, their usual variables decide.
    pub vended: Option<Arc<Vended>>,
}

impl StoreSettings {
    pub fn new(endpoint: Option<String>, keys: Arc<AwsKeys>) -> Self {
        Self { endpoint, region: None, keys, vended: None }
    }

    pub fn from_environment() -> Self {
        Self::new(aws::configured_endpoint(), Arc::new(AwsKeys::chain("")))
    }

    /// Sets an endpoint that the keys were not set up for. A signature gives nothing away, but a session token would go there as it is.
    pub async fn redirect(&mut self, endpoint: String) -> Result<()> {
        let host = url::Url::parse(&endpoint).ok().and_then(|url| Some(url.host_str()?.to_owned())).unwrap_or_default();
        let is_own = (endpoint.starts_with("https://") && aws::is_s3_host(&host))
            || aws::configured_endpoint()
                .is_some_and(|own| own.trim_end_matches('/') == endpoint.trim_end_matches('/'));
        if !is_own
            && matches!(*self.keys, AwsKeys::Chain { .. })
            && self.keys.find().await?.is_some_and(|keys| keys.token.is_some())
        {
            self.keys = Arc::new(AwsKeys::Withheld);
        }
        self.endpoint = Some(endpoint);
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct Stores {
    pub(super) settings: StoreSettings,
    buckets: Mutex<HashMap<String, Store>>,
}

fn retries() -> RetryConfig {
    RetryConfig { max_retries: 5, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() }
}

impl Stores {
    pub fn new(settings: StoreSettings) -> Arc<Self> {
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
        let outcome =
            runtime::spawn(
                runtime::io(),
                async move { request(this.store(&bucket).await?, path).await.map_err(explain) },
            );
        outcome.await.map_err(|error| match (error.kind, &*self.settings.keys) {
            (ErrorKind::Auth, AwsKeys::Withheld) => error.hint("Your session token is not sent to a server that you have not named. If you trust it, make it a connection's S3 endpoint."),
            _ => error,
        })
    }

    async fn store(&self, bucket: &str) -> Result<Store> {
        let mut buckets = self.buckets.lock().await;
        if let Some(store) = buckets.get(bucket) {
            return Ok(Arc::clone(store));
        }
        let name = bucket.split_once("://").map_or(bucket, |(_, name)| name);
        let store = match Cloud::of(bucket) {
            Some(Cloud::Gcs) => self.gcs(name).await?,
            Some(Cloud::Azure) => self.azure(name).await?,
            _ => self.s3(name).await?,
        };
        buckets.insert(bucket.to_owned(), Arc::clone(&store));
        Ok(store)
    }

    async fn told(&self) -> Result<Arc<Properties>> {
        match &self.settings.vended {
            Some(vended) => vended.current().await,
            None => Ok(Arc::default()),
        }
    }

    fn lent<T>(
        &self,
        told: &Properties,
        pick: impl Fn(&Properties) -> Option<T> + Send + Sync + 'static,
    ) -> Option<Arc<Lent<T>>> {
        let vended = Arc::clone(self.settings.vended.as_ref().filter(|_| pick(told).is_some())?);
        Some(Arc::new(Lent { vended, pick: Box::new(pick) }))
    }

    /// The user's own keys never go to a host that the catalog names.
    async fn gcs(&self, bucket: &str) -> Result<Store> {
        let (told, builder) = (self.told().await?, GoogleCloudStorageBuilder::new());
        let host = told.get("gcs.service.host");
        let builder = match self.lent(&told, vended::gcs_token) {
            Some(token) => builder.with_credentials(token),
            None if host.is_some() || told.get("gcs.no-auth").is_some_and(|flag| flag == "true") => {
                builder.with_skip_signature(true)
            }
            None => GoogleCloudStorageBuilder::from_env(),
        };
        let builder = host.into_iter().fold(builder, |builder, host| builder.with_base_url(host.trim_end_matches('/')));
        Ok(Arc::new(
            builder
                .with_bucket_name(bucket)
                .with_retry(retries())
                .with_http_connector(Transport::Token { vended: self.settings.vended.clone(), azure_host: None })
                .build()
                .map_err(explain)?,
        ))
    }

    /// `name` is `container@account.dfs.core.windows.net`.
    async fn azure(&self, name: &str) -> Result<Store> {
        let (container, host) = name.split_once('@').ok_or_else(|| {
            ErrorKind::Invalid.error("An Azure location is abfss://container@account.dfs.core.windows.net/path")
        })?;
        let (told, builder, own_host) = (self.told().await?, MicrosoftAzureBuilder::new(), host.to_owned());
        let endpoint =
            vended::for_account(&told, "adls.connection-string", host).filter(|text| text.starts_with("http"));
        let builder = match self.lent(&told, move |told| vended::azure_keys(told, &own_host)) {
            Some(keys) => builder.with_credentials(keys),
            None if endpoint.is_some() || !host.ends_with(".core.windows.net") => builder.with_skip_signature(true),
            None => MicrosoftAzureBuilder::from_env(),
        };
        let endpoint = endpoint
            .cloned()
            .or_else(|| std::env::var("AZURE_STORAGE_ENDPOINT").ok())
            .unwrap_or_else(|| format!("https://{}", host.replacen(".dfs.", ".blob.", 1)));
        let builder = builder
            .with_account(host.split('.').next().unwrap_or(host))
            .with_container_name(container)
            .with_endpoint(endpoint);
        Ok(Arc::new(
            builder
                .with_retry(retries())
                .with_http_connector(Transport::Token {
                    vended: self.settings.vended.clone(),
                    azure_host: Some(host.into()),
                })
                .build()
                .map_err(explain)?,
        ))
    }

    async fn s3(&self, bucket: &str) -> Result<Store> {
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
            .with_http_connector(Transport::S3 { keys: Arc::clone(&self.settings.keys), region })
            .with_retry(retries());
        let builder = match &self.settings.endpoint {
            Some(endpoint) => builder.with_endpoint(endpoint.trim_end_matches('/')).with_allow_http(true),
            // A name with dots does not match AWS's wildcard certificate.
            None => builder.with_virtual_hosted_style_request(!bucket.contains('.')),
        };
        Ok(Arc::new(builder.build().map_err(explain)?))
    }
}

fn explain(error: object_store::Error) -> Error {
    let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone();
    }
    let cause = root_cause(&error);
    // The rest of an S3 error can echo the signed request, session token included.
    let between = |tag: &str| Some(cause.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0);
    let words = match (between("Code"), between("Message")) {
        (Some(code), Some(message)) => format!("{code}: {message}"),
        (Some(code), None) => code.into(),
        // The query of a URL can hold a signature.
        _ => cause.split('?').next().unwrap_or_default().into(),
    };
    match error {
        object_store::Error::NotFound { .. } => ErrorKind::Io.error(format!("it does not exist ({words})")),
        object_store::Error::Precondition { .. } => {
            ErrorKind::Conflict.error("it was changed while it was being read").hint("Run the statement again.")
        }
        object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. } => {
            ErrorKind::Auth.error(words).hint("Check the storage keys, and that they may access this bucket.")
        }
        _ if words.contains("Token") || words.contains("Authentication") => {
            ErrorKind::Auth.error(words).hint("Check the storage keys.")
        }
        _ if cause.contains("status code") => ErrorKind::Server.error(words),
        _ => ErrorKind::Network.error(&words).hint(super::http::advice(
            &words,
            "Check the storage endpoint and region, and that the server is running.",
        )),
    }
}
