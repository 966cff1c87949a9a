//! `lakelens mcp`: the Model Context Protocol, on standard input and output.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use lakelens_core::{
    Caller, Error, ErrorKind, Format, Lakelens, Output, Position, ResultSet, Sandbox, Selection, column_type_name,
    quote_table_name,
};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::io::InspectReader;

const MAX_ROWS: u64 = 200;
const MAX_MESSAGES: usize = 20;
/// How long calls may go on once the client has left. Clients soon kill a server that does not end.
const LAST_CALLS: Duration = Duration::from_millis(1200);
const MAX_REPLY_BYTES: usize = 40_000;
const INSTRUCTIONS: &str = "Lakelens runs SQL on Iceberg lakehouses and on the user's databases. Tables are named connection.namespace.table. \
    The SQL is close to DuckDB's. Replies are cut at 200 rows, so aggregate in SQL.";

#[derive(clap::Args)]
pub struct Arguments {
    /// Let the agent create and change tables in this namespace; can be repeated
    #[arg(long, value_name = "CONNECTION.NAMESPACE", value_parser = place)]
    allow_write: Vec<Vec<String>>,
    /// Memory for queries and caches, such as 512MiB
    #[arg(long, value_name = "SIZE", value_parser = lakelens_core::quantity::parse_bytes)]
    memory_limit: Option<usize>,
}

fn place(text: &str) -> Result<Vec<String>, &'static str> {
    let parts: Vec<_> = text.split('.').map(str::to_owned).collect();
    if parts.len() > 1 && !parts.contains(&String::new()) { Ok(parts) } else { Err("write it as connection.namespace") }
}

pub fn run(Arguments { allow_write, memory_limit }: Arguments) -> anyhow::Result<()> {
    let can_write = !allow_write.is_empty();
    let lakelens = super::open(memory_limit)?.confined(Sandbox { writable: allow_write, max_rows: MAX_ROWS });
    let server = Server { lakelens: lakelens.clone(), can_write, left_at: Arc::default() };
    let serve = async {
        let ((input, output), left_at) = (rmcp::transport::stdio(), Arc::clone(&server.left_at));
        let input = InspectReader::new(input, move |bytes| _ = bytes.is_empty().then(|| left_at.set(Instant::now())));
        match server.serve((input, output)).await {
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            started => anyhow::Ok(started?.waiting().await.map(drop)?),
        }
    };
    tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(serve)?;
    lakelens.prepare_to_exit();
    Ok(())
}

#[derive(Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case", deny_unknown_fields)]
enum Call {
    ListTables {
        connection: Option<String>,
        namespace: Option<String>,
    },
    DescribeTable {
        table: String,
    },
    Query {
        sql: String,
    },
    SaveAsTable {
        sql: String,
        table: String,
        #[serde(default)]
        mode: lakelens_core::SaveMode,
    },
}

#[derive(Clone)]
struct Server {
    lakelens: Lakelens,
    can_write: bool,
    /// When standard input ended.
    left_at: Arc<OnceLock<Instant>>,
}

impl Server {
    /// It blocks.
    fn answer(&self, call: Call, is_cancelled: &dyn Fn() -> bool) -> lakelens_core::Result<Value> {
        let run = |script: String, caller| {
            let job = self.lakelens.run(script, Output::Keep, caller);
            while !job.wait(Duration::from_millis(50)) {
                is_cancelled().then(|| job.cancel());
            }
            job
        };
        let script = match call {
            Call::ListTables { connection, namespace } => return self.list(connection, namespace),
            Call::DescribeTable { table } => format!("DESCRIBE {}", quote_table_name(&table)?),
            Call::Query { sql } => sql,
            Call::SaveAsTable { sql, table, mode } => {
                let script = mode.script(&table, &sql)?;
                // A mistake in the query should leave no new namespace, and be placed in the agent's own text.
                let trial = run(format!("DESCRIBE\n{sql}"), Caller::View).outcome().transpose();
                trial.map_err(|error| Error {
                    position: error.position.map(|at| Position { line: at.line - 1, ..at }).filter(|at| at.line > 0),
                    ..error
                })?;
                script
            }
        };
        let job = run(script, Caller::Agent);
        let reports = job.reports(0).into_iter();
        if let Some(Err(mut error)) = job.outcome() {
            let changes = latest(
                reports.filter(|report| report.changed_connection.is_some()).filter_map(|report| report.message),
            );
            if !changes.is_empty() {
                error.hint = Some(
                    format!("{} Done before this: {}.", error.hint.unwrap_or_default(), changes.join(". "))
                        .trim()
                        .into(),
                );
            }
            return Err(Error { message: cut(&error.message, 2000), ..error });
        }
        let mut reply = job.result().map_or(Ok(json!({})), |result| self.rows(&result))?;
        let messages = latest(reports.flat_map(|report| report.progress.notes.into_iter().chain(report.message)));
        (!messages.is_empty()).then(|| reply["messages"] = messages.into());
        Ok(reply)
    }

    fn rows(&self, result: &Arc<ResultSet>) -> lakelens_core::Result<Value> {
        let fields = result.schema().fields();
        let selection = Selection { rows: 0..result.rows().min(MAX_ROWS), columns: (0..fields.len()).collect() };
        let lines = self.lakelens.copy(Arc::clone(result), selection, Format::JsonLines, false).wait()?;
        let columns = fields
            .iter()
            .map(|field| format!("{} {}", field.name(), column_type_name(field)))
            .collect::<Vec<_>>()
            .join(", ");
        // The rows stay as text, since parsing them would round long decimals.
        let (rows, is_cut) = bounded(lines.lines());
        let mut reply = json!({"columns": cut(&columns, MAX_REPLY_BYTES / 4), "rows": rows});
        if is_cut || result.rows() > MAX_ROWS {
            reply["truncated"] = format!("The reply is cut, at {MAX_ROWS} rows or {MAX_REPLY_BYTES} bytes. Filter, aggregate or select fewer columns.").into();
        }
        Ok(reply)
    }

    fn list(&self, connection: Option<String>, namespace: Option<String>) -> lakelens_core::Result<Value> {
        let saved = || {
            Ok::<_, Error>(
                std::iter::once(lakelens_core::LOCAL.into())
                    .chain(self.lakelens.connections().wait()?.into_iter().map(|saved| saved.name))
                    .collect(),
            )
        };
        let (is_one, connections): (_, Vec<String>) =
            (connection.is_some(), connection.map_or_else(saved, |one| Ok(vec![one]))?);
        let (mut names, mut problems) = (Vec::new(), Vec::new());
        for (name, tables) in
            Vec::from_iter(connections.iter().map(|name| (name, self.lakelens.all_tables(name.clone()))))
        {
            let is_wanted = |table: &lakelens_core::TableName| {
                namespace.as_ref().is_none_or(|wanted| table.id.namespace.join(".").eq_ignore_ascii_case(wanted))
            };
            match tables.wait() {
                Ok(tables) => names.extend(
                    tables.into_iter().filter(is_wanted).map(|table| Value::from(table.to_string()).to_string()),
                ),
                Err(error) if is_one => return Err(error),
                Err(error) => problems.push(format!("{name} cannot be listed: {}", error.message)),
            }
        }
        if let Some(wanted) = namespace.filter(|_| names.is_empty() && problems.is_empty()) {
            return Err(ErrorKind::NotFound.error(format!("There is no namespace {wanted} with tables in it")));
        }
        let (tables, is_cut) = bounded(names.iter().map(String::as_str));
        let mut reply = json!({"rows": tables});
        is_cut.then(|| {
            reply["truncated"] =
                format!("The list of {} tables is cut. Name a connection and a namespace.", names.len()).into()
        });
        (!problems.is_empty()).then(|| reply["messages"] = latest(problems.into_iter()).into());
        Ok(reply)
    }
}

fn latest(messages: impl Iterator<Item = String>) -> Vec<String> {
    let mut kept: Vec<_> = messages.map(|message| cut(&message, 300)).collect();
    if let Some(excess @ 1..) = kept.len().checked_sub(MAX_MESSAGES) {
        kept.splice(..excess, [format!("{excess} earlier messages are cut")]);
    }
    kept
}

fn cut(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.into() } else { format!("{}… (cut)", &text[..text.floor_char_boundary(bytes)]) }
}

/// As many of these JSON values as fit, with commas between, and whether any did not. A first that is too long becomes a cut text.
fn bounded<'a>(values: impl Iterator<Item = &'a str>) -> (String, bool) {
    let mut joined = String::new();
    for value in values {
        match (joined.len() + value.len() > MAX_REPLY_BYTES, joined.is_empty()) {
            (true, true) => return (Value::from(cut(value, MAX_REPLY_BYTES / 4)).to_string(), true),
            (true, false) => return (joined, true),
            (false, is_first) => joined.extend([if is_first { "" } else { ",\n" }, value]),
        }
    }
    (joined, false)
}

/// The reply as JSON, with its rows put in as they are.
fn written(mut reply: Value) -> String {
    let rows = reply.as_object_mut().and_then(|reply| reply.remove("rows"));
    match (rows.as_ref().and_then(Value::as_str), reply.to_string()) {
        (None, text) => text,
        (Some(rows), text) => {
            format!("{}{}\"rows\":[{rows}]}}", &text[..text.len() - 1], if text.len() > 2 { "," } else { "" })
        }
    }
}

fn tool(
    name: &'static str,
    description: &'static str,
    is_read_only: bool,
    required: &[&str],
    properties: Value,
) -> Tool {
    let schema = rmcp::model::object(json!({"type": "object", "properties": properties, "required": required}));
    Tool::new(name, description, schema).with_annotations(ToolAnnotations::new().read_only(is_read_only))
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let identity = Implementation::new("lakelens", env!("CARGO_PKG_VERSION"));
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(identity)
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let text = |description: &str| json!({"type": "string", "description": description});
        let (table, sql) = (text("As connection.namespace.table"), text("The SQL"));
        let places =
            json!({"connection": text("Only in this connection"), "namespace": text("Only in this namespace")});
        let mode = json!({"type": "string", "enum": ["create", "append", "replace"], "default": "create"});
        Ok(ListToolsResult::with_all_items(vec![
            tool("list_tables", "Lists tables and views by their full names.", true, &[], places),
            tool(
                "describe_table",
                "Gives a table's columns, with their types.",
                true,
                &["table"],
                json!({"table": table}),
            ),
            tool(
                "query",
                "Runs SQL, and gives the first rows of its last result.",
                !self.can_write,
                &["sql"],
                json!({"sql": sql}),
            ),
            tool(
                "save_as_table",
                "Saves all rows of a query as an Iceberg table, in a namespace that the user has opened for writing.",
                false,
                &["sql", "table"],
                json!({"sql": sql, "table": table, "mode": mode}),
            ),
        ]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (this, call) =
            (self.clone(), json!({"name": request.name, "arguments": request.arguments.unwrap_or_default()}));
        let answer = move || {
            let call = serde_json::from_value(call)
                .map_err(|error| ErrorKind::Invalid.error(format!("The call is not understood: {error}")))?;
            this.answer(call, &|| {
                context.ct.is_cancelled() || this.left_at.get().is_some_and(|left| left.elapsed() > LAST_CALLS)
            })
        };
        let answer = tokio::task::spawn_blocking(answer)
            .await
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        let result = match answer {
            Ok(reply) => CallToolResult::success(vec![ContentBlock::text(written(reply))]),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(cut(&error.to_string(), MAX_REPLY_BYTES / 4))]),
        };
        Ok(result.into())
    }
}
