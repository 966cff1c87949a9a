//! `list[index]` as one `take`. DataFusion's own copies the items one call at a time.

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions_nested::extract::ArrayElement;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature};

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Subscript(ArrayElement);

impl ScalarUDFImpl for Subscript {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        self.0.schema_name(args)
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if let [ColumnarValue::Array(lists), indices] = &call.args[..]
            && let Some(lists) = lists.as_list_opt().filter(|lists| !lists.values().is_empty())
            && let Some(indices) = indices.to_array(lists.len())?.as_primitive_opt()
        {
            return Ok(ColumnarValue::Array(items(lists, indices)?));
        }
        self.0.invoke_with_args(call)
    }
}

/// An index counts from 1, or from -1 at the end.
fn items(lists: &ListArray, indices: &Int64Array) -> Result<ArrayRef> {
    let (starts, ends) = (&lists.offsets()[..lists.len()], &lists.offsets()[1..]);
    let place = |((&start, &end), &index): ((&i32, &i32), &i64)| {
        let place = i64::from(if index < 0 { end } else { start - 1 }).wrapping_add(index);
        let is_inside = (i64::from(start) <= place) & (place < i64::from(end));
        std::hint::select_unpredictable(is_inside, place as i32, -1)
    };
    let places = Vec::from_iter(starts.iter().zip(ends).zip(indices.values()).map(place));
    let inside = NullBuffer::new(BooleanBuffer::collect_bool(places.len(), |row| places[row] >= 0));
    let nulls = NullBuffer::union(Some(&inside), NullBuffer::union(lists.nulls(), indices.nulls()).as_ref());
    let places = UInt32Array::new(places.into_iter().map(|place| place.max(0) as u32).collect(), nulls);
    Ok(take(lists.values(), &places, None)?)
}
