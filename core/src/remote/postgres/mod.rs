//! PostgreSQL. Every query runs in a read-only transaction.

mod values;

use std::sync::Arc;

use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use async_trait::async_trait;
use futures::TryStreamExt;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use self::values::Raw;
use super::cells::Gatherer;
use super::server::{CONNECT_TIMEOUT, Outlet, Server, streamed};
use super::{Batches, Column, Database, Dialect};
use crate::error::{Error, ErrorKind, Result, root_cause};
use crate::runtime::{self, Meter, Stopper};

const SAMPLED_ROWS: usize = 10_000;
/// Leaves room for finer values than the sample has.
const MIN_OPEN_SCALE: i32 = 10;

#[derive(Clone)]
pub(super) struct Postgres(Arc<Shared>);

struct Shared {
    server: Server,
    tls: OnceCell<MakeRustlsConnect>,
    idle: Mutex<Option<Client>>,
}

impl std::fmt::Debug for Postgres {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.server.fmt(f)
    }
}

impl Postgres {
    pub fn new(server: Server) -> Self {
        Self(Arc::new(Shared { server, tls: OnceCell::new(), idle: Mutex::default() }))
    }
}

impl Shared {
    fn explain(&self, error: tokio_postgres::Error) -> Error {
        match error.as_db_error() {
            Some(own) => self.server.refusal(own.code().code().starts_with("28"), own.message()),
            None if root_cause(&error).contains("password missing") => {
                self.server.refusal(true, "a password is needed")
            }
            None => self.server.unreachable(&root_cause(&error)),
        }
    }

    #[expect(deprecated, reason = "every other connection uses ring too")]
    async fn tls(&self) -> Result<MakeRustlsConnect> {
        let load = async || {
            let mut roots = rustls::RootCertStore::empty();
            if self.server.connection.uses_tls {
                roots.add_parsable_certificates(self.server.authorities().await?);
            }
            let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
            let config = config
                .with_safe_default_protocol_versions()
                .map_err(|error| self.server.unreachable(&error.to_string()))?;
            Ok::<_, Error>(MakeRustlsConnect::new(config.with_root_certificates(roots).with_no_client_auth()))
        };
        self.tls.get_or_try_init(load).await.cloned()
    }

    async fn begin(&self) -> Result<Client> {
        const BEGIN: &str = "BEGIN READ ONLY";
        let idle = self.idle.lock().take();
        if let Some(client) = idle
            && tokio::time::timeout(CONNECT_TIMEOUT, client.batch_execute(BEGIN)).await.is_ok_and(|begun| begun.is_ok())
        {
            return Ok(client);
        }
        let (own, mut config) = (&self.server.connection, Config::new());
        config.host(&own.host).port(own.effective_port()).user(&own.user).application_name("lakelens");
        config.ssl_mode(if own.uses_tls { SslMode::Require } else { SslMode::Disable });
        own.has_password.then_some(self.server.password().await?).map(|password| config.password(password.expose()));
        (!own.database.is_empty()).then(|| config.dbname(&own.database));
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, config.connect(self.tls().await?)).await;
        let (client, connection) = connecting
            .map_err(|_| self.server.unreachable("it took too long"))?
            .map_err(|error| self.explain(error))?;
        // It hands over rows one at a time, which is far cheaper between tasks of one runtime.
        runtime::cpu().spawn(connection);
        client.batch_execute(BEGIN).await.map(|()| client).map_err(|error| self.explain(error))
    }

    async fn end(&self, client: Client) {
        if client.batch_execute("ROLLBACK").await.is_ok() {
            *self.idle.lock() = Some(client);
        }
    }

    async fn prepare(&self, client: &Client, sql: &str) -> Result<tokio_postgres::Statement> {
        let statement = client.prepare(sql).await.map_err(|error| self.explain(error))?;
        if !statement.params().is_empty() {
            return Err(super::has_parameters());
        }
        if statement.columns().is_empty() {
            return Err(ErrorKind::ReadOnly
                .error("A database connection is read-only, and runs only statements that give rows"));
        }
        Ok(statement)
    }

    async fn describe(self: Arc<Self>, sql: String) -> Result<Vec<Column>> {
        let client = self.begin().await?;
        let statement = self.prepare(&client, &sql).await?;
        let mut columns: Vec<_> = statement.columns().iter().map(values::column).collect();
        // A `numeric` without a scale gets the one that its first values need.
        let is_open = |own: &tokio_postgres::Column| *own.type_() == Type::NUMERIC && own.type_modifier() < 0;
        let open: Vec<_> = (0..columns.len()).filter(|place| is_open(&statement.columns()[*place])).collect();
        let figures = open.iter().map(|place| format!("max(scale(c{place})), max(length(trunc(abs(c{place}))::text))"));
        let names = Vec::from_iter((0..columns.len()).map(|place| format!("c{place}"))).join(", ");
        let sample = format!(
            "SELECT {} FROM (SELECT * FROM ({sql}\n) t ({names}) LIMIT {SAMPLED_ROWS}) s",
            Vec::from_iter(figures).join(", ")
        );
        let row = OptionFuture::from((!open.is_empty()).then(|| client.query_one(&sample, &[])))
            .await
            .transpose()
            .map_err(|error| self.explain(error))?;
        for (number, place) in open.into_iter().enumerate() {
            let (column, [scale, whole]) = (
                &mut columns[place],
                [0, 1].map(|half| {
                    row.as_ref().and_then(|row| row.try_get::<_, i32>(2 * number + half).ok()).unwrap_or(0)
                }),
            );
            let data_type = if scale + whole > 38 {
                DataType::Utf8
            } else {
                DataType::Decimal128(38, scale.max(MIN_OPEN_SCALE.min(38 - whole)) as i8)
            };
            let is_number = data_type != DataType::Utf8;
            *column = Column {
                field: Arc::new((*column.field).clone().with_data_type(data_type)),
                cast: (!is_number).then(|| "text".into()),
                is_comparable: is_number,
            };
        }
        drop(statement);
        self.end(client).await;
        Ok(columns)
    }

    async fn read(
        self: Arc<Self>,
        sql: String,
        schema: Option<SchemaRef>,
        meter: Arc<Meter>,
        outlet: Outlet,
    ) -> Result<()> {
        let (client, tls) = (self.begin().await?, self.tls().await?);
        let (statement, token) = (self.prepare(&client, &sql).await?, client.cancel_token());
        let stopper = Stopper::new(async move { drop(token.cancel_query(tls).await) });
        let own_schema = || {
            Arc::new(Schema::new(statement.columns().iter().map(|own| values::column(own).field).collect::<Fields>()))
        };
        let (schema, types) = (
            schema.unwrap_or_else(own_schema),
            Vec::from_iter(statement.columns().iter().map(|own| own.type_().clone())),
        );
        let mut gatherer = Gatherer::new(
            types.iter().zip(schema.fields()).map(|(sent, field)| values::cells(sent, field.data_type())).collect(),
            schema,
        );
        let mut rows =
            Box::pin(client.query_raw(&statement, Vec::<i32>::new()).await.map_err(|error| self.explain(error))?);
        while let Some(row) = rows.try_next().await.map_err(|error| self.explain(error))? {
            for (index, sent) in types.iter().enumerate().take(gatherer.columns.len()) {
                match row.try_get(index).map_err(|error| self.explain(error))? {
                    Some(Raw(raw)) => values::push(&mut gatherer.columns[index], sent, raw)
                        .map_err(|error| gatherer.in_column(index, error))?,
                    None => gatherer.columns[index].push_null(),
                }
            }
            if gatherer.end_row(row.raw_size_bytes()) {
                outlet.send(gatherer.take(&meter)?).await?;
            }
        }
        stopper.disarm();
        drop((rows, statement));
        self.end(client).await;
        outlet.send(gatherer.take(&meter)?).await
    }
}

#[async_trait]
impl Database for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    async fn describe(&self, sql: &str) -> Result<Vec<Column>> {
        runtime::spawn(runtime::cpu(), Arc::clone(&self.0).describe(sql.into())).await
    }

    async fn run(&self, sql: &str, schema: Option<SchemaRef>, meter: Arc<Meter>) -> Result<Batches> {
        Ok(streamed(|outlet| Arc::clone(&self.0).read(sql.into(), schema, meter, outlet)))
    }
}
