//! Keys with control characters, which `object_store` refuses. SeaweedFS 4.18 puts one between the
//! levels of a nested namespace. They pass through as Unicode noncharacters, put back on the wire.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::aws::AwsAuthorizer;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::aws::AwsKeys;

const FIRST_STAND_IN: u32 = 0xFDD0;
/// How each of the 32 stand-ins starts, in a URL.
const ENCODED_START: &str = "%EF%B7%";

pub(super) fn disguise(key: &str) -> String {
    key.chars().map(|c| char::from_u32(FIRST_STAND_IN + c as u32).filter(|_| c < ' ').unwrap_or(c)).collect()
}

/// Hands `object_store` a shared client, so that connections outlive each store.
#[derive(Clone, Debug)]
pub(super) struct Transport {
    pub client: reqwest::Client,
    pub keys: Arc<AwsKeys>,
    pub region: String,
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if request.uri().path().contains(ENCODED_START) {
            let restored = (0..b' ').fold(request.uri().to_string(), |uri, control| {
                let stand_in = disguise(&char::from(control).to_string());
                uri.replace(&utf8_percent_encode(&stand_in, NON_ALPHANUMERIC).to_string(), &format!("%{control:02X}"))
            });
            *request.uri_mut() = restored.parse().map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
            if let Some(keys) = self.keys.find().await.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))? {
                request.headers_mut().remove(http::header::AUTHORIZATION);
                AwsAuthorizer::new(&keys, "s3", &self.region).with_sign_payload(false).authorize(&mut request, None);
            }
        }
        self.client.call(request).await
    }
}
