//! Gathers values that come row by row into columns.

use std::sync::Arc;

use arrow::array::builder::{
    BinaryBuilder, Decimal128Builder, Float64Builder, Int64Builder, IntervalMonthDayNanoBuilder, UInt64Builder,
};
use arrow::array::{ArrayBuilder, ArrayRef, ListArray, NullBufferBuilder, RecordBatch, RecordBatchOptions};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast_with_options;
use arrow::datatypes::{DataType, Field, SchemaRef};

use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::cast::{Loss, STRICT, checked_cast};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;

/// One column, in the few forms that values arrive in. It takes its real type when it is finished.
pub(super) enum Cells {
    /// Also booleans, days and microseconds.
    Integers(Int64Builder),
    Unsigned(UInt64Builder),
    Floats(Float64Builder),
    /// With their scale.
    Decimals(Decimal128Builder, i8),
    Intervals(IntervalMonthDayNanoBuilder),
    Bytes(BinaryBuilder),
    Lists {
        lengths: Vec<usize>,
        nulls: NullBufferBuilder,
        items: Box<Self>,
    },
}

impl Cells {
    pub fn push_null(&mut self) {
        match self {
            Self::Integers(values) => values.append_null(),
            Self::Unsigned(values) => values.append_null(),
            Self::Floats(values) => values.append_null(),
            Self::Decimals(values, _) => values.append_null(),
            Self::Intervals(values) => values.append_null(),
            Self::Bytes(values) => values.append_null(),
            Self::Lists { lengths, nulls, .. } => {
                lengths.push(0);
                nulls.append_null();
            }
        }
    }

    fn finish(&mut self, wanted: &DataType) -> Result<ArrayRef> {
        let through = |array: ArrayRef, between: DataType| Ok(cast_with_options(&array, &between, &STRICT)?);
        match (self, wanted) {
            (Self::Integers(values), DataType::Date32) => through(Arc::new(values.finish()), DataType::Int32),
            (Self::Integers(values), _) => Ok(ArrayBuilder::finish(values)),
            (Self::Unsigned(values), _) => Ok(ArrayBuilder::finish(values)),
            (Self::Floats(values), _) => Ok(ArrayBuilder::finish(values)),
            (Self::Decimals(values, scale), _) => Ok(Arc::new(values.finish().with_precision_and_scale(38, *scale)?)),
            (Self::Intervals(values), _) => Ok(ArrayBuilder::finish(values)),
            (Self::Bytes(values), DataType::Binary | DataType::FixedSizeBinary(_)) => Ok(ArrayBuilder::finish(values)),
            (Self::Bytes(values), _) => through(Arc::new(values.finish()), DataType::Utf8),
            (Self::Lists { lengths, nulls, items }, _) => {
                let items = items.finish(if let DataType::List(item) = wanted { item.data_type() } else { wanted })?;
                let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
                Ok(Arc::new(ListArray::try_new(
                    field,
                    OffsetBuffer::from_lengths(lengths.drain(..)),
                    items,
                    nulls.finish(),
                )?))
            }
        }
    }
}

pub(super) struct Gatherer {
    pub columns: Vec<Cells>,
    pub schema: SchemaRef,
    rows: usize,
    bytes: usize,
}

impl Gatherer {
    pub fn new(columns: Vec<Cells>, schema: SchemaRef) -> Self {
        Self { columns, schema, rows: 0, bytes: 0 }
    }

    pub fn in_column(&self, index: usize, error: Error) -> Error {
        error.context(format!("Column {}", self.schema.field(index).name()))
    }

    /// Counts a row whose values have been pushed. Returns whether there are enough for a batch.
    pub fn end_row(&mut self, bytes: usize) -> bool {
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + bytes);
        self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    pub fn take(&mut self, meter: &crate::runtime::Meter) -> Result<RecordBatch> {
        meter.bytes_fetched.add(std::mem::take(&mut self.bytes) as u64);
        let finish = |(cells, field): (&mut Cells, &Arc<Field>)| {
            cells.finish(field.data_type()).map_err(|error| error.context(format!("Column {}", field.name())))
        };
        let columns = self.columns.iter_mut().zip(self.schema.fields()).map(finish).collect::<Result<Vec<_>>>()?;
        conformed(&columns, std::mem::take(&mut self.rows), &self.schema)
    }
}

/// Columns are matched by place. Any beyond the schema's are there only because SQL cannot select none.
pub(super) fn conformed(columns: &[ArrayRef], rows: usize, schema: &SchemaRef) -> Result<RecordBatch> {
    let on_loss = |loss: Loss| match loss {
        Loss::Precision(given, stored) => Err(ErrorKind::Invalid.error(format!("{given} would become {stored}"))),
        Loss::Field(name) => Err(ErrorKind::Invalid.error(format!("it has gained the field {name}"))),
    };
    let column = |(column, field): (&ArrayRef, &Arc<Field>)| {
        checked_cast(column, field, &on_loss).map_err(|error| error.context(format!("Column {}", field.name())))
    };
    let columns = columns.iter().zip(schema.fields()).map(column).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}
