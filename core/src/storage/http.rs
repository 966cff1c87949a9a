//! The HTTP clients that catalogs and object stores share.

use std::sync::OnceLock;
use std::time::Duration;

use crate::error::{ErrorKind, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Limits silence, not the whole request, so that a slow link can still fetch a large range.
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// What to do about a request that got no answer for this `cause`.
pub(crate) fn advice(cause: &str, usual: &str) -> String {
    let has_proxy = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"]
        .iter()
        .flat_map(|name| [(*name).into(), name.to_lowercase()])
        .any(|name: String| std::env::var_os(name).is_some_and(|value| !value.is_empty()));
    match cause.contains("certificate") {
        true => "If you trust the authority that signed the server's certificate, add it to the system's, or name its file in SSL_CERT_FILE.".into(),
        false if has_proxy => format!("{usual} A proxy is set in the environment: check that too."),
        false => usual.into(),
    }
}

pub(crate) fn builder() -> reqwest::ClientBuilder {
    // A redirect could carry credentials to another host.
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    builder.user_agent(concat!("lakelens/", env!("CARGO_PKG_VERSION"))).http1_only()
}

pub(crate) fn client_for(url: &str) -> Result<reqwest::Client> {
    // Loading the system's certificates takes tens of milliseconds, which plain HTTP can skip.
    static CLIENTS: [OnceLock<Result<reqwest::Client>>; 2] = [OnceLock::new(), OnceLock::new()];
    let secure = !url.starts_with("http://");
    let build = || {
        builder()
            .tls_built_in_root_certs(secure)
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .build()
            .map_err(|error| ErrorKind::Io.error(format!("Cannot set up HTTP: {error}")))
    };
    CLIENTS[usize::from(secure)].get_or_init(build).clone()
}
