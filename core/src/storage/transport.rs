//! Carries `object_store`'s requests over our shared HTTP client, and signs those for S3 again where it cannot.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use http::StatusCode;
use http::header::AUTHORIZATION;
use object_store::ClientOptions;
use object_store::aws::AwsAuthorizer;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::aws::AwsKeys;
use super::http::client_for;
use crate::error::{ErrorKind, Result};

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
pub(super) struct Transport {
    /// The keys and the region, for S3.
    pub s3: Option<(Arc<AwsKeys>, String)>,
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
        let Some((keys, region)) = &self.s3 else { return client.call(request).await };
        if restore_controls(&mut request).map_err(failed)? || matches!(**keys, AwsKeys::Remote(_)) {
            sign(&mut request, keys, region).await.map_err(failed)?;
        }
        let answer = client.call(request.clone()).await?;
        // Keys can run out sooner than they said, or without having said when.
        let is_refused =
            matches!(answer.status(), StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        if is_refused && keys.renew_after_refusal(request.headers()).await.map_err(failed)? {
            sign(&mut request, keys, region).await.map_err(failed)?;
            return client.call(request).await;
        }
        Ok(answer)
    }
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
