//! Files that carry their own types: Parquet, Arrow, Avro and ORC. Their columns are matched by name.

mod parquet;
mod streamed;
mod unify;

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::compute::CastOptions;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::common::nested_struct::cast_column;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderMetadata;
use datafusion::physical_expr::PhysicalExpr;
use futures::{StreamExt, TryStreamExt};

use super::exec::with_rows;
use super::input::Input;
use super::needs::Need;
use super::{Format, Piece, Pieces, Request, place_of};
use crate::error::{Error, Result};
use crate::runtime;

const SCHEMAS_IN_FLIGHT: usize = 64;
/// For guessing how many rows a file holds, where it does not say.
const BYTES_PER_ROW: u64 = 50;

#[derive(Debug)]
struct TypedFile {
    input: Arc<Input>,
    schema: SchemaRef,
    footer: Option<Arc<ArrowReaderMetadata>>,
}

#[derive(Debug)]
pub(super) struct TypedFiles {
    files: Vec<Arc<TypedFile>>,
    pub fields: Fields,
    request: Arc<Request>,
}

impl TypedFiles {
    pub async fn open(inputs: &[Arc<Input>], request: &Arc<Request>) -> Result<Arc<Self>> {
        let open = |input: Arc<Input>| {
            let request = Arc::clone(request);
            runtime::spawn(runtime::io(), async move {
                let footer = if input.format == Format::Parquet {
                    Some(parquet::footer(&input, &request.memory).await?)
                } else {
                    None
                };
                let schema = match &footer {
                    Some(footer) => Arc::clone(footer.schema()),
                    None => streamed::schema(Arc::clone(&input)).await?,
                };
                Ok(Arc::new(TypedFile { input, schema, footer }))
            })
        };
        let files: Vec<_> =
            futures::stream::iter(inputs.to_vec()).map(open).buffered(SCHEMAS_IN_FLIGHT).try_collect().await?;
        let found = unify::columns(files.iter().map(|file| (file.input.name.as_str(), file.schema.fields())))?;
        let fields = request.options.declared_or(found.iter().map(|field| field.name().as_str()), false)?;
        let fields = fields
            .into_iter()
            .filter_map(|(place, declared)| declared.or_else(|| Some(Arc::clone(&found[place?]))))
            .collect();
        Ok(Arc::new(Self { files, fields, request: Arc::clone(request) }))
    }

    pub fn estimated_rows(&self) -> u64 {
        let rows = |file: &Arc<TypedFile>| {
            file.footer.as_ref().map_or(file.input.stored_bytes() / BYTES_PER_ROW, |footer| {
                footer.metadata().file_metadata().num_rows() as u64
            })
        };
        self.files.iter().map(rows).sum()
    }

    pub fn row_bytes(&self) -> usize {
        let groups =
            self.files.iter().filter_map(|file| file.footer.as_ref()).flat_map(|footer| footer.metadata().row_groups());
        groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(0) as usize
    }

    /// `filter` is on the columns of `table`, and serves only to skip parts of files.
    pub fn opener(
        self: &Arc<Self>,
        need: &Need,
        filter: Option<&Arc<dyn PhysicalExpr>>,
        table: &SchemaRef,
    ) -> Box<dyn Fn(usize) -> Pieces + Send> {
        let wanted: Fields = self.fields.iter().filter(|field| need.field(field.name()).is_some()).cloned().collect();
        let (this, wanted, skipper) = (
            Arc::clone(self),
            Arc::new(Schema::new(wanted)),
            filter.and_then(|filter| parquet::skipper(filter, table)),
        );
        Box::new(move |index| {
            let (file, wanted) = (Arc::clone(&this.files[index]), Arc::clone(&wanted));
            let names = file.schema.fields().iter().map(|field| field.name().as_str());
            let mut roots: Vec<_> =
                wanted.fields().iter().filter_map(|field| place_of(field.name(), names.clone())).collect();
            roots.sort_unstable();
            roots.dedup();
            let pieces = match &file.footer {
                Some(footer) => parquet::pieces(&file.input, footer, roots, skipper.as_deref(), &this.request),
                None => streamed::pieces(Arc::clone(&file.input), roots, Arc::clone(&this.request.meter)),
            };
            let conformed = move |piece: Piece| {
                let (file, wanted) = (Arc::clone(&file), Arc::clone(&wanted));
                Box::new(piece.map(move |batch| conform(&batch?, &wanted, &file.input.name))) as Piece
            };
            pieces.map_ok(conformed).boxed()
        })
    }
}

fn conform(batch: &RecordBatch, wanted: &SchemaRef, file: &str) -> Result<RecordBatch> {
    let (names, strict) = (
        batch.schema_ref().fields().iter().map(|field| field.name().as_str()),
        CastOptions { safe: false, ..CastOptions::default() },
    );
    let column = |field: &arrow::datatypes::FieldRef| match place_of(field.name(), names.clone())
        .map(|place| batch.column(place))
    {
        None => Ok(new_null_array(field.data_type(), batch.num_rows())),
        Some(same) if same.data_type() == field.data_type() => Ok(Arc::clone(same)),
        Some(other) => cast_column(other, field.data_type(), &strict)
            .map_err(|error| Error::from(error).context(format!("Column {} of {file}", field.name()))),
    };
    with_rows(Arc::clone(wanted), wanted.fields().iter().map(column).collect::<Result<_>>()?, batch.num_rows())
}
