//! Creates tables, and streams a query's rows into one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ::iceberg::TableCreation;
use ::iceberg::spec::{NestedField, Schema};
use arrow::array::{Array, ArrayRef, AsArray, UInt64Array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Field, Fields, Float64Type};
use datafusion::common::{Column, ScalarValue};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};

use super::functions::array_function;
use super::lookup::DEFAULT_NAMESPACE;
use super::{Attached, Planner, TableName};
use crate::catalog::{Catalog, TableId};
use crate::config::LOCAL;
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::write::{self, Append};
use crate::iceberg::{Table, types};
use crate::runtime::Phase;
use crate::sql::ast::Ident;
use crate::sql::{self, CreateTable, names};

const ARRIVAL: &str = "$arrival";

/// An existing table that may be written.
pub(crate) struct Target {
    pub catalog: Arc<dyn Catalog>,
    pub name: TableName,
    pub table: Arc<Table>,
}

/// What to take back if the statement fails or is cancelled.
#[derive(Default)]
pub(super) struct PendingWrite {
    created: Option<(Arc<dyn Catalog>, TableId, String)>,
    append: Option<Arc<Append>>,
}

impl Planner {
    /// The columns that a `CREATE TABLE` lists, typed as a `CAST` would type them.
    pub async fn declared_columns(&self, create: &CreateTable) -> Result<Fields> {
        let mut fields = Vec::new();
        for column in &create.columns {
            let mut cast = sql::template("CAST(NULL AS int)", &[])?;
            if let sql::ast::Expr::Cast { data_type, .. } = &mut cast {
                data_type.clone_from(&column.data_type);
            }
            let plan = self
                .plan(sql::select_one(cast)?)
                .await
                .map_err(|error| Error { position: None, ..error }.at(column.name.span.start))?;
            fields.push((**plan.schema().field(0)).clone().with_name(&column.name.value).with_nullable(true));
        }
        Ok(fields.into())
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
    pub async fn create_table(
        &self,
        catalog: &Arc<dyn Catalog>,
        name: TableName,
        create: &CreateTable,
        columns: &Fields,
    ) -> Result<Target> {
        let mut taken = std::collections::HashSet::new();
        if let Some(repeated) = columns.iter().find(|column| !taken.insert(column.name())) {
            return Err(ErrorKind::Invalid
                .error(format!("The table would have two columns named {}", repeated.name()))
                .hint("Rename one with AS."));
        }
        let fields = types::iceberg_fields(columns, &mut 0)?.into_iter().enumerate().map(|(index, field)| {
            Arc::new(NestedField {
                required: create.columns.get(index).is_some_and(|column| column.is_required),
                ..(*field).clone()
            })
        });
        let schema = Schema::builder().with_fields(fields).build()?;
        let creation = TableCreation::builder()
            .name(name.id.name.clone())
            .location_opt(create.location.clone())
            .partition_spec(write::partition_spec(&schema, &create.partition_by)?)
            .schema(schema)
            .properties(create.properties.iter().cloned())
            .build();
        self.begin_commit()?;
        let table = self.open(catalog.create_table(&name.id, creation).await?)?;
        self.pending_write.lock().get_or_insert_default().created =
            Some((Arc::clone(catalog), name.id.clone(), table.metadata.uuid.clone()));
        self.meter.enter(Phase::Planning);
        let target = Target { catalog: Arc::clone(catalog), name, table };
        if target.table.metadata.spec(target.table.metadata.default_spec_id)?.len() != create.partition_by.len() {
            return Err(ErrorKind::Unsupported.error("This catalog ignored the partitioning of the new table"));
        }
        Ok(target)
    }

    /// Appends `rows` in one commit. `columns` names the table's column for each of theirs.
    pub async fn append(&self, target: &Target, rows: LogicalPlan, columns: Option<&[Ident]>) -> Result<()> {
        let append =
            Arc::new(Append::new(Arc::clone(&target.catalog), target.name.id.clone(), Arc::clone(&target.table))?);
        let fields = append.metadata.current_schema().as_struct().fields();
        let wanted: Fields = fields.iter().map(|field| types::query_field(field)).collect();
        let default = |index: usize| {
            Ok(ScalarValue::try_from_array(&write::write_default(&fields[index], wanted[index].data_type())?, 0)?)
        };
        let plan = with_partition_keys(fit_columns(rows, &wanted, columns, default)?, &target.table, &append)?;

        self.pending_write.lock().get_or_insert_default().append = Some(Arc::clone(&append));
        let files =
            write::write_files(&append, self.start(&plan, Phase::Writing).await?, self.engine.scratch()?.path())
                .await?;
        self.begin_commit()?;
        append.commit(files).await
    }

    pub fn keep_write(&self) {
        self.pending_write.lock().take();
    }

    /// Removes the files, and the table, that this statement made and surely did not commit.
    pub async fn undo_write(&self) -> Result<()> {
        let Some(PendingWrite { created, append }) = self.pending_write.lock().take() else { return Ok(()) };
        if let Some(append) = append
            && !append.abandon().await
        {
            return Ok(());
        }
        let Some((catalog, id, uuid)) = created else { return Ok(()) };
        let drop_if_untouched = async {
            let Some(loaded) = catalog.load_table(&id, &self.meter).await? else { return Ok(()) };
            let table = self.open(loaded)?;
            if table.metadata.uuid == uuid && table.metadata.snapshots.is_empty() {
                catalog.drop_table(&id).await
            } else {
                Ok(())
            }
        };
        drop_if_untouched.await.map_err(|error: Error| error.context(format!("The empty table {id} was left behind")))
    }
}

/// Projects `rows` onto `wanted`: by `columns` if given, else by position.
pub(crate) fn fit_columns(
    rows: LogicalPlan,
    wanted: &Fields,
    columns: Option<&[Ident]>,
    default: impl Fn(usize) -> Result<ScalarValue>,
) -> Result<LogicalPlan> {
    let given = rows.schema().columns();
    let expected = columns.map_or(wanted.len(), <[Ident]>::len);
    if given.len() != expected {
        return Err(
            ErrorKind::Invalid.error(format!("The rows have {} columns, but {expected} are needed", given.len()))
        );
    }
    let known: Vec<_> = wanted.iter().map(|field| field.name()).collect();
    let mut sources: Vec<Option<Column>> = vec![None; wanted.len()];
    for (position, source) in given.into_iter().enumerate() {
        let index = match columns.map(|columns| &columns[position]) {
            None => position,
            Some(name) => (names::matching(name, &known)
                .and_then(|found| known.iter().position(|other| other == found)))
            .ok_or_else(|| {
                ErrorKind::NotFound
                    .error(format!("The table has no column {name}"))
                    .suggest(&name.value, &known)
                    .at(name.span.start)
            })?,
        };
        if sources[index].replace(source).is_some() {
            return Err(ErrorKind::Invalid.error(format!("Column {} is given twice", known[index])));
        }
    }
    let fitted = sources.into_iter().zip(wanted).enumerate().map(|(index, (source, field))| {
        let (target, name) = (Arc::clone(field), field.name());
        let value = source.map_or_else(|| default(index).map(lit), |column| Ok(Expr::Column(column)))?;
        Ok(array_function("fit", Arc::clone(field), move |array| fit(array, &target)).call(vec![value]).alias(name))
    });
    Ok(LogicalPlanBuilder::from(rows).project(fitted.collect::<Result<Vec<_>>>()?)?.build()?)
}

fn fit(array: &ArrayRef, target: &Field) -> Result<ArrayRef> {
    let (from, to) = (array.data_type(), target.data_type());
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let fitted = match from {
        &DataType::Decimal128(precision, _) if from == to => array
            .as_primitive::<Decimal128Type>()
            .validate_decimal_precision(precision)
            .map(|()| Arc::clone(array))
            .map_err(Error::from),
        _ if from == to => return Ok(Arc::clone(array)),
        _ if from.is_string() && types::is_uuid(target) => types::parse_uuids(array, false),
        // Arrow would fill a struct's fields by position when their names differ.
        DataType::Struct(_) => datafusion::common::nested_struct::cast_column(array, to, &strict).map_err(Error::from),
        _ => cast_with_options(array, to, &strict).map_err(Error::from),
    };
    let fitted = fitted.map_err(|error| error.context(format!("Column {}", target.name())))?;
    if to.is_integer() && (from.is_floating() || from.is_decimal()) {
        let whole = cast_with_options(&fitted, from, &strict)?;
        let [whole, given] = [&whole, array].map(|values| arrow::compute::cast(values, &DataType::Float64));
        let (whole, given) = (whole?, given?);

        let mut pairs = whole.as_primitive::<Float64Type>().iter().zip(given.as_primitive::<Float64Type>());
        if let Some((_, Some(value))) = pairs.find(|(whole, given)| whole != given) {
            return Err(ErrorKind::Invalid
                .error(format!("Column {} holds whole numbers, and {value} is not one", target.name()))
                .hint("Round or cast it first."));
        }
    }
    Ok(fitted)
}

/// Adds the partition values and sorts by them, so that one file at a time is open.
fn with_partition_keys(rows: LogicalPlan, table: &Table, append: &Append) -> Result<LogicalPlan> {
    let (spec, key_types) = (append.metadata.default_partition_spec(), append.metadata.default_partition_type());
    if spec.fields().is_empty() {
        return Ok(rows);
    }
    let mut columns: Vec<_> = rows.schema().columns().into_iter().map(Expr::Column).collect();
    let mut order = Vec::new();
    for (field, key_type) in spec.fields().iter().zip(key_types.fields()) {
        let path = table.metadata.path_to(field.source_id).unwrap_or_default();
        let source = match path.split_first() {
            Some((root, inner)) if field.transform != ::iceberg::spec::Transform::Void => {
                inner.iter().fold(Expr::Column(Column::from_name(&root.name)), |outer, inner| {
                    get_field(outer, inner.name.as_str())
                })
            }
            _ => lit(ScalarValue::Null),
        };
        let key = Arc::new(types::stored_field(key_type).with_nullable(true).with_metadata(Default::default()));
        let (transform, data_type, name) =
            (field.transform, key.data_type().clone(), format!("$partition {}", field.field_id));
        columns.push(
            array_function("partition", key, move |array| write::apply_transform(transform, array, &data_type))
                .call(vec![source])
                .alias(&name),
        );
        order.push(Expr::Column(Column::from_name(name)).sort(true, true));
    }
    // Ties would otherwise be shuffled, and rows that came in order compress and prune better in it.
    let arrived = AtomicU64::new(0);
    let arrival = array_function("arrival", Arc::new(Field::new("", DataType::UInt64, false)), move |array| {
        let first = arrived.fetch_add(array.len() as u64, Ordering::Relaxed);
        Ok(Arc::new(UInt64Array::from_iter_values(first..first + array.len() as u64)))
    });
    let keyed = LogicalPlanBuilder::from(rows).project(columns)?;
    let kept: Vec<_> = keyed.schema().columns().into_iter().map(Expr::Column).collect();
    let numbered = [arrival.call(kept[..1].to_vec()).alias(ARRIVAL)];
    order.push(Expr::Column(Column::from_name(ARRIVAL)).sort(true, true));
    Ok(keyed.project(kept.iter().cloned().chain(numbered))?.sort(order)?.project(kept)?.build()?)
}
