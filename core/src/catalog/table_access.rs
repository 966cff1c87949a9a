//! How a REST catalog's answer says that a table's files are reached: with lent keys, by remote signing, or with ours.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use http::{HeaderName, HeaderValue, Method};
use object_store::client::HttpRequest;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::client::{RestClient, parse_reply, text_values};
use crate::error::{ErrorKind, Result};
use crate::storage::aws::{self, AwsKeys};
use crate::storage::{Properties, RemoteSigner, StoreSettings, Vended, vended_aws_keys};

/// The stock type parses the metadata strictly, and refuses tables that can be read.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct LoadAnswer<'a> {
    #[serde(borrow)]
    pub metadata: &'a RawValue,
    pub metadata_location: Option<String>,
    config: Option<HashMap<String, Value>>,
    storage_credentials: Option<Vec<iceberg_catalog_rest::StorageCredential>>,
}

impl LoadAnswer<'_> {
    async fn properties(&self, client: &Arc<RestClient>) -> Result<Properties> {
        #[derive(Deserialize)]
        struct Place {
            location: String,
        }
        let mut properties = client.config().await?.properties.clone();
        properties.extend(text_values(self.config.clone().unwrap_or_default()));
        if let Some(credentials) = &self.storage_credentials {
            let location = parse_reply::<Place>(self.metadata.get().as_bytes())?.location + "/";
            let fitting = credentials.iter().filter(|credential| location.starts_with(&credential.prefix));
            properties.extend(
                fitting
                    .max_by_key(|credential| credential.prefix.len())
                    .into_iter()
                    .flat_map(|credential| credential.config.clone()),
            );
        }
        Ok(properties)
    }

    /// `table_url` is where this answer can be had again.
    pub async fn store_settings(&self, client: &Arc<RestClient>, table_url: String) -> Result<StoreSettings> {
        let (properties, mut settings) = (self.properties(client).await?, client.own_store_settings().await?);
        let get = |keys: &[&str]| keys.iter().find_map(|key| properties.get(*key)).cloned();
        if get(&["scan-planning-mode"]).is_some_and(|mode| mode == "server") {
            return Err(ErrorKind::Unsupported
                .error("This catalog requires server-side scan planning, which Lakelens does not do"));
        }
        let asker = Arc::clone(client);
        let renew = move || {
            let (client, url) = (Arc::clone(&asker), table_url.clone());
            async move {
                parse_reply::<LoadAnswer>(&client.send(Method::GET, url, Default::default()).await?)?
                    .properties(&client)
                    .await
            }
            .boxed()
        };
        let vended = Vended::new(properties.clone(), Box::new(renew));
        if get(&["s3.remote-signing-enabled"]).is_some_and(|flag| flag == "true")
            && vended_aws_keys(&properties).is_none()
        {
            let base = get(&["signer.uri", "s3.signer.uri"]).unwrap_or(client.config().await?.uri.clone());
            let path = get(&["signer.endpoint", "s3.signer.endpoint"]).unwrap_or("v1/aws/s3/sign".into());
            let url = if path.contains("://") {
                path
            } else {
                format!("{}/{}", base.trim_end_matches('/'), path.trim_start_matches('/'))
            };
            settings.keys = Arc::new(AwsKeys::Remote(Box::new(Signer { client: Arc::clone(client), url })));
        } else if vended_aws_keys(&properties).is_some() {
            settings.keys = Arc::new(AwsKeys::Vended(Arc::clone(&vended)));
        }
        match (&settings.endpoint, get(&["s3.endpoint"])) {
            (Some(_), _) => {}
            (None, Some(announced)) => settings.redirect(announced).await?,
            (None, None) => settings.endpoint = aws::configured_endpoint(),
        }
        settings.region = get(&["s3.region", "client.region"]).or(settings.region);
        Ok(StoreSettings { vended: Some(vended), ..settings })
    }
}

#[derive(Debug)]
struct Signer {
    client: Arc<RestClient>,
    url: String,
}

#[async_trait]
impl RemoteSigner for Signer {
    async fn sign(&self, request: &mut HttpRequest, region: &str) -> Result<()> {
        #[derive(Deserialize)]
        struct Signed {
            uri: String,
            headers: HashMap<String, Vec<String>>,
        }
        let headers: HashMap<_, _> = request
            .headers()
            .iter()
            .map(|(name, value)| (name.as_str(), [value.to_str().unwrap_or_default()]))
            .collect();
        let mut question = serde_json::json!({"region": region, "uri": request.uri().to_string(), "method": request.method().as_str(), "headers": headers});
        // The keys of a bulk delete are in its body, and the catalog must check them.
        if let Some(body) = request.body().as_bytes().filter(|_| request.uri().query() == Some("delete")) {
            question["body"] = String::from_utf8_lossy(body).into();
        }
        let answer = self.client.ask(self.url.clone(), serde_json::to_vec(&question)?.into()).await;
        let signed: Signed =
            parse_reply(&answer.map_err(|error| error.context("The catalog did not sign the request"))?)?;
        let garbled = || ErrorKind::Server.error("The catalog's signature cannot go in a request");
        *request.uri_mut() = signed.uri.parse().map_err(|_| garbled())?;
        for (name, values) in signed.headers {
            let pair = HeaderName::try_from(name)
                .ok()
                .zip(HeaderValue::try_from(values.join(",")).ok())
                .ok_or_else(garbled)?;
            request.headers_mut().insert(pair.0, pair.1);
        }
        Ok(())
    }
}
