//! Files that carry their own types: Parquet, Arrow, Avro and ORC. Their columns are matched by name.

mod parquet;
mod streamed;
mod unify;

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};

use arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};

use datafusion::parquet::arrow::arrow_reader::ArrowReaderMetadata;
use datafusion::physical_expr::PhysicalExpr;
use futures::{StreamExt, TryStreamExt};

use super::exec::with_rows;
use super::input::Input;
use super::needs::Need;
use super::{Format, Piece, Pieces, Request, place_among};
use crate::error::{ErrorKind, Result};
use crate::iceberg::cast::{Loss, checked_cast};
use crate::naming::unique;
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
                    Some(footer) => parquet::schema(footer),
                    None => streamed::schema(Arc::clone(&input)).await?,
                };
                let mut taken = std::collections::HashSet::new();
                let named =
                    schema.fields().iter().map(|field| (**field).clone().with_name(unique(field.name(), &mut taken)));
                Ok(Arc::new(TypedFile { input, schema: Arc::new(Schema::new(named.collect::<Fields>())), footer }))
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
            let all = this.fields.iter().map(|field| field.name().as_str());
            let places: Vec<_> =
                wanted.fields().iter().map(|field| place_among(field.name(), all.clone(), names.clone())).collect();
            let mut roots: Vec<_> = places.iter().copied().flatten().collect();
            roots.sort_unstable();
            roots.dedup();
            // Avro is always decoded whole.
            let in_batch = |place: Option<usize>| {
                if file.input.format == Format::Avro { place } else { roots.binary_search(&place?).ok() }
            };
            let places: Arc<[_]> = places.into_iter().map(in_batch).collect();
            let pieces = match &file.footer {
                Some(footer) => parquet::pieces(&file.input, footer, roots, skipper.as_deref(), &this.request),
                None => streamed::pieces(Arc::clone(&file.input), roots, Arc::clone(&this.request.meter)),
            };
            let conformed = move |piece: Piece| {
                let (file, wanted, places) = (Arc::clone(&file), Arc::clone(&wanted), Arc::clone(&places));
                Box::new(piece.map(move |batch| conform(&batch?, &wanted, &places, &file.input.name))) as Piece
            };
            pieces.map_ok(conformed).boxed()
        })
    }
}

/// `places` says where in `batch` each wanted column is.
fn conform(batch: &RecordBatch, wanted: &SchemaRef, places: &[Option<usize>], file: &str) -> Result<RecordBatch> {
    let on_loss = |loss: Loss| match loss {
        Loss::Precision(given, stored) => Err(ErrorKind::Invalid
            .error(format!("{given} would become {stored}"))
            .hint("Give the column a type that holds it.")),
        // Only a declared type leaves fields out.
        Loss::Field(_) => Ok(()),
    };
    let column = |(field, place): (&FieldRef, &Option<usize>)| match place.map(|place| batch.column(place)) {
        None => Ok(new_null_array(field.data_type(), batch.num_rows())),
        Some(same) if same.data_type() == field.data_type() => Ok(Arc::clone(same)),
        Some(other) => checked_cast(other, field, &on_loss)
            .map_err(|error| error.context(format!("Column {} of {file}", field.name()))),
    };
    with_rows(
        Arc::clone(wanted),
        wanted.fields().iter().zip(places).map(column).collect::<Result<_>>()?,
        batch.num_rows(),
    )
}
