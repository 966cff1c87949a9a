//! Splits the locations that Iceberg records. They are not URLs: `%20` in one is three characters.

use std::path::PathBuf;

use crate::error::{ErrorKind, Result};

pub(crate) enum Location<'a> {
    Disk(PathBuf),
    S3 { bucket: &'a str, key: &'a str },
}

impl<'a> Location<'a> {
    pub fn parse(location: &'a str) -> Result<Self> {
        match location.split_once("://") {
            Some(("s3" | "s3a" | "s3n", rest)) => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                Ok(Self::S3 { bucket, key })
            }
            Some(("file", path)) => Ok(Self::Disk(path.into())),
            Some((scheme, _)) => Err(ErrorKind::Unsupported
                .error(format!("Files on {scheme}:// storage cannot be read, only local and S3 files: {location}"))),
            None => Ok(Self::Disk(location.strip_prefix("file:").unwrap_or(location).into())),
        }
    }
}
