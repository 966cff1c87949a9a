//! AWS keys and regions, from a connection or from the standard chain.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use aws_types::os_shim_internal::{Env, Fs};
use aws_types::region::Region;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;

use super::RemoteSigner;
use super::vended::{self, RETRY_AFTER, Vended, renewal_time};
use crate::error::{ErrorKind, Result, root_cause};
use crate::secret::Secret;

pub(crate) const DEFAULT_REGION: &str = "us-east-1";
pub(super) const TOKEN_HEADER: &str = "x-amz-security-token";
/// Keys without an expiry are read again now and then, since the user may rewrite their file.
const REREAD_AFTER: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub(crate) enum AwsKeys {
    Unsigned,
    /// Unsigned, because the keys at hand are not for this server.
    Withheld,
    Fixed {
        id: String,
        secret: Secret,
        token: Option<Secret>,
    },
    Vended(Arc<Vended>),
    Remote(Box<dyn RemoteSigner>),
    /// The standard chain, or one profile of it.
    Chain {
        profile: Option<String>,
        found: Mutex<Option<(Option<Credentials>, SystemTime)>>,
    },
}

impl AwsKeys {
    pub fn chain(profile: &str) -> Self {
        Self::Chain { profile: (!profile.is_empty()).then(|| profile.to_owned()), found: Mutex::default() }
    }

    /// `None` when the chain has no keys to offer, which is enough for a public bucket.
    pub async fn find(&self) -> Result<Option<AwsCredential>> {
        match self {
            Self::Unsigned | Self::Withheld | Self::Remote(_) => Ok(None),
            Self::Vended(vended) => {
                vended::aws_keys(&*vended.current().await?).map(Some).ok_or_else(vended::no_longer_lent)
            }
            Self::Fixed { id, secret, token } => Ok(Some(AwsCredential {
                key_id: id.clone(),
                secret_key: secret.expose().to_owned(),
                token: token.as_ref().map(|token| token.expose().to_owned()),
            })),
            Self::Chain { profile, found } => {
                let mut found = found.lock().await;
                let now = SystemTime::now();
                if found.as_ref().is_none_or(|(_, renew_at)| *renew_at <= now) {
                    let old =
                        found.as_ref().and_then(|(keys, _)| keys.clone()).filter(|keys| keys.expiry() > Some(now));
                    *found = Some(match ask_chain(profile.as_deref()).await {
                        Err(_) if old.is_some() => (old, now + RETRY_AFTER),
                        keys => {
                            let keys = keys?;
                            let expiry = keys.as_ref().and_then(Credentials::expiry);
                            (keys, expiry.map_or(now + REREAD_AFTER, renewal_time))
                        }
                    });
                }
                Ok(found.as_ref().and_then(|(keys, _)| keys.as_ref()).map(|keys| AwsCredential {
                    key_id: keys.access_key_id().to_owned(),
                    secret_key: keys.secret_access_key().to_owned(),
                    token: keys.session_token().map(str::to_owned),
                }))
            }
        }
    }

    /// Called when a request with these headers was refused. Returns whether there are now other keys than it had.
    pub async fn renew_after_refusal(&self, sent: &http::HeaderMap) -> Result<bool> {
        let header = |name| sent.get(name).and_then(|value| value.to_str().ok());
        let were_sent = |id: &str, token: Option<&str>| {
            header("authorization").is_some_and(|text| text.contains(&format!("={id}/")))
                && header(TOKEN_HEADER) == token
        };
        match self {
            Self::Vended(vended) => {
                let is_stale = |held: &_| {
                    vended::aws_keys(held).is_some_and(|keys| were_sent(&keys.key_id, keys.token.as_deref()))
                };
                vended.renewed_if(is_stale).await?;
            }
            Self::Chain { found, .. } => {
                let is_stale = |keys: &Credentials| were_sent(keys.access_key_id(), keys.session_token());
                found.lock().await.take_if(|(keys, _)| keys.as_ref().is_some_and(is_stale));
            }
            _ => return Ok(false),
        }
        Ok(self.find().await?.is_some_and(|keys| !were_sent(&keys.key_id, keys.token.as_deref())))
    }

    pub async fn require(&self) -> Result<AwsCredential> {
        self.find().await?.ok_or_else(|| {
            ErrorKind::Auth
                .error("No AWS credentials were found")
                .hint("Choose a profile, give the connection its own keys, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
        })
    }
}

#[async_trait]
impl CredentialProvider for AwsKeys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        self.require().await.map(Arc::new).map_err(vended::for_store)
    }
}

async fn ask_chain(profile: Option<&str>) -> Result<Option<Credentials>> {
    let region =
        Region::new(configured_region(profile.unwrap_or_default()).await.unwrap_or_else(|| DEFAULT_REGION.into()));
    let http = aws_smithy_http_client::Builder::new().build_with_connector_fn(|settings, components| {
        let mut builder = Connector::builder().proxy_config(ProxyConfig::from_env());
        builder.set_connector_settings(settings.cloned()).set_sleep_impl(components.and_then(|all| all.sleep_impl()));
        builder.tls_provider(Provider::Rustls(CryptoMode::Ring)).build()
    });
    let config = ProviderConfig::without_region().with_region(Some(region.clone())).with_http_client(http);
    let answer = match profile {
        // A chosen profile must win over keys in the environment, which the chain tries first.
        Some(profile) => {
            ProfileFileCredentialsProvider::builder()
                .configure(&config)
                .profile_name(profile)
                .build()
                .provide_credentials()
                .await
        }
        None => {
            match aws_config::environment::EnvironmentVariableCredentialsProvider::new().provide_credentials().await {
                Ok(keys) => Ok(keys),
                Err(_) => {
                    DefaultCredentialsChain::builder()
                        .configure(config)
                        .region(region)
                        .build()
                        .await
                        .provide_credentials()
                        .await
                }
            }
        }
    };
    match answer {
        Ok(keys) => Ok(Some(keys)),
        Err(CredentialsError::CredentialsNotLoaded(_)) if profile.is_none() => Ok(None),
        Err(error) => Err(ErrorKind::Auth
            .error(format!(
                "Cannot get AWS credentials for profile {}: {}",
                profile.unwrap_or("default"),
                root_cause(&error)
            ))
            .hint("Check the profile in ~/.aws. For single sign-on, run `aws sso login`.")),
    }
}

async fn profile_files() -> Option<aws_config::profile::ProfileSet> {
    aws_config::profile::load(&Fs::real(), &Env::real(), &Default::default(), None).await.ok()
}

pub(crate) async fn profiles() -> Vec<String> {
    let mut names: Vec<_> =
        profile_files().await.iter().flat_map(|files| files.profiles()).map(str::to_owned).collect();
    names.sort();
    names
}

/// The region that `profile` or the environment names. The instance metadata address is not asked.
pub(crate) async fn configured_region(profile: &str) -> Option<String> {
    let from_environment = || env_var(&["AWS_REGION", "AWS_DEFAULT_REGION"]);
    let files = profile_files().await;
    if profile.is_empty() {
        from_environment().or_else(|| Some(files?.get("region")?.to_owned()))
    } else {
        files.and_then(|files| Some(files.get_profile(profile)?.get("region")?.to_owned())).or_else(from_environment)
    }
}

/// Other hosts under `amazonaws.com` belong to its customers.
pub(super) fn is_s3_host(host: &str) -> bool {
    host.strip_suffix(".amazonaws.com")
        .is_some_and(|name| name == "s3" || name.starts_with("s3.") && name.matches('.').count() == 1)
}

pub(crate) fn configured_endpoint() -> Option<String> {
    env_var(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"])
}

fn env_var(names: &[&str]) -> Option<String> {
    names.iter().filter_map(|name| std::env::var(name).ok()).find(|value| !value.is_empty())
}
