//! MySQL. Every session is read-only and in UTC.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use async_trait::async_trait;
use mysql_async::consts::{ColumnFlags, ColumnType::*};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, SslOpts, Statement, Value};
use parking_lot::Mutex;

use super::cells::{Cells, Gatherer};
use super::server::{CONNECT_TIMEOUT, Outlet, Server, streamed};
use super::{Batches, Column, Database, Dialect};
use crate::error::{Error, ErrorKind, Result, root_cause};
use crate::iceberg::types::UTC;
use crate::runtime::{self, Meter, Stopper};

const BINARY_CHARSET: u16 = 63;
/// The server drops a client that reads nothing for a minute, as a join does while it builds its other side.
const SESSION: [&str; 2] =
    ["SET SESSION time_zone = '+00:00', net_write_timeout = 3600", "SET SESSION TRANSACTION READ ONLY"];

#[derive(Clone, Debug)]
pub(super) struct MySql(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    server: Server,
    idle: Mutex<Option<Conn>>,
}

impl MySql {
    pub fn new(server: Server) -> Self {
        Self(Arc::new(Shared { server, idle: Mutex::default() }))
    }
}

impl Shared {
    fn explain(&self, error: mysql_async::Error) -> Error {
        match error {
            mysql_async::Error::Server(own) => self.server.refusal(own.state == "28000", &own.message),
            other => self.server.unreachable(&root_cause(&other)),
        }
    }

    async fn connect(&self) -> Result<Conn> {
        let (own, given) =
            (&self.server.connection, |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty()));
        let mut options = OptsBuilder::default()
            .ip_or_hostname(&own.host)
            .tcp_port(own.effective_port())
            .prefer_socket(false)
            .stmt_cache_size(0);
        options = options
            .user(given(&own.user))
            .pass(given(self.server.password().await?.expose()))
            .db_name(given(&own.database))
            .init(SESSION.to_vec());
        if own.uses_tls {
            let roots = self.server.authorities().await?.iter().map(|der| der.to_vec().into()).collect();
            options = options.ssl_opts(SslOpts::default().with_root_certs(roots).with_disable_built_in_roots(true));
        }
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, Conn::new(options)).await;
        connecting.map_err(|_| self.server.unreachable("it took too long"))?.map_err(|error| self.explain(error))
    }

    async fn prepare(&self, sql: &str) -> Result<(Conn, Statement)> {
        let mut idle = self.idle.lock().take();
        if let Some(conn) = &mut idle
            && !tokio::time::timeout(CONNECT_TIMEOUT, conn.ping()).await.is_ok_and(|answer| answer.is_ok())
        {
            idle = None;
        }
        let mut conn = match idle {
            Some(conn) => conn,
            None => self.connect().await?,
        };
        let statement = conn.prep(sql).await.map_err(|error| self.explain(error))?;
        if statement.num_params() > 0 {
            return Err(super::has_parameters());
        }
        if statement.columns().is_empty() {
            return Err(
                ErrorKind::ReadOnly.error("A database connection is read-only, and runs only queries that give rows")
            );
        }
        Ok((conn, statement))
    }

    async fn end(&self, mut conn: Conn, statement: Statement) {
        if conn.close(statement).await.is_ok() {
            *self.idle.lock() = Some(conn);
        }
    }

    async fn read(
        self: Arc<Self>,
        sql: String,
        schema: Option<SchemaRef>,
        meter: Arc<Meter>,
        outlet: Outlet,
    ) -> Result<()> {
        let ((mut conn, statement), killer) = (self.prepare(&sql).await?, Arc::clone(&self));
        let kill = format!("KILL {}", conn.id());
        let stopper = Stopper::new(async move {
            if let Ok(mut other) = killer.connect().await {
                other.query_drop(kill).await.ok();
            }
        });
        let mut rows = conn.exec_iter(&statement, ()).await.map_err(|error| self.explain(error))?;
        let sent: Vec<_> = rows.columns_ref().iter().map(|own| column(own).field).collect();
        let schema = schema.unwrap_or_else(|| Arc::new(Schema::new(Fields::from(sent.clone()))));
        let mut gatherer = Gatherer::new(
            sent.iter().take(schema.fields().len()).map(|field| cells(field.data_type())).collect(),
            schema,
        );
        let is_bits: Vec<_> = rows.columns_ref().iter().map(|own| own.column_type() == MYSQL_TYPE_BIT).collect();
        while let Some(row) = rows.next().await.map_err(|error| self.explain(error))? {
            let mut bytes = 0;
            for (index, is_bits) in is_bits.iter().enumerate().take(gatherer.columns.len()) {
                let value = row.as_ref(index).unwrap_or(&Value::NULL);
                bytes += if let Value::Bytes(text) = value { text.len() } else { 8 };
                push(&mut gatherer.columns[index], value, sent[index].data_type(), *is_bits)
                    .map_err(|error| gatherer.in_column(index, error))?;
            }
            if gatherer.end_row(bytes) {
                outlet.send(gatherer.take(&meter)?).await?;
            }
        }
        drop(rows);
        stopper.disarm();
        self.end(conn, statement).await;
        outlet.send(gatherer.take(&meter)?).await
    }
}

fn column(own: &mysql_async::Column) -> Column {
    use DataType::*;
    let (is_unsigned, micros) = (own.flags().contains(ColumnFlags::UNSIGNED_FLAG), TimeUnit::Microsecond);
    let by_sign = |signed, unsigned| if is_unsigned { unsigned } else { signed };
    let data_type = match own.column_type() {
        MYSQL_TYPE_TINY => by_sign(Int8, UInt8),
        MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR => by_sign(Int16, UInt16),
        MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG => by_sign(Int32, UInt32),
        MYSQL_TYPE_LONGLONG => by_sign(Int64, UInt64),
        MYSQL_TYPE_BIT => UInt64,
        MYSQL_TYPE_FLOAT => Float32,
        MYSQL_TYPE_DOUBLE => Float64,
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            // Its length counts the sign and the point.
            let digits = (own.column_length() - u32::from(!is_unsigned) - u32::from(own.decimals() > 0))
                .clamp(own.decimals().max(1).into(), 76) as u8;
            if digits <= 38 {
                Decimal128(digits, own.decimals() as i8)
            } else {
                Decimal256(digits, own.decimals() as i8)
            }
        }
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => Date32,
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_DATETIME2 => Timestamp(micros, None),
        MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIMESTAMP2 => Timestamp(micros, Some(UTC.into())),
        MYSQL_TYPE_TIME | MYSQL_TYPE_TIME2 => Time64(micros),
        MYSQL_TYPE_JSON | MYSQL_TYPE_NULL => Utf8,
        _ if own.character_set() == BINARY_CHARSET => Binary,
        _ => Utf8,
    };
    // A `YEAR` takes 24 for 2024, and a `FLOAT` compares as the digits that it shows.
    let is_odd = matches!(own.column_type(), MYSQL_TYPE_BIT | MYSQL_TYPE_YEAR | MYSQL_TYPE_JSON | MYSQL_TYPE_FLOAT)
        || matches!(data_type, Binary | Time64(_));
    Column { field: Arc::new(Field::new(own.name_str(), data_type, true)), cast: None, is_comparable: !is_odd }
}

fn cells(sent: &DataType) -> Cells {
    match sent {
        DataType::UInt64 => Cells::Unsigned(Default::default()),
        _ if sent.is_integer() || sent.is_temporal() => Cells::Integers(Default::default()),
        _ if sent.is_floating() => Cells::Floats(Default::default()),
        _ => Cells::Bytes(Default::default()),
    }
}

#[inline]
fn push(cells: &mut Cells, value: &Value, sent: &DataType, is_bits: bool) -> Result<()> {
    let unfit = |what: &str| {
        ErrorKind::Invalid.error(format!("it holds {what}")).hint("Cast it to CHAR in mysql('connection', 'SELECT …').")
    };
    let clock = |hours: u8, minutes: u8, seconds: u8, micros: u32| {
        ((i64::from(hours) * 60 + i64::from(minutes)) * 60 + i64::from(seconds)) * 1_000_000 + i64::from(micros)
    };
    match (cells, value) {
        (cells, Value::NULL) => cells.push_null(),
        (Cells::Integers(values), Value::Int(number)) => values.append_value(*number),
        (Cells::Unsigned(values), Value::Int(number)) => values.append_value(*number as u64),
        (Cells::Unsigned(values), Value::UInt(number)) => values.append_value(*number),
        (Cells::Unsigned(values), Value::Bytes(bits)) if is_bits => {
            values.append_value(bits.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
        }
        (Cells::Floats(values), Value::Float(real)) => values.append_value((*real).into()),
        (Cells::Floats(values), Value::Double(real)) => values.append_value(*real),
        (Cells::Bytes(values), Value::Bytes(bytes)) => values.append_value(bytes),
        (Cells::Integers(values), &Value::Date(year, month, day, hours, minutes, seconds, micros)) => {
            let date = chrono::NaiveDate::from_ymd_opt(year.into(), month.into(), day.into());
            let days = (date.ok_or_else(|| unfit(&format!("{year:04}-{month:02}-{day:02}, which is not a day")))?
                - chrono::NaiveDate::default())
            .num_days();
            values.append_value(if *sent == DataType::Date32 {
                days
            } else {
                days * 86_400_000_000 + clock(hours, minutes, seconds, micros)
            });
        }
        (Cells::Integers(values), &Value::Time(false, 0, hours, minutes, seconds, micros)) => {
            values.append_value(clock(hours, minutes, seconds, micros))
        }
        (_, Value::Time(..)) => return Err(unfit("a time outside one day")),
        _ => return Err(unfit("a value of another type than was announced")),
    }
    Ok(())
}

#[async_trait]
impl Database for MySql {
    fn dialect(&self) -> Dialect {
        Dialect::MySql
    }

    async fn describe(&self, sql: &str) -> Result<Vec<Column>> {
        let (shared, sql) = (Arc::clone(&self.0), sql.to_owned());
        let describe = async move {
            let (conn, statement) = shared.prepare(&sql).await?;
            let columns = statement.columns().iter().map(column).collect();
            shared.end(conn, statement).await;
            Ok(columns)
        };
        runtime::spawn(runtime::cpu(), describe).await
    }

    async fn run(&self, sql: &str, schema: Option<SchemaRef>, meter: Arc<Meter>) -> Result<Batches> {
        Ok(streamed(|outlet| Arc::clone(&self.0).read(sql.into(), schema, meter, outlet)))
    }
}
