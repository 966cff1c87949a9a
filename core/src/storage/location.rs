//! Splits the locations that Iceberg records. They are not URLs: `%20` in one is three characters.

use std::path::PathBuf;

use crate::error::{Error, ErrorKind, Result};

pub(crate) enum Location<'a> {
    Disk(PathBuf),
    /// `bucket` starts with its scheme.
    Object {
        bucket: &'a str,
        key: &'a str,
    },
    Web(&'a str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cloud {
    S3,
    Gcs,
    Azure,
}

impl Cloud {
    pub fn of(url: &str) -> Option<Self> {
        match url.split_once("://")?.0.to_lowercase().as_str() {
            "s3" | "s3a" | "s3n" => Some(Self::S3),
            "gs" | "gcs" => Some(Self::Gcs),
            "abfs" | "abfss" | "wasb" | "wasbs" => Some(Self::Azure),
            _ => None,
        }
    }
}

impl<'a> Location<'a> {
    /// A URL without its password and its query, which may hold keys.
    pub fn shown(location: &str) -> String {
        match url::Url::parse(location) {
            Ok(url) if url.scheme().starts_with("http") => {
                format!("{}{}", url.origin().ascii_serialization(), url.path())
            }
            _ => location.into(),
        }
    }

    pub fn web_refusal() -> Error {
        ErrorKind::Unsupported
            .error("A plain URL can only be read, from start to end")
            .hint("For S3, write s3://bucket/key or s3(url).")
    }

    pub fn parse(location: &'a str) -> Result<Self> {
        match location.split_once("://") {
            Some((scheme, rest)) if Cloud::of(location).is_some() => {
                let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
                if name.contains(':') {
                    return Err(ErrorKind::Invalid
                        .error("A bucket's URL cannot hold keys or a port")
                        .hint("Save them in a connection of the s3 kind."));
                }
                Ok(Self::Object { bucket: &location[..scheme.len() + 3 + name.len()], key })
            }
            Some(("http" | "https", _)) => Ok(Self::Web(location)),
            Some(("file", path)) => Ok(Self::Disk(path.into())),
            Some((scheme, _)) => Err(ErrorKind::Unsupported.error(format!(
                "Files on {scheme}:// storage cannot be read, only those on disk, S3, GCS and Azure: {location}"
            ))),
            None => Ok(Self::Disk(location.strip_prefix("file:").unwrap_or(location).into())),
        }
    }
}
