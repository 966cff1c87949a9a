//! A set of files as one table.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt};

use super::input::Input;
use super::needs::Need;
use super::text::TextFiles;
use super::typed::TypedFiles;
use super::{FileScan, Format, Pieces, ReadOptions, path_columns, place_of};
use crate::config::Scratch;
use crate::error::{ErrorKind, Result};
use crate::runtime::{Memory, Meter};
use crate::storage::{Entry, Location, Storage};

pub(crate) type FoundFile = (Storage, Entry);

/// Up to this much text, `DESCRIBE` reads all of it rather than guess from the start.
pub(super) const QUICKLY_SURVEYED_BYTES: u64 = 1 << 30;

/// A call for files, and the statement that makes it.
#[derive(Debug)]
pub(crate) struct Request {
    /// As SQL, for the executors of a cluster.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    pub call: String,
    pub options: ReadOptions,
    pub scratch: Arc<Scratch>,
    pub memory: Arc<Memory>,
    pub meter: Arc<Meter>,
    /// Every name in the statement, in lower case, and `*` if it takes all columns somewhere.
    pub words: Arc<HashSet<String>>,
    /// Set after a guess has failed: the types come from every row.
    pub is_thorough: bool,
    pub only_describes: bool,
}

#[derive(Debug)]
pub(super) enum Contents {
    Text(Arc<TextFiles>),
    Typed(Arc<TypedFiles>),
}

#[derive(Debug)]
pub(crate) struct FileTable {
    pub(super) inputs: Vec<Arc<Input>>,
    pub request: Arc<Request>,
    pub(super) contents: Contents,
    /// These follow the files' own columns. Each has a value for every file.
    pub(super) from_paths: Vec<(String, ArrayRef)>,
    /// Folders named after one of the files' own columns, for the files that lack it.
    pub(super) stand_ins: Vec<(String, ArrayRef)>,
    pub(super) schema: SchemaRef,
    this: Weak<Self>,
}

impl FileTable {
    pub async fn open(found: Vec<FoundFile>, mut request: Request) -> Result<Arc<Self>> {
        let mut inputs: Vec<Arc<Input>> = Vec::new();
        let has_own_columns =
            request.options.structure.is_some() && request.options.format.is_some_and(|format| !format.is_binary());
        for (storage, entry) in found.iter().filter(|(_, entry)| entry.size != Some(0) || has_own_columns) {
            let sibling = inputs.first().map(|first| first.format);
            inputs.push(Input::new(entry.clone(), storage, &request.scratch, &request.options, sibling).await?);
        }
        let Some(first) = inputs.first() else {
            let name = found.first().map(|(_, entry)| Location::shown(&entry.location)).unwrap_or_default();
            return Err(ErrorKind::Invalid.error(format!("The file is empty, so it has no columns: {name}")));
        };
        let family = |format: Format| (format.has_types(), format.is_json());
        if let Some(other) = inputs.iter().find(|input| family(input.format) != family(first.format)) {
            let error = ErrorKind::Invalid
                .error(format!("These files are of different formats: {} and {}", first.name, other.name));
            return Err(error.hint("End the pattern with an extension, as in *.csv."));
        }
        request.is_thorough |= request.only_describes
            && inputs.iter().map(|input| input.stored_bytes()).sum::<u64>() <= QUICKLY_SURVEYED_BYTES;
        let request = Arc::new(request);
        let contents = match first.format.has_types() {
            true => Contents::Typed(TypedFiles::open(&inputs, &request).await?),
            false => Contents::Text(TextFiles::open(&inputs, &request).await?),
        };
        let own = contents.fields();
        let (from_paths, stand_ins): (Vec<_>, _) =
            path_columns::of(&inputs, &request.options, |name| request.words.contains(name))?
                .into_iter()
                .partition(|(name, _)| place_of(name, own.iter().map(|field| field.name().as_str())).is_none());
        let added =
            from_paths.iter().map(|(name, values)| Arc::new(Field::new(name, values.data_type().clone(), true)));
        let schema = Arc::new(Schema::new(own.iter().cloned().chain(added).collect::<Fields>()));
        Ok(Arc::new_cyclic(|this| Self {
            inputs,
            request,
            contents,
            from_paths,
            stand_ins,
            schema,
            this: Weak::clone(this),
        }))
    }

    /// The columns that `*` leaves out.
    pub fn hidden_columns(&self) -> Vec<String> {
        self.from_paths
            .iter()
            .map(|(name, _)| name.clone())
            .filter(|name| path_columns::VIRTUAL.contains(&name.as_str()))
            .collect()
    }

    /// About how large a row is.
    pub fn row_bytes(&self) -> usize {
        match &self.contents {
            Contents::Text(text) => text.row_bytes(),
            Contents::Typed(typed) => typed.row_bytes(),
        }
    }

    pub fn files(&self) -> impl Iterator<Item = (&Storage, &Entry)> {
        self.inputs.iter().map(|input| (&input.storage, &input.entry))
    }

    /// Changes when any of the files does. `None` if nothing shows that.
    pub fn state(&self) -> Option<u64> {
        let states = self.files().map(|(_, entry)| Some((&entry.location, entry.size, entry.version.as_ref()?)));
        Some(crate::naming::hash(states.collect::<Option<Vec<_>>>()?))
    }

    pub fn file_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn format(&self) -> Format {
        self.inputs[0].format
    }

    pub fn text(&self) -> Option<&TextFiles> {
        if let Contents::Text(text) = &self.contents { Some(text) } else { None }
    }

    /// The rows of some files, with their own columns that are needed, each with its file's number.
    pub(super) fn pieces(
        &self,
        files: &[usize],
        need: &Need,
        filter: Option<&Arc<dyn PhysicalExpr>>,
        is_ordered: bool,
    ) -> Result<futures::stream::BoxStream<'static, Result<(usize, super::Piece)>>> {
        let open: Box<dyn Fn(usize) -> Pieces + Send> = match &self.contents {
            Contents::Text(text) => text.opener(need)?,
            Contents::Typed(typed) => typed.opener(need, filter, &self.schema),
        };
        let bytes: u64 = files.iter().map(|file| self.inputs[*file].stored_bytes()).sum();
        self.request.meter.bytes_planned.add(bytes);
        let (at_once, meter) =
            (files_at_once(bytes, files.len(), self.request.memory.limit()), Arc::clone(&self.request.meter));
        let opened = futures::stream::iter(files.to_vec()).map(move |file| {
            meter.files_read.add(1);
            open(file).map_ok(move |piece| (file, piece))
        });
        Ok(match is_ordered {
            true => opened.map(futures::future::ready).buffered(at_once).flatten().boxed(),
            false => opened.flatten_unordered(at_once).boxed(),
        })
    }

    /// Those for which the filters on nothing but their paths hold.
    fn files_passing(&self, state: &dyn Session, filters: &[Expr]) -> datafusion::error::Result<Vec<usize>> {
        let is_on_paths = |filter: &&Expr| {
            filter.column_refs().iter().all(|column| self.from_paths.iter().any(|(name, _)| *name == column.name))
        };
        let Some(filter) =
            conjunction(filters.iter().filter(is_on_paths).cloned()).filter(|_| !self.from_paths.is_empty())
        else {
            return Ok((0..self.inputs.len()).collect());
        };
        let paths = RecordBatch::try_from_iter_with_nullable(
            self.from_paths.iter().map(|(name, values)| (name, Arc::clone(values), true)),
        )?;
        let verdicts = state
            .create_physical_expr(filter, &DFSchema::try_from(paths.schema())?)?
            .evaluate(&paths)?
            .into_array(paths.num_rows())?;
        let files: Vec<_> = verdicts
            .as_boolean()
            .iter()
            .enumerate()
            .filter(|(_, passes)| *passes == Some(true))
            .map(|(file, _)| file)
            .collect();
        self.request.meter.files_pruned.add((self.inputs.len() - files.len()) as u64);
        Ok(files)
    }
}

/// One large file to a core. Small ones are mostly waiting, so many are read together.
pub(super) fn files_at_once(bytes: u64, files: usize, memory_limit: usize) -> usize {
    const BYTES_FOR_A_READER: usize = 32 << 20;
    match bytes / files.max(1) as u64 {
        1..0x4_0000 => 32,
        _ => (2 * crate::runtime::cores()).min(memory_limit / 8 / BYTES_FOR_A_READER).max(1),
    }
}

impl Contents {
    pub fn fields(&self) -> Fields {
        match self {
            Self::Text(text) => text.fields(),
            Self::Typed(typed) => typed.fields.clone(),
        }
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<datafusion::common::Statistics> {
        let rows = match &self.contents {
            Contents::Text(text) => text.estimated_rows,
            Contents::Typed(typed) => typed.estimated_rows(),
        };
        Some(
            datafusion::common::Statistics::new_unknown(&self.schema)
                .with_num_rows(datafusion::common::stats::Precision::Inexact(rows as usize)),
        )
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        crate::iceberg::exact_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let table = self.this.upgrade().ok_or_else(|| ErrorKind::Internal.error("The files were let go of"))?;
        let logical_schema = DFSchema::try_from(self.schema())?;
        let filter = conjunction(filters.iter().cloned())
            .map(|filter| state.create_physical_expr(filter, &logical_schema))
            .transpose()?;
        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        Ok(Arc::new(FileScan::new(
            table,
            self.files_passing(state, filters)?,
            &columns,
            filter,
            state.config().target_partitions(),
        )?))
    }
}
