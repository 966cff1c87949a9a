//! ClickHouse over HTTP, with rows in Arrow's stream format.

mod types;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ipc::reader::StreamDecoder;
use async_trait::async_trait;
use futures::TryStreamExt;
use http::HeaderValue;
use tokio::sync::OnceCell;

use super::cells::conformed;
use super::server::{CONNECT_TIMEOUT, Outlet, Server, streamed};
use super::{Batches, Column, Database, Dialect};
use crate::error::{Error, ErrorKind, Result, root_cause};
use crate::runtime::{self, Meter, Stopper};

/// A service in the cloud may take this long to wake.
const WAKING: Duration = Duration::from_secs(60);
/// A port that refuses connections is more likely wrong than asleep.
const STARTING: Duration = Duration::from_secs(4);
const END_MARKER: [u8; 8] = [255, 255, 255, 255, 0, 0, 0, 0];
/// An error that comes after a 200 is at most half of this.
const TAIL_BYTES: usize = 32 << 10;
const SETTINGS: [(&str, &str); 3] = [
    ("readonly", "2"),
    ("cancel_http_readonly_queries_on_client_close", "1"),
    ("output_format_arrow_string_as_string", "0"),
];

#[derive(Clone, Debug)]
pub(super) struct ClickHouse(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    server: Server,
    client: OnceCell<reqwest::Client>,
    /// Set once the server has said that this user may change no setting. Such a user is read-only already.
    is_restricted: AtomicBool,
}

impl ClickHouse {
    pub fn new(server: Server) -> Self {
        Self(Arc::new(Shared { server, client: OnceCell::new(), is_restricted: false.into() }))
    }
}

impl Shared {
    /// It has no limit on silence, since a query may think for long before its first row.
    async fn client(&self) -> Result<reqwest::Client> {
        let mut builder = crate::storage::http::builder()
            .tls_built_in_root_certs(false)
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(Duration::from_secs(30));
        if self.server.connection.uses_tls {
            let authorities = self.server.authorities().await?;
            builder = authorities
                .iter()
                .filter_map(|der| reqwest::Certificate::from_der(der).ok())
                .fold(builder, reqwest::ClientBuilder::add_root_certificate);
        }
        builder.build().map_err(|error| ErrorKind::Io.error(format!("Cannot set up HTTP: {error}")))
    }

    /// The server enforces read-only: by the setting, or for a restricted user by the method.
    async fn request(&self, sql: &str, id: &str) -> Result<reqwest::RequestBuilder> {
        let (client, connection) = (self.client.get_or_try_init(|| self.client()).await?, &self.server.connection);
        let url = format!("http{}://{}/", if connection.uses_tls { "s" } else { "" }, connection.address());
        let mut request = match self.is_restricted.load(Relaxed) {
            true => client.get(url).query(&[("query", sql)]),
            false => client.post(url).query(&SETTINGS).body(sql.to_owned()),
        };
        let password = self.server.password().await?.expose();
        for (name, text) in [("User", connection.user.as_str()), ("Key", password), ("Database", &connection.database)]
        {
            let mut value = HeaderValue::from_bytes(text.as_bytes())
                .map_err(|_| ErrorKind::Invalid.error("The user, password or database cannot go in a header"))?;
            value.set_sensitive(true);
            request = if text.is_empty() { request } else { request.header(format!("X-ClickHouse-{name}"), value) };
        }
        Ok(request.query(&[("default_format", "ArrowStream"), ("query_id", id)]))
    }

    /// Sends it again only where it surely has not run, or where running it twice does no harm.
    async fn start(&self, sql: &str, id: &str, can_repeat: bool) -> Result<reqwest::Response> {
        let (started, mut pause) = (Instant::now(), Duration::from_millis(200));
        loop {
            let (was_restricted, request) = (self.is_restricted.load(Relaxed), self.request(sql, id).await?);
            let (failure, patience) = match runtime::spawn(runtime::io(), async move { Ok(request.send().await) })
                .await?
            {
                Err(error) => {
                    let (is_connect, cause) = (error.is_connect(), root_cause(&error.without_url()));
                    let patience = match cause.as_str() {
                        _ if cause.contains("refused") => STARTING,
                        _ if cause.contains("timed out")
                            || cause.contains("elapsed")
                            || cause.contains("reset")
                            || !is_connect =>
                        {
                            WAKING
                        }
                        _ => Duration::ZERO,
                    };
                    (self.server.unreachable(&cause), if is_connect || can_repeat { patience } else { Duration::ZERO })
                }
                Ok(answer)
                    if answer.status().is_success()
                        && !answer.headers().contains_key("x-clickhouse-exception-code") =>
                {
                    return Ok(answer);
                }
                Ok(answer) => {
                    let (status, body) = (answer.status(), answer.bytes().await.unwrap_or_default());
                    match exception(&body) {
                        Some(words)
                            if words.contains("Cannot modify") && words.contains("readonly") && !was_restricted =>
                        {
                            self.is_restricted.store(true, Relaxed);
                            continue;
                        }
                        Some(words) => return Err(self.refusal(&words)),
                        None => {
                            let is_waking =
                                status.as_u16() == 503 || (can_repeat && matches!(status.as_u16(), 502 | 504));
                            let words = format!("{status} {}", String::from_utf8_lossy(&body[..body.len().min(300)]));
                            (
                                self.server.refusal(matches!(status.as_u16(), 401 | 403), &words),
                                if is_waking { WAKING } else { Duration::ZERO },
                            )
                        }
                    }
                }
            };
            if started.elapsed() + pause > patience {
                return Err(failure);
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(3));
        }
    }

    fn refusal(&self, words: &str) -> Error {
        let is_sign_in = ["AUTHENTICATION_FAILED", "REQUIRED_PASSWORD", "UNKNOWN_USER", "WRONG_PASSWORD"]
            .iter()
            .any(|code| words.contains(code));
        self.server.refusal(is_sign_in, words)
    }

    async fn read(
        self: Arc<Self>,
        sql: String,
        schema: Option<SchemaRef>,
        can_repeat: bool,
        meter: Arc<Meter>,
        outlet: Outlet,
    ) -> Result<()> {
        let (id, killer) = (uuid::Uuid::new_v4().to_string(), Arc::clone(&self));
        let kill = format!("KILL QUERY WHERE query_id = '{id}'");
        let stopper = Stopper::new(async move {
            if let Ok(request) = killer.request(&kill, &uuid::Uuid::new_v4().to_string()).await {
                request.send().await.ok();
            }
        });
        let mut answer = match self.start(&sql, &id, can_repeat).await {
            Ok(answer) => answer,
            Err(error) => {
                (error.kind != ErrorKind::Network || can_repeat).then(|| stopper.disarm());
                return Err(error);
            }
        };
        if answer.headers().get("x-clickhouse-format").is_some_and(|format| format != "ArrowStream") {
            return Err(ErrorKind::Unsupported.error("A query for ClickHouse cannot have a FORMAT clause"));
        }
        let (mut decoder, mut tail, mut problem) = (StreamDecoder::new(), Vec::new(), None);
        loop {
            let bytes = match answer.chunk().await {
                Ok(Some(bytes)) => bytes,
                Ok(None) => break,
                Err(error) => {
                    problem = Some(self.server.unreachable(&root_cause(&error.without_url())));
                    break;
                }
            };
            meter.bytes_fetched.add(bytes.len() as u64);
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES.saturating_sub(bytes.len())));
            tail.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
            let mut buffer = Buffer::from(bytes);
            // What cannot be decoded may be the start of the server's error, so the rest is still read.
            while !buffer.is_empty() && problem.is_none() {
                match decoder.decode(&mut buffer) {
                    Ok(Some(batch)) => outlet.send(typed(&batch, schema.as_ref())?).await?,
                    Ok(None) => {}
                    Err(error) => {
                        problem =
                            Some(ErrorKind::Corrupt.error(format!("The rows from ClickHouse cannot be read: {error}")))
                    }
                }
            }
        }
        if problem.is_none() && (tail.ends_with(&END_MARKER) || (tail.is_empty() && schema.is_none())) {
            stopper.disarm();
            return Ok(());
        }
        let cut = || ErrorKind::Network.error("The answer from ClickHouse ended before its last row");
        Err(exception(&tail).map(|words| self.refusal(&words)).or(problem).unwrap_or_else(cut))
    }
}

/// Text comes as bytes, since ClickHouse does not check that it is UTF-8.
fn typed(batch: &RecordBatch, schema: Option<&SchemaRef>) -> Result<RecordBatch> {
    let as_text = |leaf: &DataType| if *leaf == DataType::Binary { DataType::Utf8 } else { leaf.clone() };
    let field = |(index, sent): (usize, &Arc<Field>)| {
        let text = Field::clone(&crate::iceberg::cast::with_leaves(sent, &as_text));
        schema
            .and_then(|schema| schema.fields().get(index))
            .map_or(text.clone(), |own: &Arc<Field>| text.with_name(own.name()))
    };
    let texts = Schema::new(Vec::from_iter(batch.schema_ref().fields().iter().enumerate().map(field)));
    let batch = conformed(batch.columns(), batch.num_rows(), &Arc::new(texts))
        .map_err(|error| error.hint("Select it with hex() or toValidUTF8() in clickhouse_query."))?;
    schema.map_or(Ok(batch.clone()), |schema| conformed(batch.columns(), batch.num_rows(), schema))
}

/// The server's message, from a body that is one or ends in one.
fn exception(body: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(body);
    let first = text
        .match_indices("Code: ")
        .find(|(start, _)| text[*start..].lines().next().is_some_and(|line| line.contains("Exception")))?
        .0;
    let message = text[first..].split("__exception__").next()?.trim_end();
    // The framed form ends in a line with the message's length and a tag.
    let is_framed = text[first..].contains("__exception__");
    Some(message.rsplit_once('\n').filter(|_| is_framed).map_or(message, |(message, _)| message).trim_end().into())
}

#[async_trait]
impl Database for ClickHouse {
    fn dialect(&self) -> Dialect {
        Dialect::ClickHouse
    }

    async fn describe(&self, sql: &str) -> Result<Vec<Column>> {
        self.describe_table(&format!("({sql}\n)")).await
    }

    /// Unlike `SELECT *`, this has the columns that the server computes.
    async fn describe_table(&self, name: &str) -> Result<Vec<Column>> {
        let schema = Arc::new(Schema::new(
            ["name", "type", "default_type"].map(|name| Field::new(name, DataType::Utf8, true)).to_vec(),
        ));
        let read = |outlet| {
            Arc::clone(&self.0).read(format!("DESCRIBE TABLE {name}"), Some(schema), true, Arc::default(), outlet)
        };
        let batches: Vec<_> = streamed(read).try_collect().await?;
        let rows = batches.iter().flat_map(|batch| {
            (0..batch.num_rows()).map(|row| [0, 1, 2].map(|column| batch.column(column).as_string::<i32>().value(row)))
        });
        Ok(rows
            .filter(|[.., kind]| *kind != "EPHEMERAL")
            .map(|[name, declared, _]| types::column(name, declared))
            .collect())
    }

    async fn run(&self, sql: &str, schema: Option<SchemaRef>, meter: Arc<Meter>) -> Result<Batches> {
        let is_listing = sql.starts_with("SELECT name FROM system.");
        Ok(streamed(|outlet| Arc::clone(&self.0).read(sql.into(), schema, is_listing, meter, outlet)))
    }
}
