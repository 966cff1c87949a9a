//! The Iceberg REST protocol, with the few rules in which S3 Tables, Glue and SeaweedFS differ.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ::iceberg::{NamespaceIdent, TableCreation, TableIdent, TableRequirement, TableUpdate};
use async_trait::async_trait;
use bytes::Bytes;
use http::Method;
use iceberg_catalog_rest::{CommitTableRequest, CreateNamespaceRequest, CreateTableRequest};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::client::{RestClient, escape, parse_reply};
use super::table_access::LoadAnswer;
use super::turns::Turns;
use super::unchanged::UnchangedCheck;
use super::{Catalog, LoadedTable, Rules, TableId};
use crate::config::{ConnectionKind, Home};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::Meter;

use crate::storage::{StoreSettings, Stores};

const CREATION_MARK: &str = "lakelens.creation-id";

#[derive(Debug)]
pub(crate) struct RestCatalog {
    client: Arc<RestClient>,
    /// For every kind of connection, since a plain REST one may lead to SeaweedFS too.
    turns: Turns,
    unchanged: UnchangedCheck,
}

/// One page of any listing. Go servers send `null` for an empty list.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Page {
    namespaces: Option<Vec<Vec<String>>>,
    identifiers: Option<Vec<TableIdent>>,
    next_page_token: Option<String>,
}

impl RestCatalog {
    pub fn new(client: Arc<RestClient>, home: &Home) -> Self {
        Self { client, turns: Turns::in_home(home), unchanged: UnchangedCheck::default() }
    }

    fn owns_files(&self) -> bool {
        match self.kind() {
            // S3 Tables drops only with a purge, and SeaweedFS purges whatever it is asked.
            ConnectionKind::S3Tables | ConnectionKind::SeaweedFs => true,
            ConnectionKind::Glue => self.client.connection.warehouse.contains("s3tablescatalog"),
            _ => false,
        }
    }

    fn kind(&self) -> ConnectionKind {
        self.client.connection.kind
    }

    async fn escaped(&self, namespace: &[String]) -> Result<String> {
        let separator = self.client.config().await?.properties.get("namespace-separator").map_or("%1F", String::as_str);
        Ok(namespace.iter().map(|level| path_segment(level)).collect::<Result<Vec<_>>>()?.join(separator))
    }

    async fn namespace_url(&self, namespace: &[String], rest: &str) -> Result<String> {
        Ok(format!("{}/namespaces/{}{rest}", self.client.config().await?.base, self.escaped(namespace).await?))
    }

    async fn table_url(&self, table: &TableId) -> Result<String> {
        self.namespace_url(&table.namespace, &format!("/tables/{}", path_segment(&table.name)?)).await
    }

    /// `url` ends in `?` or `&`.
    async fn pages(&self, url: &str) -> Result<Vec<Page>> {
        let (mut pages, mut seen) = (Vec::new(), HashSet::new());
        // An empty token opts in to paging, but AWS pages anyway and validates the token's length.
        let mut next =
            if self.kind().is_aws() { url.trim_end_matches(['?', '&']).to_owned() } else { format!("{url}pageToken=") };
        loop {
            let page: Page = self.client.get(next).await?;
            let token = page.next_page_token.clone().filter(|token| !token.is_empty());
            pages.push(page);
            match token {
                None => return Ok(pages),
                Some(token) if seen.insert(token.clone()) => next = format!("{url}pageToken={}", escape(&token)),
                Some(_) => return Err(ErrorKind::Server.error("The catalog keeps sending the same page of a listing")),
            }
        }
    }

    async fn names(&self, namespace: &[String], collection: &str) -> Result<Vec<String>> {
        let pages = self.pages(&self.namespace_url(namespace, &format!("/{collection}?")).await?).await?;
        Ok(sorted(pages.into_iter().flat_map(|page| page.identifiers).flatten().map(|table| table.name)))
    }

    async fn post(&self, url: String, body: &impl Serialize) -> Result<Bytes> {
        self.client.send(Method::POST, url, serde_json::to_vec(body)?.into()).await
    }

    async fn loaded(&self, table: &TableId, body: &Bytes) -> Result<LoadedTable> {
        let answer: LoadAnswer = parse_reply(body)?;
        Ok(LoadedTable {
            stores: Stores::new(answer.store_settings(&self.client, self.table_url(table).await?).await?),
            metadata: body.slice_ref(answer.metadata.get().as_bytes()),
            metadata_location: answer.metadata_location.unwrap_or_default(),
        })
    }

    /// After a request without a clear answer, only a look at the catalog tells what it did.
    async fn settle(
        &self,
        answer: Result<Bytes>,
        what: String,
        is_done: impl Future<Output = Result<bool>>,
    ) -> Result<()> {
        let error = match answer {
            Err(error) if error.may_have_taken_effect() => error,
            clear => return clear.map(drop),
        };
        match is_done.await {
            Ok(true) => Ok(()),
            Ok(false) => Err(error),
            Err(_) => Err(ErrorKind::CommitUnknown
                .error(format!("{what}: {}", error.message))
                .hint("Look before running this again.")),
        }
    }

    async fn has_namespace(&self, namespace: &[String]) -> Result<bool> {
        let Some((last, parent)) = namespace.split_last() else { return Ok(true) };
        Ok(self.namespaces(parent).await?.contains(last))
    }

    fn explain_create(&self, name: &str, error: Error) -> Error {
        match error.kind {
            ErrorKind::Conflict => ErrorKind::AlreadyExists.error(format!("{name} already exists")),
            ErrorKind::Server if self.kind() == ConnectionKind::SeaweedFs => {
                error.hint("SeaweedFS accepts names made of a-z, 0-9 and _.")
            }
            _ => error,
        }
    }

    /// Glue does not choose a place for a table on plain S3.
    async fn glue_location(&self, table: &TableId) -> Result<Option<String>> {
        if self.kind() != ConnectionKind::Glue || self.owns_files() {
            return Ok(None);
        }
        let namespace: Value = self.client.get(self.namespace_url(&table.namespace, "").await?).await?;
        let folder = ["location", "locationUri"]
            .iter()
            .find_map(|key| namespace["properties"][key].as_str())
            .ok_or_else(|| {
                ErrorKind::Invalid
                    .error("Glue needs a location for a new table")
                    .hint("Give the database a location, or add LOCATION 's3://…' to the statement.")
            })?;
        Ok(Some(format!("{}/{}", folder.trim_end_matches('/'), table.name)))
    }
}

#[async_trait]
impl Catalog for RestCatalog {
    async fn namespaces(&self, parent: &[String]) -> Result<Vec<String>> {
        let mut url = format!("{}/namespaces?", self.client.config().await?.base);
        if !parent.is_empty() {
            if self.kind().is_aws() {
                return Ok(Vec::new());
            }
            url += &format!("parent={}&", self.escaped(parent).await?);
        }
        let pages = self.pages(&url).await.map_err(|error| match error.kind {
            ErrorKind::Server | ErrorKind::NotFound if parent.is_empty() => {
                error.hint("Check that the warehouse or table bucket exists.")
            }
            _ => error,
        })?;
        // SeaweedFS 4.18 ignores the parent, and lists every namespace of every level.
        let all = pages.into_iter().flat_map(|page| page.namespaces).flatten();
        Ok(sorted(all.filter_map(|levels| levels.strip_prefix(parent)?.first().cloned())))
    }

    async fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        self.names(namespace, "tables").await
    }

    async fn views(&self, namespace: &[String]) -> Result<Vec<String>> {
        if !self.client.config().await?.has_views {
            return Ok(Vec::new());
        }
        Ok(if_found(self.names(namespace, "views").await)?.unwrap_or_default())
    }

    async fn store_settings(&self) -> Result<StoreSettings> {
        self.client.own_store_settings().await
    }

    async fn load_table(&self, table: &TableId, meter: &Meter) -> Result<Option<LoadedTable>> {
        meter.requests.add(1);
        let Some(body) = if_found(self.client.send(Method::GET, self.table_url(table).await?, Bytes::new()).await)?
        else {
            return Ok(None);
        };
        meter.bytes_fetched.add(body.len() as u64);
        self.loaded(table, &body).await.map(Some)
    }

    async fn reload_table(&self, table: &TableId, last: &LoadedTable, meter: &Meter) -> Result<Option<LoadedTable>> {
        if self.unchanged.passes(&self.client, table, last, meter).await {
            return Ok(Some(last.clone()));
        }
        self.load_table(table, meter).await
    }

    async fn load_view(&self, view: &TableId) -> Result<Option<Value>> {
        if !self.client.config().await?.has_views {
            return Ok(None);
        }
        let url = self.namespace_url(&view.namespace, &format!("/views/{}", path_segment(&view.name)?)).await?;
        Ok(if_found(self.client.get::<Value>(url).await)?.map(|mut answer| answer["metadata"].take()))
    }

    fn rules(&self) -> Rules {
        Rules(Some(self.kind()))
    }

    async fn create_namespace(&self, namespace: &[String]) -> Result<()> {
        let request =
            CreateNamespaceRequest { namespace: NamespaceIdent::from_strs(namespace)?, properties: HashMap::new() };
        let url = format!("{}/namespaces", self.client.config().await?.base);
        let (answer, name) = (self.post(url, &request).await, namespace.join("."));
        let doubt = format!("Namespace {name} may or may not have been created");
        self.settle(answer, doubt, self.has_namespace(namespace))
            .await
            .map_err(|error| self.explain_create(&name, error))
    }

    async fn drop_namespace(&self, namespace: &[String]) -> Result<()> {
        let answer = self.client.send(Method::DELETE, self.namespace_url(namespace, "").await?, Bytes::new()).await;
        let doubt = format!("Namespace {} may or may not have been dropped", namespace.join("."));
        self.settle(answer, doubt, async { Ok(!self.has_namespace(namespace).await?) }).await
    }

    async fn create_table(&self, table: &TableId, mut creation: TableCreation) -> Result<LoadedTable> {
        // The mark tells our table from one that someone else made at the same moment, or while our answer was lost.
        let mark = uuid::Uuid::new_v4().to_string();
        creation.properties.insert(CREATION_MARK.into(), mark.clone());
        let request = CreateTableRequest {
            name: table.name.clone(),
            location: match creation.location {
                Some(location) => Some(location),
                None => self.glue_location(table).await?,
            },
            schema: creation.schema,
            partition_spec: creation.partition_spec,
            write_order: creation.sort_order,
            // AWS refuses both `true` and no value.
            stage_create: Some(false),
            properties: creation.properties,
        };
        let turn = self.turns.take(table).await?;
        let answer = self.post(self.namespace_url(&table.namespace, "/tables").await?, &request).await;
        drop(turn);
        let failure = match answer {
            // SeaweedFS also answers 200 for a table that is there already.
            Ok(body)
                if self.kind() != ConnectionKind::SeaweedFs
                    && parse_reply::<LoadAnswer>(&body).is_ok_and(|answer| answer.metadata.get().contains(&mark)) =>
            {
                return self.loaded(table, &body).await;
            }
            Ok(_) => ErrorKind::Server.error(format!("The catalog accepted {table} and then lost it")),
            Err(error) if error.may_have_taken_effect() => error,
            Err(refusal) => return Err(self.explain_create(&format!("Table {table}"), refusal)),
        };
        match self.load_table(table, &Meter::default()).await {
            Ok(Some(stored)) if memchr::memmem::find(&stored.metadata, mark.as_bytes()).is_some() => Ok(stored),
            Ok(Some(_)) => Err(ErrorKind::AlreadyExists.error(format!("Table {table} already exists"))),
            Ok(None) => Err(self.explain_create(&format!("Table {table}"), failure)),
            Err(error) => Err(ErrorKind::CommitUnknown
                .error(format!("An empty table {table} may or may not have been created: {}", error.message))
                .hint("Look before running this again.")),
        }
    }

    async fn commit(
        &self,
        table: &TableId,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<()> {
        let identifier = Some(TableIdent::new(NamespaceIdent::from_strs(&table.namespace)?, table.name.clone()));
        let _turn = self.turns.take(table).await?;
        self.post(self.table_url(table).await?, &CommitTableRequest { identifier, requirements, updates })
            .await
            .map(drop)
    }

    async fn drop_table(&self, table: &TableId) -> Result<()> {
        let url = format!("{}?purgeRequested={}", self.table_url(table).await?, self.owns_files());
        let answer = self.client.send(Method::DELETE, url, Bytes::new()).await;
        let is_gone = async { Ok(self.load_table(table, &Meter::default()).await?.is_none()) };
        self.settle(answer, format!("{table} may or may not have been dropped"), is_gone).await
    }

    async fn drop_deletes_files(&self, _: &TableId) -> Result<bool> {
        Ok(self.owns_files())
    }
}

/// URL parsing would resolve these names away, and the request would reach something else.
fn path_segment(name: &str) -> Result<String> {
    match name {
        "" | "." | ".." => Err(ErrorKind::Invalid.error(format!("\"{name}\" is not a name that a catalog can hold"))),
        _ => Ok(escape(name)),
    }
}

fn if_found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn sorted(names: impl Iterator<Item = String>) -> Vec<String> {
    names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
