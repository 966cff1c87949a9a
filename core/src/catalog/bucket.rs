//! A plain bucket, for browsing: its folders stand as namespaces, and its files as tables.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Catalog, LoadedTable, RestClient, TableId};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::Meter;
use crate::storage::{Storage, StoreSettings, Stores};

#[derive(Debug)]
pub(crate) struct BucketCatalog(pub Arc<RestClient>);

impl BucketCatalog {
    pub async fn storage(&self) -> Result<Storage> {
        Ok(Storage::new(Stores::new(self.store_settings().await?), Arc::default(), None))
    }

    async fn list(&self, folder: &[String]) -> Result<(Vec<String>, Vec<String>)> {
        match self.0.connection.file_url(folder) {
            Some(url) => self.storage().await?.list(&url).await,
            None => Err(ErrorKind::Invalid
                .error("This connection names no bucket to browse")
                .hint("Edit it, and give it one.")),
        }
    }
}

#[async_trait]
impl Catalog for BucketCatalog {
    async fn namespaces(&self, parent: &[String]) -> Result<Vec<String>> {
        Ok(self.list(parent).await?.0)
    }

    async fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        Ok(self.list(namespace).await?.1)
    }

    fn holds_files(&self) -> bool {
        true
    }

    async fn store_settings(&self) -> Result<StoreSettings> {
        self.0.own_store_settings().await
    }

    async fn load_table(&self, _: &TableId, _: &Meter) -> Result<Option<LoadedTable>> {
        Err(self.refusal())
    }

    fn refusal(&self) -> Error {
        let example = self.0.connection.file_url(&["file.csv".into()]).unwrap_or("s3://bucket/file.csv".into());
        ErrorKind::Unsupported
            .error(format!("{} holds plain files, not tables", self.0.connection.name))
            .hint(format!("Read them with FROM '{example}', and write them with COPY."))
    }
}
