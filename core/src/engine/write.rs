//! Creates tables, and streams a query's rows into one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ::iceberg::spec::{DataFile, NullOrder, SortDirection, TableMetadata, Transform};
use arrow::array::{Array, ArrayRef, AsArray, UInt64Array};
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{Column, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};

use super::fit::sources_of;
use super::functions::array_function;
use super::lookup::DEFAULT_NAMESPACE;
use super::{Attached, Planner, TableName};
use crate::catalog::{Catalog, TableId};
use crate::config::LOCAL;
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::write::{self, Layout, Mode, Target, Write};
use crate::iceberg::{IcebergProvider, types};
use crate::runtime::Phase;
use crate::sql;
use crate::sql::ast::{self, Ident};

const ARRIVAL: &str = "$arrival";

/// What to take back if the statement fails or is cancelled.
#[derive(Default)]
pub(super) struct PendingWrite {
    created: Option<Target>,
    write: Option<Arc<Write>>,
}

impl Planner {
    /// A column typed as a `CAST` would type it.
    pub async fn declared_column(&self, name: &Ident, declared: &ast::DataType) -> Result<Field> {
        let mut cast = sql::template("CAST(NULL AS int)", &[])?;
        if let ast::Expr::Cast { data_type, .. } = &mut cast {
            data_type.clone_from(declared);
        }
        let plan = self
            .plan(sql::select_one(cast)?)
            .await
            .map_err(|error| Error { position: None, ..error }.at(name.span.start))?;
        Ok((**plan.schema().field(0)).clone().with_name(&name.value).with_nullable(true))
    }

    /// The connection and the name, as typed, of a table to be made.
    pub async fn new_name(&self, parts: &[Ident]) -> Result<(Attached, TableName)> {
        let typed = self.split_table(&self.session.place, parts).await?;
        Ok((typed.attached.clone(), typed.as_typed()))
    }

    /// Where a new table goes. Its namespace must exist, unless it is the default one.
    pub async fn new_table_name(&self, parts: &[Ident]) -> Result<(Attached, TableName)> {
        let typed = self.split_table(&self.session.place, parts).await?;
        let (catalog, mut name) = (typed.attached.for_writing()?, typed.as_typed());
        if name.connection == LOCAL && name.id.namespace == [DEFAULT_NAMESPACE] {
            catalog
                .create_namespace(&name.id.namespace)
                .await
                .or_else(|error| if error.kind == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })?;
        }
        name.id.namespace = self.namespace(&typed.attached, &typed.namespace).await.map_err(|error| {
            match (error.kind, &error.hint) {
                (ErrorKind::NotFound, None) => error.hint("CREATE SCHEMA makes one."),
                _ => error,
            }
        })?;
        if crate::iceberg::MetadataTable::split(&name.id.name).is_some() {
            return Err(ErrorKind::Invalid.error(format!("{} is the name of a metadata table", name.id.name)));
        }
        Ok((typed.attached, name))
    }

    /// The table is dropped again by [`Self::undo_write`], unless [`Self::keep_write`] is called.
    pub async fn create_table(&self, catalog: &Arc<dyn Catalog>, id: TableId, layout: &Layout) -> Result<Target> {
        let creation = layout.creation(&id.name)?;
        self.begin_commit()?;
        let target =
            Target { catalog: Arc::clone(catalog), table: self.open(catalog.create_table(&id, creation).await?)?, id };
        self.pending_write.lock().created = Some(target.clone());
        self.meter.enter(Phase::Planning);
        let made = write::strict_metadata(&target.table)?;
        if (made.default_partition_spec().fields().len(), made.default_sort_order().fields.len())
            != (layout.partition_by.len(), layout.sort_by.len())
        {
            let updates = Layout { properties: Vec::new(), location: None, ..layout.clone() }.updates(&made)?;
            return target.lay_out(updates).await;
        }
        Ok(target)
    }

    /// Its files are removed again by [`Self::undo_write`], unless they were committed.
    pub fn begin_write(&self, target: &Target, mode: Mode) -> Result<Arc<Write>> {
        let write = Arc::new(Write::new(target.clone(), mode)?);
        self.pending_write.lock().write = Some(Arc::clone(&write));
        Ok(write)
    }

    /// `columns` names the table's column for each of those in `rows`.
    pub async fn write_rows(
        &self,
        write: &Write,
        rows: LogicalPlan,
        columns: Option<&[Ident]>,
    ) -> Result<Vec<DataFile>> {
        let fields = write.metadata.current_schema().as_struct().fields();
        let wanted: Fields = fields.iter().map(|field| types::query_field(field)).collect();
        if let Some(copied) = self.copy_rows(write, &rows, &wanted, columns).await? {
            return Ok(copied);
        }
        let default = |index: usize| {
            Ok(ScalarValue::try_from_array(&write::write_default(&fields[index], wanted[index].data_type())?, 0)?)
        };
        let plan =
            arranged(self.fit_columns(self.on_cluster(rows).await?, &wanted, columns, default)?, &write.metadata)?;
        write::write_files(write, self.start(&plan, Phase::Writing).await?, self.engine.scratch()?.path()).await
    }

    /// `None` unless `rows` are whole files of another table, stored just as this one would store them.
    async fn copy_rows(
        &self,
        write: &Write,
        rows: &LogicalPlan,
        wanted: &Fields,
        columns: Option<&[Ident]>,
    ) -> Result<Option<Vec<DataFile>>> {
        let sources =
            sources_of(wanted, rows.schema().fields().len(), columns)?.into_iter().collect::<Option<Vec<_>>>();
        let Some(sources) = sources.filter(|_| only_picks(rows) && self.session.cluster.is_none()) else {
            return Ok(None);
        };
        let copied =
            write::copy_files(write, &self.physical(rows).await?, &sources, self.engine.scratch()?.path()).await?;
        if copied.is_none() {
            self.meter.restart_scans();
        }
        Ok(copied)
    }

    /// Writes `rows` in one commit, and returns its snapshot.
    pub async fn write(
        &self,
        write: &Write,
        rows: Option<LogicalPlan>,
        columns: Option<&[Ident]>,
    ) -> Result<Option<i64>> {
        let files = match rows {
            Some(rows) => self.write_rows(write, rows, columns).await?,
            None => Vec::new(),
        };
        self.begin_commit()?;
        write.commit(files).await
    }

    pub fn keep_write(&self) {
        *self.pending_write.lock() = PendingWrite::default();
    }

    /// Removes the files that this statement surely did not commit, and a table that it made and that nobody has filled.
    ///
    /// Returns whether it removed a table.
    pub async fn undo_write(&self) -> Result<bool> {
        let PendingWrite { created, write } = std::mem::take(&mut *self.pending_write.lock());
        if let Some(write) = write {
            write.abandon().await;
        }
        let Some(target) = created else { return Ok(false) };
        let dropped = match target.reload().await {
            Ok(table) if table.metadata.snapshots.is_empty() || target.catalog.is_staging() => {
                target.catalog.drop_table(&target.id).await.map(|()| true)
            }
            Err(error) if error.kind != ErrorKind::NotFound => Err(error),
            _ => Ok(false),
        };
        dropped.map_err(|error| error.context(format!("The new table {} may have been left behind", target.id)))
    }
}

/// Whether `plan` is no more than some columns and rows of one Iceberg table.
fn only_picks(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::TableScan(scan) => {
            source_as_provider(&scan.source).is_ok_and(|table| table.is::<IcebergProvider>())
        }
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) => {
            plan.inputs().into_iter().all(only_picks)
        }
        _ => false,
    }
}

/// Adds the partition values, and sorts by them and by the table's own order, so that one file at a time is open.
fn arranged(rows: LogicalPlan, metadata: &TableMetadata) -> Result<LogicalPlan> {
    let (spec, sort_order) = (metadata.default_partition_spec(), write::sort_order(metadata));
    if spec.fields().is_empty() && sort_order.is_none() {
        return Ok(rows);
    }
    let (mut kept, mut order) = (Vec::from_iter(rows.schema().columns().into_iter().map(Expr::Column)), Vec::new());
    let mut computed = kept.clone();
    for (field, key_type) in spec.fields().iter().zip(metadata.default_partition_type().fields()) {
        let name = format!("$partition {}", field.field_id);
        computed.push(transformed(metadata, field.source_id, field.transform, &key_type.field_type).alias(&name));
        kept.push(Expr::Column(Column::from_name(&name)));
        order.push(Expr::Column(Column::from_name(name)).sort(true, true));
    }
    for key in sort_order.iter().flat_map(|order| &order.fields) {
        let source = metadata
            .current_schema()
            .field_by_id(key.source_id)
            .map(|source| key.transform.result_type(&source.field_type));
        if let Some(key_type) = source.transpose()? {
            let value = transformed(metadata, key.source_id, key.transform, &key_type);
            order.push(value.sort(key.direction == SortDirection::Ascending, key.null_order == NullOrder::First));
        }
    }
    // Ties would otherwise be shuffled, and rows that came in order compress and prune better in it.
    let arrived = AtomicU64::new(0);
    let arrival = array_function("arrival", Arc::new(Field::new("", DataType::UInt64, false)), move |array| {
        let first = arrived.fetch_add(array.len() as u64, Ordering::Relaxed);
        Ok(Arc::new(UInt64Array::from_iter_values(first..first + array.len() as u64)))
    });
    let numbered = [arrival.call(kept[..1].to_vec()).alias(ARRIVAL)];
    order.push(Expr::Column(Column::from_name(ARRIVAL)).sort(true, true));
    let keyed = LogicalPlanBuilder::from(rows).project(computed)?;
    Ok(keyed.project(kept.iter().cloned().chain(numbered))?.sort(order)?.project(kept)?.build()?)
}

fn transformed(metadata: &TableMetadata, source_id: i32, transform: Transform, result: &::iceberg::spec::Type) -> Expr {
    let path = crate::iceberg::path_in(metadata.current_schema().as_struct().fields(), source_id).unwrap_or_default();
    let root = path.first().filter(|_| transform != Transform::Void);
    let source = root.map_or(lit(ScalarValue::Null), |root| Expr::Column(Column::from_name(&root.name)));
    let inside: Vec<_> = path.iter().skip(1).filter(|_| root.is_some()).map(|field| field.name.clone()).collect();
    let key = types::stored_field(&::iceberg::spec::NestedField::optional(0, "", result.clone()))
        .with_metadata(Default::default());
    let data_type = key.data_type().clone();
    let field_of = |outer: ArrayRef, name: &String| {
        let (fields, columns) = outer.as_struct().flatten();
        fields.find(name).map_or(outer, |(place, _)| Arc::clone(&columns[place]))
    };
    array_function("transform", Arc::new(key), move |array| {
        write::apply_transform(transform, &inside.iter().fold(Arc::clone(array), field_of), &data_type)
    })
    .call(vec![source])
}
