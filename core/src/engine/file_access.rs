//! Where a path or URL in SQL leads, and with whose keys.

use std::path::Path;
use std::sync::Arc;

use super::Planner;
use super::file_call::FileCall;
use crate::config::{Connection, ConnectionKind, Connections, Stored, expand_home};
use crate::error::{ErrorKind, Result};
use crate::storage::aws::{self, AwsKeys};
use crate::storage::{Location, Storage, StoreSettings, Stores};

/// An object as a URL names it.
#[derive(Debug, Default, PartialEq, Eq)]
struct Address {
    /// `None` for `s3://`, and for AWS itself.
    endpoint: Option<String>,
    is_on_aws: bool,
    region: Option<String>,
    /// As `s3://bucket/key`.
    location: String,
}

impl Address {
    fn of(url: &str, is_s3: bool) -> Option<Self> {
        let (scheme, rest) = url.split_once("://")?;
        if ["s3", "s3a", "s3n"].contains(&scheme.to_lowercase().as_str()) {
            return Some(Self { location: format!("s3://{rest}"), ..Self::default() });
        }
        // A presigned URL carries its own permission.
        let (host, path) = rest.split_once('/').filter(|_| {
            scheme.starts_with("http")
                && !rest.contains("Signature=")
                && !rest.split('/').next().unwrap_or_default().contains('@')
        })?;
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        let Some(labels) = host.strip_suffix(".amazonaws.com").map(|name| name.split('.').collect::<Vec<_>>()) else {
            return is_s3.then(|| Self {
                endpoint: Some(format!("{scheme}://{host}")),
                location: format!("s3://{path}"),
                ..Self::default()
            });
        };
        let service = labels.iter().rposition(|label| *label == "s3" || label.starts_with("s3-"))?;
        let region = labels[service + 1..].last().copied().or(labels[service].strip_prefix("s3-")).map(str::to_owned);
        let location =
            if service == 0 { format!("s3://{path}") } else { format!("s3://{}/{path}", labels[..service].join(".")) };
        Some(Self { endpoint: None, is_on_aws: true, region, location })
    }

    /// How well a saved connection fits; lower is better.
    fn fit(&self, connection: &Connection) -> Option<u8> {
        let (own, is_plain) = (connection.s3_endpoint.trim_end_matches('/'), connection.kind == ConnectionKind::S3);
        let is_same_host =
            self.endpoint.as_deref().map_or(!self.is_on_aws || own.is_empty(), |endpoint| endpoint == own);
        let is_inside = connection
            .file_url(&[])
            .is_some_and(|root| format!("{}/", self.location).starts_with(&format!("{}/", root.trim_end_matches('/'))));
        match (is_plain, is_inside) {
            _ if !is_same_host => None,
            (true, true) => Some(0),
            (false, true) => Some(1),
            (true, false) if connection.warehouse.is_empty() => Some(2),
            _ => self.endpoint.is_some().then_some(3),
        }
    }
}

impl Planner {
    /// The storage for one of a call's paths, and its location there. A relative path starts at `folder`.
    pub async fn file_storage(
        &self,
        call: &FileCall,
        path: &str,
        folder: Option<&Path>,
        is_writing: bool,
    ) -> Result<(Storage, String)> {
        let access = &call.access;
        if self.session.sandbox.is_some() {
            // Some servers take a backslash for a slash, and follow `..` out of a folder.
            let is_direct = !path.contains(['{', '}', '\\']) && !path.split('/').any(|part| part == "..");
            let address = Address::of(path, access.is_s3)
                .filter(|address| address.endpoint.is_none() && !address.is_on_aws && is_direct);
            let saved = Connections::load(&self.engine.home)?;
            let is_saved = address.is_some_and(|address| {
                saved.iter().any(|connection| address.fit(connection).is_some_and(|fit| fit <= 1))
            });
            if !is_saved || access.connection.is_some() || access.region.is_some() || access.keys[0].is_some() {
                self.session.refuse_in_sandbox(
                    "read local files or URLs, but only s3:// files in the bucket of a saved connection",
                )?;
            }
        }
        let Some(address) = Address::of(path, access.is_s3) else {
            let location = match Location::parse(path)? {
                Location::Disk(_) if access.is_s3 => {
                    return Err(ErrorKind::Invalid.error(format!("s3 takes a URL such as s3://bucket/key, not {path}")));
                }
                Location::Disk(typed) => {
                    let typed = expand_home(&typed.to_string_lossy());
                    std::path::absolute(folder.map_or(typed.clone(), |folder| folder.join(typed)))?
                        .to_string_lossy()
                        .replace(std::path::MAIN_SEPARATOR, "/")
                }
                _ => path.to_owned(),
            };
            return Ok((self.storage(Stores::new(StoreSettings::from_environment())), location));
        };
        let saved = match &access.connection {
            Some(name) => {
                let named = self.engine.catalogs.saved(name)?;
                if address
                    .endpoint
                    .as_deref()
                    .is_some_and(|endpoint| endpoint != named.s3_endpoint.trim_end_matches('/'))
                {
                    return Err(ErrorKind::Invalid
                        .error(format!("The keys of {name} belong to another server"))
                        .hint("Write the URL as s3://bucket/key."));
                }
                Some(named)
            }
            None => {
                let fitting = Connections::load(&self.engine.home)?
                    .into_iter()
                    .filter(|connection| !connection.kind.is_database())
                    .filter_map(|connection| Some((address.fit(&connection)?, connection)));
                fitting
                    .min_by_key(|(fit, connection)| {
                        (
                            *fit,
                            std::cmp::Reverse(connection.file_url(&[]).map(|root| root.len())),
                            is_writing && !connection.writable,
                        )
                    })
                    .map(|(_, connection)| connection)
            }
        };
        let typed_keys = match &access.keys {
            [Some(id), Some(secret), token] => {
                Some(AwsKeys::Fixed { id: id.expose().into(), secret: secret.clone(), token: token.clone() })
            }
            [None, None, None] => access.is_unsigned.then_some(AwsKeys::Unsigned),
            _ => return Err(ErrorKind::Invalid.error("access_key_id and secret_access_key go together")),
        };
        let mut settings = match (&saved, typed_keys) {
            (_, Some(keys)) => {
                let endpoint = saved.map(|saved| saved.s3_endpoint).filter(|endpoint| !endpoint.is_empty());
                StoreSettings::new(endpoint.or_else(aws::configured_endpoint), Arc::new(keys))
            }
            (Some(saved), None) => {
                let attached = self.engine.catalogs.get(&saved.name)?;
                if is_writing { attached.for_writing()? } else { &attached.catalog }.store_settings().await?
            }
            (None, None) => {
                let mut settings = StoreSettings::from_environment();
                if let Some(endpoint) = address.endpoint.clone() {
                    settings.redirect(endpoint).await?;
                }
                settings
            }
        };
        settings.endpoint = address.endpoint.or(settings.endpoint).or_else(aws::configured_endpoint);
        settings.region = access.region.clone().or(address.region).or(settings.region);
        Ok((self.storage(Stores::new(settings)), address.location))
    }
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn each_spelling_of_an_aws_url_names_the_same_object() {
        for url in [
            "https://my.data.s3.eu-west-1.amazonaws.com/a%20b/*.csv",
            "https://my.data.s3-eu-west-1.amazonaws.com/a%20b/*.csv",
            "https://my.data.s3.dualstack.eu-west-1.amazonaws.com/a b/*.csv",
            "https://s3.eu-west-1.amazonaws.com/my.data/a%20b/*.csv",
        ] {
            let expected = Address {
                endpoint: None,
                is_on_aws: true,
                region: Some("eu-west-1".into()),
                location: "s3://my.data/a b/*.csv".into(),
            };
            assert_eq!(Address::of(url, false), Some(expected), "{url}");
        }
        assert_eq!(Address::of("https://example.com/a.csv", false), None);
        assert_eq!(Address::of("https://b.s3.amazonaws.com/a.csv?X-Amz-Signature=1", true), None);
    }
}
