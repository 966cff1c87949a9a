//! Turns a large join on several whole numbers into a join on one small number, which DataFusion finds in an array.
//!
//! It would otherwise miss the cache for each key of each match, one after another.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{cast, concat_batches, max, min};
use arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::common::{NullEquality, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, DynamicFilterPhysicalExpr, IsNotNullExpr, lit};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, conjunction};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use hashbrown::HashTable;

use super::replay::Replay;
use super::{Plan, Work, rows};
use crate::engine::functions::function;
use crate::error::Result;

type Expr = Arc<dyn PhysicalExpr>;

/// Fewer rows are in the cache wherever they lie.
const MIN_ROWS: usize = 32 << 10;

/// The join over `build`, which is the one partition of its table's rows. `None` if it does not suit.
pub(super) fn plan(stock: &HashJoinExec, build: &[RecordBatch], work: &Work) -> Result<Option<Plan>> {
    let (held, probed): (Vec<_>, Vec<_>) = stock.on().iter().cloned().unzip();
    let (schema, row_count) = (stock.left().schema(), build.iter().map(RecordBatch::num_rows).sum::<usize>());
    let types = held.iter().map(|key| key.data_type(&schema)).collect::<Result<Vec<_>, _>>()?;
    let is_whole =
        |key: &DataType| key.is_signed_integer() || matches!(key, DataType::Date32 | DataType::Timestamp(..));
    if types.len() < 2
        || !types.iter().all(is_whole)
        || !(MIN_ROWS..u32::MAX as usize).contains(&row_count)
        || (stock.mode, stock.null_equality()) != (PartitionMode::CollectLeft, NullEquality::NullEqualsNothing)
    {
        return Ok(None);
    }
    let (_timer, all) = (work.time.timer(), concat_batches(&schema, build)?);
    let Some(numbers) = Numbers::of(evaluate_expressions_to_arrays(&held, &all)?)? else { return Ok(None) };

    let mut tests = Vec::new();
    for ((key, data_type), (low, high)) in probed.iter().zip(&types).zip(&numbers.bounds) {
        for (operator, bound) in [(Operator::GtEq, low), (Operator::LtEq, high)] {
            let bound = lit(ScalarValue::from(*bound).cast_to(data_type)?);
            tests.push(Arc::new(BinaryExpr::new(Arc::clone(key), operator, bound)) as Expr);
        }
    }
    let field = Arc::new(Field::new("", DataType::UInt32, true));
    let result = Arc::clone(&field);
    let number = Arc::new(function(
        "key_number",
        types.len(),
        move |_| Arc::clone(&result),
        move |keys, _, _| numbers.find(keys),
    ));
    let number_of = |keys| -> Expr {
        let options = Arc::clone(work.context.session_config().options());
        Arc::new(ScalarFunctionExpr::new(number.name(), Arc::clone(&number), keys, Arc::clone(&field), options))
    };
    let (held, probed) = (number_of(held), number_of(probed));
    tests.push(Arc::new(IsNotNullExpr::new(Arc::clone(&probed))));
    for produced in stock.dynamic_expressions_produced() {
        if let Some(filter) = produced.downcast_ref::<DynamicFilterPhysicalExpr>() {
            filter.update(conjunction(tests.clone()))?;
            filter.mark_complete();
        }
    }

    let build = Replay::like(stock.left(), vec![rows(schema, futures::stream::iter([Ok(all)]))]);
    let join = stock.builder().with_new_children(vec![build, Arc::clone(stock.right())])?.with_on(vec![(held, probed)]);
    // Its own filter would be on the number, by which no file can be skipped.
    let unread = Arc::new(DynamicFilterPhysicalExpr::new(Vec::new(), lit(true)));
    Ok(Some(Arc::new(join.build()?.with_dynamic_filter_expr(unread)?)))
}

/// Numbers the distinct keys of a join's table.
struct Numbers {
    bounds: Vec<(i64, i64)>,
    by_packed_key: HashTable<(u64, u32)>,
    /// The table's own keys and their numbers, which the join asks for twice.
    own: (Vec<ArrayRef>, ArrayRef),
}

impl Numbers {
    /// `None` unless the keys of a row can be packed into 64 bits.
    fn of(keys: Vec<ArrayRef>) -> Result<Option<Self>> {
        let wide = widened(&keys)?;
        let bounds: Option<Vec<_>> = wide.iter().map(|key| min(key).zip(max(key))).collect();
        let fits = |bounds: &Vec<(i64, i64)>| {
            bounds
                .iter()
                .try_fold(1u64, |all, (low, high)| all.checked_mul(high.abs_diff(*low).checked_add(1)?))
                .is_some()
        };
        let Some(bounds) = bounds.filter(fits) else { return Ok(None) };
        let ((packed, valid), mut table) = (packed(&wide, &bounds), HashTable::with_capacity(keys[0].len()));
        let number = |(key, is_valid): (&u64, bool)| {
            let next = table.len() as u32;
            let entry = is_valid.then(|| table.entry(hash(*key), |(own, _)| own == key, |(own, _)| hash(*own)));
            entry.map_or(0, |entry| entry.or_insert((*key, next)).get().1)
        };
        let numbers = UInt32Array::new(packed.iter().zip(&valid).map(number).collect(), Some(valid.clone()));
        Ok(Some(Self { bounds, by_packed_key: table, own: (keys, Arc::new(numbers)) }))
    }

    /// Null for a row whose keys the table lacks.
    fn find(&self, keys: &[ArrayRef]) -> Result<ArrayRef> {
        const NONE: u32 = u32::MAX;
        if keys.iter().zip(&self.own.0).all(|(key, own)| key.to_data().ptr_eq(&own.to_data())) {
            return Ok(Arc::clone(&self.own.1));
        }
        let (packed, valid) = packed(&widened(keys)?, &self.bounds);
        let find = |key: &u64| self.by_packed_key.find(hash(*key), |(own, _)| own == key).map_or(NONE, |found| found.1);
        let numbers = Vec::from_iter(packed.iter().map(find));
        let found = &BooleanBuffer::collect_bool(numbers.len(), |row| numbers[row] != NONE) & valid.inner();
        Ok(Arc::new(UInt32Array::new(numbers.into(), Some(NullBuffer::new(found)).filter(|all| all.null_count() > 0))))
    }
}

fn widened(keys: &[ArrayRef]) -> Result<Vec<Int64Array>> {
    keys.iter().map(|key| Ok(cast(key, &DataType::Int64)?.as_primitive::<Int64Type>().clone())).collect()
}

/// Each row's keys as one number, which is valid if none is null or out of its bounds.
fn packed(keys: &[Int64Array], bounds: &[(i64, i64)]) -> (Vec<u64>, NullBuffer) {
    let (mut packed, mut valid) = (vec![0u64; keys[0].len()], BooleanBuffer::new_set(keys[0].len()));
    for (key, &(low, high)) in keys.iter().zip(bounds) {
        let (values, last) = (key.values(), high.abs_diff(low));
        let distance = |value: i64| value.wrapping_sub(low) as u64;
        for (all, value) in packed.iter_mut().zip(values) {
            *all = all.wrapping_mul(last + 1).wrapping_add(distance(*value));
        }
        valid &= &BooleanBuffer::collect_bool(values.len(), |row| distance(values[row]) <= last);
        key.nulls().inspect(|nulls| valid &= nulls.inner());
    }
    (packed, valid.into())
}

fn hash(key: u64) -> u64 {
    use std::hash::BuildHasher;
    datafusion::common::hash_utils::RandomState::with_seed(0).hash_one(key)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    type Row = [Option<i64>; 2];

    fn rows() -> impl Strategy<Value = Vec<Row>> {
        let key = || prop::option::weighted(0.9, prop_oneof![60 => -3..4i64, 1 => Just(i64::MIN), 1 => Just(i64::MAX)]);
        prop::collection::vec([key(), key()], 1..30)
    }

    proptest! {
        #![proptest_config(crate::fuzz::seeded())]

        #[test]
        fn rows_share_a_number_exactly_if_they_match(held in rows(), probed in rows()) {
            let keys = |rows: &[Row]| [0, 1].map(|key| Arc::new(Int64Array::from_iter(rows.iter().map(|row| row[key]))) as ArrayRef);
            let own = keys(&held);
            let Some(numbers) = Numbers::of(own.to_vec()).unwrap() else { return Ok(()) };
            let [left, again, right] = [own, keys(&held), keys(&probed)].map(|keys| UInt32Array::from(numbers.find(&keys).unwrap().to_data()));
            prop_assert_eq!(&left, &again);
            for (row, number) in probed.iter().zip(&right) {
                for (other, own) in held.iter().zip(&left) {
                    prop_assert_eq!(number.is_some() && number == own, row == other && !row.contains(&None));
                }
            }
        }
    }
}
