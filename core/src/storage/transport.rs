//! Carries `object_store`'s requests over our shared HTTP client, and gives them other keys where it cannot.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use http::StatusCode;
use http::header::AUTHORIZATION;
use object_store::ClientOptions;
use object_store::aws::AwsAuthorizer;
use object_store::azure::AzureCredential;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::aws::AwsKeys;
use super::http::client_for;
use super::vended::{self, Properties, Vended};
use crate::error::{ErrorKind, Result};
use crate::secret::Secret;

const FIRST_STAND_IN: u32 = 0xFDD0;
/// How each of the 32 stand-ins starts, in a URL.
const ENCODED_START: &str = "%EF%B7%";

/// `object_store` refuses a key with a control character, and SeaweedFS 4.18 puts one between the levels of a nested
/// namespace. They pass through as Unicode noncharacters, and are put back on the wire.
pub(super) fn disguise(key: &str) -> String {
    key.chars().map(|c| char::from_u32(FIRST_STAND_IN + c as u32).filter(|_| c < ' ').unwrap_or(c)).collect()
}

/// A catalog that signs each request for a table's files, and gives out no keys.
#[async_trait]
pub(crate) trait RemoteSigner: Debug + Send + Sync {
    async fn sign(&self, request: &mut HttpRequest, region: &str) -> Result<()>;
}

/// Connections outlive each store, since the client is shared.
#[derive(Clone, Debug)]
pub(super) enum Transport {
    S3 {
        keys: Arc<AwsKeys>,
        region: String,
    },
    /// GCS or Azure, with a way to renew a lent token.
    Token {
        vended: Option<Arc<Vended>>,
        azure_host: Option<String>,
    },
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let failed = |error| HttpError::new(HttpErrorKind::Unknown, error);
        let client = client_for(&request.uri().to_string()).map_err(failed)?;
        if let Self::S3 { keys, region } = self
            && (restore_controls(&mut request).map_err(failed)? || matches!(**keys, AwsKeys::Remote(_)))
        {
            sign(&mut request, keys, region).await.map_err(failed)?;
        }
        let mut answer = client.call(request.clone()).await?;
        // Keys can run out sooner than they said, or without having said when.
        let is_refused =
            matches!(answer.status(), StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        if is_refused && self.renew(&mut request).await.map_err(failed)? {
            answer = client.call(request.clone()).await?;
        }
        if answer.status().is_success() {
            return Ok(answer);
        }
        // Some servers repeat the request in their error.
        let (head, body) = answer.into_parts();
        let text = String::from_utf8_lossy(&body.bytes().await?).into_owned();
        Ok(HttpResponse::from_parts(
            head,
            secrets_in(&request).iter().fold(text, |text, secret| secret.redact(&text)).into(),
        ))
    }
}

impl Transport {
    /// Gives a refused request newer keys. Returns whether there were any.
    async fn renew(&self, request: &mut HttpRequest) -> Result<bool> {
        match self {
            Self::S3 { keys, region } if keys.renew_after_refusal(request.headers()).await? => {
                sign(request, keys, region).await.map(|()| true)
            }
            Self::Token { vended: Some(vended), azure_host } => {
                let with = |properties: &Properties| with_token(request.clone(), properties, azure_host.as_deref());
                let differs = |other: &HttpRequest| {
                    !secrets_in(other).iter().map(Secret::expose).eq(secrets_in(request).iter().map(Secret::expose))
                };
                let current = vended.renewed_if(|held| with(held).is_some_and(|same| !differs(&same))).await?;
                Ok(with(&current).filter(differs).map(|renewed| *request = renewed).is_some())
            }
            _ => Ok(false),
        }
    }
}

fn with_token(mut request: HttpRequest, properties: &Properties, azure_host: Option<&str>) -> Option<HttpRequest> {
    let bearer = match azure_host.map(|host| vended::azure_keys(properties, host)) {
        None => vended::gcs_token(properties)?.bearer,
        Some(Some(AzureCredential::BearerToken(token))) => token,
        Some(Some(AzureCredential::SASToken(pairs))) => {
            let mut url = url::Url::parse(&request.uri().to_string()).ok()?;
            let others: Vec<_> =
                url.query_pairs().into_owned().filter(|(key, _)| !pairs.iter().any(|(own, _)| own == key)).collect();
            url.query_pairs_mut().clear().extend_pairs(others).extend_pairs(pairs);
            *request.uri_mut() = url.as_str().parse().ok()?;
            return Some(request);
        }
        Some(_) => return None,
    };
    request.headers_mut().insert(AUTHORIZATION, format!("Bearer {bearer}").parse().ok()?);
    Some(request)
}

fn secrets_in(request: &HttpRequest) -> Vec<Secret> {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    let tokens =
        [header(super::aws::TOKEN_HEADER), header("authorization").and_then(|text| text.strip_prefix("Bearer "))];
    let query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let signatures = query.filter(|(key, _)| key == "sig").map(|(_, value)| Secret::new(value));
    tokens.into_iter().flatten().map(Secret::new).chain(signatures).collect()
}

/// Returns whether there were any.
fn restore_controls(request: &mut HttpRequest) -> Result<bool> {
    if !request.uri().path().contains(ENCODED_START) {
        return Ok(false);
    }
    let restored = (0..b' ').fold(request.uri().to_string(), |uri, control| {
        let stand_in = disguise(&char::from(control).to_string());
        uri.replace(&utf8_percent_encode(&stand_in, NON_ALPHANUMERIC).to_string(), &format!("%{control:02X}"))
    });
    *request.uri_mut() = restored.parse().map_err(|_| ErrorKind::Invalid.error("The key cannot go in a URL"))?;
    Ok(true)
}

async fn sign(request: &mut HttpRequest, keys: &AwsKeys, region: &str) -> Result<()> {
    request.headers_mut().remove(AUTHORIZATION);
    request.headers_mut().remove(super::aws::TOKEN_HEADER);
    if let AwsKeys::Remote(signer) = keys {
        return signer.sign(request, region).await;
    }
    if let Some(keys) = keys.find().await? {
        AwsAuthorizer::new(&keys, "s3", region).with_sign_payload(false).authorize(request, None);
    }
    Ok(())
}
