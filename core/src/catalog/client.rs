//! HTTP for one REST catalog: its address, its configuration, signing, retries and error replies.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use object_store::client::HttpRequestBody;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::auth::Authenticator;
use crate::config::{Auth, Connection, ConnectionKind};
use crate::error::{Error, ErrorKind, Result, root_cause};
use crate::runtime::{self, Meter};
use crate::secret::Vault;
use crate::storage::http::{advice, client_for};
use crate::storage::{StoreSettings, aws};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const MAX_RETRIES: u32 = 4;
const MAX_PAUSE: Duration = Duration::from_secs(10);
const SERVER_WORDS_LIMIT: usize = 400;

pub(super) fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

fn origin(url: &str) -> String {
    url::Url::parse(url).map_or_else(|_| url.to_owned(), |url| url.origin().ascii_serialization())
}

/// On any port, but never from HTTPS to HTTP.
fn is_same_host(own: &str, other: &str) -> bool {
    let [Ok(own), Ok(other)] = [own, other].map(url::Url::parse) else { return false };
    own.host() == other.host() && (own.scheme() == "http" || other.scheme() == "https")
}

fn unreachable(url: &str, error: &reqwest::Error) -> Error {
    ErrorKind::Network
        .error(format!("No answer from {}: {}", origin(url), root_cause(error)))
        .hint(advice(&root_cause(error), "Check the address and port, and that the server is running."))
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub body: Bytes,
    retry_after: Option<Duration>,
    /// The request's own headers.
    sent: http::HeaderMap,
}

impl Reply {
    /// Sends what `request` builds, again after a pause where that is safe: throttling means that nothing was done.
    pub async fn to<F: Future<Output = Result<reqwest::RequestBuilder>>>(
        url: &str,
        can_repeat: bool,
        request: impl Fn() -> F,
    ) -> Result<Self> {
        let mut retries = 0;
        loop {
            let reply = Self::receive(request().await?).await;
            let is_passing = match &reply {
                Ok(reply) => matches!((reply.status.as_u16(), can_repeat), (429, _) | (408 | 500 | 502..=504, true)),
                // A server that is not there at all should be reported at once.
                Err(error) => can_repeat && !error.is_connect() && !error.is_timeout(),
            };
            if !is_passing || retries == MAX_RETRIES {
                return reply.map_err(|error| unreachable(url, &error));
            }
            let backoff = Duration::from_millis(fastrand::u64(50..100) << retries);
            tokio::time::sleep(
                reply.ok().and_then(|reply| reply.retry_after).unwrap_or_default().clamp(backoff, MAX_PAUSE),
            )
            .await;
            retries += 1;
        }
    }

    async fn receive(request: reqwest::RequestBuilder) -> reqwest::Result<Self> {
        let (client, request) = request.build_split();
        let request = request?;
        let (sent, answer) = (request.headers().clone(), client.execute(request).await?);
        let seconds =
            answer.headers().get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Ok(Self {
            sent,
            status: answer.status(),
            retry_after: seconds.map(Duration::from_secs),
            body: answer.bytes().await?,
        })
    }

    /// The status and the server's own explanation.
    pub fn words(&self, auth: &Authenticator) -> String {
        let json: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let message = ["/error/message", "/message", "/Message", "/error_description", "/error"]
            .iter()
            .find_map(|pointer| json.pointer(pointer)?.as_str());
        let text = auth.redact(message.unwrap_or(&String::from_utf8_lossy(&self.body)).trim());
        match text.chars().take(SERVER_WORDS_LIMIT).collect::<String>() {
            text if text.is_empty() => self.status.to_string(),
            text => format!("{}: {text}", self.status),
        }
    }
}

/// What `/v1/config` said, merged with the connection.
#[derive(Debug)]
pub(super) struct ServerConfig {
    pub uri: String,
    /// Everything before `/namespaces`.
    pub base: String,
    pub properties: HashMap<String, String>,
    pub has_views: bool,
}

#[derive(Debug)]
pub(crate) struct RestClient {
    pub connection: Connection,
    auth: Authenticator,
    region: OnceCell<Option<String>>,
    config: OnceCell<ServerConfig>,
}

impl RestClient {
    pub fn new(connection: Connection, vault: Arc<Vault>) -> Arc<Self> {
        let auth = Authenticator::new(connection.clone(), vault);
        Arc::new(Self { connection, auth, region: OnceCell::new(), config: OnceCell::new() })
    }

    pub fn vault(&self) -> &Arc<Vault> {
        &self.auth.vault
    }

    async fn region(&self) -> Option<&str> {
        match self.connection.stated_region() {
            Some(region) => Some(region),
            None => self.region.get_or_init(|| aws::configured_region(&self.connection.profile)).await.as_deref(),
        }
    }

    async fn uri(&self) -> Result<String> {
        if !self.connection.uri.is_empty() {
            return Ok(self.connection.uri.trim_end_matches('/').to_owned());
        }
        let region = self
            .region()
            .await
            .ok_or_else(|| ErrorKind::Invalid.error("No AWS region is set").hint("Give the connection a region."))?;
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        Ok(format!("https://{}.{region}.{domain}/iceberg", self.connection.kind.id()))
    }

    /// Succeeds if a server answers at all. Sends no credentials.
    pub async fn reach(&self) -> Result<String> {
        let uri = self.uri().await?;
        let url = format!("{uri}/v1/config");
        runtime::spawn(runtime::io(), async move {
            client_for(&url)?.get(&url).send().await.map_err(|error| unreachable(&url, &error))
        })
        .await?;
        Ok(uri)
    }

    /// The ARNs of the account's table buckets in this region.
    pub async fn table_buckets(self: &Arc<Self>) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page {
            table_buckets: Vec<HashMap<String, Value>>,
            continuation_token: Option<String>,
        }
        let first = format!("{}/buckets?maxBuckets=1000", self.uri().await?.trim_end_matches("/iceberg"));
        let (mut arns, mut url) = (Vec::new(), first.clone());
        loop {
            let page: Page = self.get(url).await?;
            arns.extend(page.table_buckets.iter().filter_map(|bucket| Some(bucket.get("arn")?.as_str()?.to_owned())));
            match page.continuation_token.filter(|token| !token.is_empty()) {
                Some(token) => url = format!("{first}&continuationToken={}", escape(&token)),
                None => return Ok(arns),
            }
        }
    }

    pub(super) async fn config(self: &Arc<Self>) -> Result<&ServerConfig> {
        self.config.get_or_try_init(|| self.fetch_config()).await
    }

    async fn fetch_config(self: &Arc<Self>) -> Result<ServerConfig> {
        #[derive(Deserialize)]
        struct Answer {
            defaults: Option<HashMap<String, Value>>,
            overrides: Option<HashMap<String, Value>>,
            endpoints: Option<Vec<String>>,
        }
        let (connection, uri) = (&self.connection, self.uri().await?);
        let is_seaweedfs = connection.kind == ConnectionKind::SeaweedFs;
        let query = match connection.warehouse.as_str() {
            "" => String::new(),
            _ if is_seaweedfs => format!("?warehouse={}", escape(&format!("s3://{}", connection.bucket()))),
            warehouse => format!("?warehouse={}", escape(warehouse)),
        };
        let answer: Answer = self.get(format!("{uri}/v1/config{query}")).await.map_err(|error| match error.kind {
            ErrorKind::NotFound | ErrorKind::Invalid => {
                ErrorKind::Invalid.error(error.message).hint("Check the catalog URL, with its path, and the warehouse.")
            }
            _ => error,
        })?;
        let mut properties = text_values(answer.defaults.unwrap_or_default());
        match connection.prefix.as_str() {
            // SeaweedFS 4.18 ignores the warehouse, and takes the bucket as the prefix.
            "" if is_seaweedfs => properties.insert("prefix".into(), escape(connection.bucket())),
            "" => None,
            own => properties.insert("prefix".into(), own.to_owned()),
        };
        properties.remove("uri");
        properties.extend(text_values(answer.overrides.unwrap_or_default()));
        let uri = properties.get("uri").unwrap_or(&uri).trim_end_matches('/');
        let base = format!("{uri}/v1/{}", properties.get("prefix").map_or("", String::as_str))
            .trim_end_matches('/')
            .to_owned();
        let has_views = answer.endpoints.iter().flatten().any(|endpoint| endpoint.ends_with("/views"));
        Ok(ServerConfig { uri: uri.into(), base, properties, has_views })
    }

    pub(super) async fn own_store_settings(&self) -> Result<StoreSettings> {
        let endpoint = Some(self.connection.s3_endpoint.clone()).filter(|endpoint| !endpoint.is_empty());
        Ok(StoreSettings {
            region: self.region().await.map(str::to_owned),
            ..StoreSettings::new(endpoint, self.auth.keys().await?)
        })
    }

    pub(super) async fn get<T: DeserializeOwned>(self: &Arc<Self>, url: String) -> Result<T> {
        parse_reply(&self.send(Method::GET, url, Bytes::new()).await?)
    }

    pub(super) async fn send(self: &Arc<Self>, method: Method, url: String, body: Bytes) -> Result<Bytes> {
        self.exchange(method == Method::GET, method, url, body).await
    }

    /// One GET that can be done without, so it is neither repeated nor signed in for anew.
    ///
    /// `None` if it is on another host than the catalog, which may have other data.
    pub(super) async fn try_on_own_host(self: &Arc<Self>, url: String, meter: &Meter) -> Result<Option<Bytes>> {
        if !is_same_host(&self.uri().await?, &url) {
            return Ok(None);
        }
        meter.requests.add(1);
        let this = Arc::clone(self);
        let reply = runtime::spawn(runtime::io(), async move {
            let request = this.signed(&Method::GET, &url, Bytes::new()).await?;
            Reply::receive(request).await.map_err(|error| unreachable(&url, &error))
        });
        let reply = reply.await?;
        meter.bytes_fetched.add(reply.body.len() as u64);
        if reply.status.is_success() { Ok(Some(reply.body)) } else { Err(self.refusal(&reply)) }
    }

    /// A POST that changes nothing.
    pub(super) async fn ask(self: &Arc<Self>, url: String, body: Bytes) -> Result<Bytes> {
        self.exchange(true, Method::POST, url, body).await
    }

    async fn exchange(self: &Arc<Self>, can_repeat: bool, method: Method, url: String, body: Bytes) -> Result<Bytes> {
        let this = Arc::clone(self);
        runtime::spawn(runtime::io(), async move {
            let send = || Reply::to(&url, can_repeat, || this.signed(&method, &url, body.clone()));
            let mut reply = send().await?;
            if matches!(reply.status.as_u16(), 401 | 403 | 419)
                && this.auth.renew(&this.uri().await?, &reply.sent).await
            {
                reply = send().await?;
            }
            if reply.status.is_success() { Ok(reply.body) } else { Err(this.refusal(&reply)) }
        })
        .await
    }

    async fn signed(&self, method: &Method, url: &str, body: Bytes) -> Result<reqwest::RequestBuilder> {
        let mut request = http::Request::builder().method(method).uri(url).header("content-type", "application/json");
        if self.connection.kind == ConnectionKind::Rest {
            request = request.header("x-iceberg-access-delegation", "vended-credentials,remote-signing");
        }
        let mut request = request
            .body(HttpRequestBody::from(body.clone()))
            .map_err(|error| ErrorKind::Invalid.error(format!("Bad catalog URL: {error}")))?;
        let own = self.uri().await?;
        if self.connection.effective_auth() != Auth::None && !is_same_host(&own, url) {
            return Err(ErrorKind::Auth
                .error(format!("The catalog points to {}, and its sign-in is not sent to another host", origin(url)))
                .hint("If you trust that host, make it the connection's catalog URL."));
        }
        self.auth.sign(&mut request, &own, self.region().await.unwrap_or(aws::DEFAULT_REGION)).await?;
        Ok(client_for(url)?.request(method.clone(), url).headers(request.into_parts().0.headers).body(body))
    }

    fn refusal(&self, reply: &Reply) -> Error {
        let message = format!("The catalog answered {}", reply.words(&self.auth));
        match reply.status.as_u16() {
            401 | 403 | 419 => ErrorKind::Auth.error(message).hint(self.auth.advice()),
            404 => ErrorKind::NotFound.error(message),
            409 => ErrorKind::Conflict.error(message),
            500.. => ErrorKind::Server.error(message),
            _ => ErrorKind::Invalid.error(message),
        }
    }
}

pub(super) fn parse_reply<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    // Serde's own message quotes the input, which may hold vended keys.
    serde_json::from_slice(body)
        .map_err(|_| ErrorKind::Invalid.error("The server's answer is not that of an Iceberg REST catalog"))
}

/// Properties are text by the specification, but some servers send numbers and booleans.
pub(super) fn text_values(properties: HashMap<String, Value>) -> HashMap<String, String> {
    let text = |value| match value {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    };
    properties.into_iter().filter_map(|(key, value)| Some((key, text(value)?))).collect()
}
