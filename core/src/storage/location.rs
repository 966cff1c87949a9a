//! Splits the locations that Iceberg records. They are not URLs: `%20` in one is three characters.

use std::path::PathBuf;

use crate::error::{Error, ErrorKind, Result};

pub(crate) enum Location<'a> {
    Disk(PathBuf),
    S3 { bucket: &'a str, key: &'a str },
    Web(&'a str),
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
            Some(("s3" | "s3a" | "s3n", rest)) => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                Ok(Self::S3 { bucket, key })
            }
            Some(("http" | "https", _)) => Ok(Self::Web(location)),
            Some(("file", path)) => Ok(Self::Disk(path.into())),
            Some((scheme, _)) => Err(ErrorKind::Unsupported
                .error(format!("Files on {scheme}:// storage cannot be read, only local and S3 files: {location}"))),
            None => Ok(Self::Disk(location.strip_prefix("file:").unwrap_or(location).into())),
        }
    }
}
