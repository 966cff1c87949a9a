//! What manifests, files and row groups are known to hold. Anything in doubt is left unknown.

use std::sync::Arc;

use ::iceberg::spec::{PrimitiveType, Transform};
use ::iceberg::transform::create_transform_function;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{Months, NaiveDateTime, TimeDelta};
use datafusion::common::ScalarValue;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;

use crate::iceberg::manifest::{ContentFile, ManifestRef};
use crate::iceberg::metadata::{Metadata, PartitionField};
use crate::iceberg::read::Wanted;
use crate::iceberg::read::parquet::Footer;
use crate::iceberg::types::UUID_TYPE;
use crate::iceberg::values;

#[derive(Default)]
pub(super) struct Bounds {
    pub lower: Option<ScalarValue>,
    pub upper: Option<ScalarValue>,
    pub nulls: Option<u64>,
}

impl Bounds {
    fn or(self, other: Self) -> Self {
        Self { lower: self.lower.or(other.lower), upper: self.upper.or(other.upper), nulls: self.nulls.or(other.nulls) }
    }

    /// NaN lies outside a float's bounds, and the two zeros may stand for each other in them.
    fn allowing_for_floats(self, column: &Wanted, nans: Option<u64>) -> Self {
        if !column.data_type.is_floating() {
            return self;
        }
        let widen = |bound: Option<ScalarValue>, zero: f64| match bound?.cast_to(&DataType::Float64).ok()? {
            ScalarValue::Float64(Some(value)) if nans == Some(0) && !value.is_nan() => {
                ScalarValue::from(if value == 0.0 { zero } else { value }).cast_to(&column.data_type).ok()
            }
            _ => None,
        };
        Self { lower: widen(self.lower, -0.0), upper: widen(self.upper, 0.0), nulls: self.nulls }
    }
}

/// A set of rows that a filter may rule out whole.
pub(super) trait Container {
    fn rows(&self) -> Option<u64>;

    fn bounds(&self, metadata: &Metadata, column: &Wanted) -> Bounds;

    /// False when a hashed partition shows that `value` is not there.
    fn may_hold(&self, _metadata: &Metadata, _column: &Wanted, _value: &ScalarValue) -> bool {
        true
    }
}

/// The partition fields that derive from `column`, with their places in the partition.
fn derived<'a>(
    metadata: &'a Metadata,
    spec_id: i32,
    column: &Wanted,
) -> impl Iterator<Item = (usize, &'a PartitionField)> {
    let id = column.field.id;
    metadata.specs.get(&spec_id).into_iter().flatten().enumerate().filter(move |(_, field)| field.source_id == Some(id))
}

impl Container for Arc<ContentFile> {
    fn rows(&self) -> Option<u64> {
        self.has_row_count.then_some(self.rows)
    }

    fn bounds(&self, metadata: &Metadata, column: &Wanted) -> Bounds {
        let id = column.field.id;
        if !self.has_row_count || !column.field.field_type.is_primitive() || metadata.declared_types.contains_key(&id) {
            return Bounds::default();
        }
        let mut recorded = Bounds {
            lower: self.lower_bound(id).and_then(|bytes| values::decode(bytes, &column.data_type)),
            upper: self.upper_bound(id).and_then(|bytes| values::decode(bytes, &column.data_type)),
            nulls: self.null_count(id),
        };
        match (&column.data_type, &mut recorded.upper) {
            // Java orders UUIDs as signed numbers.
            (&UUID_TYPE, _) => (recorded.lower, recorded.upper) = (None, None),
            (DataType::Timestamp(..), Some(upper)) if self.format == "ORC" => {
                // ORC keeps these to the millisecond, and not every writer rounds outwards.
                let slack = ScalarValue::new_interval_dt(0, 1);
                recorded.upper = upper.add_checked(&slack).ok();
                recorded.lower = recorded.lower.and_then(|lower| lower.sub_checked(&slack).ok());
            }
            _ => {}
        }
        let bounds = derived(metadata, self.spec_id, column).fold(recorded, |known, (place, field)| {
            let implied = match (self.partition[place].as_deref(), field.transform) {
                (_, Transform::Void | Transform::Unknown) => return known,
                (None, _) => Bounds { nulls: Some(self.rows), ..Bounds::default() },
                (Some(value), transform) => {
                    Bounds { nulls: Some(0), ..source_bounds(transform, value, value, &column.data_type) }
                }
            };
            // Readers take an identity column from the partition, whatever the file says.
            if field.transform == Transform::Identity { implied } else { known.or(implied) }
        });
        bounds.allowing_for_floats(column, self.nan_count(id))
    }

    fn may_hold(&self, metadata: &Metadata, column: &Wanted, value: &ScalarValue) -> bool {
        derived(metadata, self.spec_id, column).all(|(place, field)| {
            let bucket = || {
                let primitive = column
                    .field
                    .field_type
                    .as_primitive_type()
                    .filter(|_| matches!(field.transform, Transform::Bucket(_)))?;
                // A date may have been promoted, and nanoseconds hash as microseconds only in newer writers.
                let is_sure = value.data_type() == column.data_type
                    && !matches!(primitive, PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs);
                let bucket = create_transform_function(&field.transform)
                    .ok()?
                    .transform_literal(&values::to_datum(value, primitive).filter(|_| is_sure)?)
                    .ok()??;
                Some(values::primitive_bytes(bucket.literal()))
            };
            bucket().is_none_or(|bucket| self.partition[place] == Some(bucket))
        })
    }
}

impl Container for Arc<ManifestRef> {
    fn rows(&self) -> Option<u64> {
        None
    }

    fn bounds(&self, metadata: &Metadata, column: &Wanted) -> Bounds {
        let implied = self.spec_id.into_iter().flat_map(|spec_id| derived(metadata, spec_id, column)).filter_map(
            |(place, field)| {
                let summary = self
                    .partitions
                    .get(place)
                    .filter(|_| !matches!(field.transform, Transform::Void | Transform::Unknown))?;
                let range =
                    source_bounds(field.transform, summary.lower.as_ref()?, summary.upper.as_ref()?, &column.data_type);
                Some(Bounds { nulls: (!summary.contains_null).then_some(0), ..range })
            },
        );
        implied.fold(Bounds::default(), Bounds::or).allowing_for_floats(column, None)
    }
}

pub(super) struct RowGroup<'a> {
    pub file: &'a Arc<ContentFile>,
    pub footer: &'a Footer,
    pub index: usize,
}

impl Container for RowGroup<'_> {
    fn rows(&self) -> Option<u64> {
        self.footer.row_groups()[self.index].num_rows().try_into().ok()
    }

    fn bounds(&self, metadata: &Metadata, column: &Wanted) -> Bounds {
        let read = || {
            let (reader, group) = (&self.footer.reader, &self.footer.row_groups()[self.index]);
            let root = self.footer.ids.position(column.field.id).filter(|_| column.field.field_type.is_primitive())?;
            let leaf = self.footer.leaf_of(root)?;
            let (stored, statistics) = (reader.schema().field(root), group.column(leaf).statistics()?);
            // Old writers compared bytes as signed, and INT96 has no defined order.
            let is_sound = statistics.is_min_max_backwards_compatible() || !statistics.is_min_max_deprecated();
            let is_identity =
                derived(metadata, self.file.spec_id, column).any(|(_, field)| field.transform == Transform::Identity);
            if !is_sound
                || is_identity
                || matches!(statistics, datafusion::parquet::file::statistics::Statistics::Int96(_))
            {
                return None;
            }
            let converter = StatisticsConverter::from_column_index(leaf, stored, reader.parquet_schema()).ok()?;
            let [lower, upper] = [converter.row_group_mins([group]), converter.row_group_maxes([group])].map(|bound| {
                ScalarValue::try_from_array(&bound.ok()?, 0)
                    .ok()?
                    .cast_to(&column.data_type)
                    .ok()
                    .filter(|value| !value.is_null())
            });
            Some(Bounds { lower, upper, nulls: statistics.null_count_opt() })
        };
        read().unwrap_or_default().allowing_for_floats(column, self.file.nan_count(column.field.id))
    }
}

/// The range of source values behind partition values from `lower` to `upper`.
fn source_bounds(transform: Transform, lower: &[u8], upper: &[u8], source: &DataType) -> Bounds {
    let range = || match transform {
        Transform::Identity if source == &UUID_TYPE && lower != upper => None,
        Transform::Identity => Some((values::decode(lower, source), values::decode(upper, source))),
        Transform::Truncate(width) if source.is_integer() => {
            let (start, end) = (integer(lower)?, integer(upper)?.checked_add(i64::from(width) - 1)?);
            // Truncating the lowest integers wraps around to the highest, whose end then does not fit.
            let (start, end) =
                (values::decode(&start.to_le_bytes(), source)?, values::decode(&end.to_le_bytes(), source)?);
            Some((Some(start), Some(end)))
        }
        Transform::Truncate(_) if source == &DataType::Utf8View => {
            let mut end: Vec<char> = std::str::from_utf8(upper).ok()?.chars().collect();
            let after = end.pop().and_then(|last| char::from_u32(last as u32 + 1));
            Some((
                values::decode(lower, source),
                after.map(|after| ScalarValue::Utf8View(Some(end.into_iter().chain([after]).collect()))),
            ))
        }
        Transform::Year | Transform::Month | Transform::Day | Transform::Hour => {
            // Old Java writers put some values from before 1970 one period too late.
            let first = integer(lower).map(|period| if period <= 0 { period - 1 } else { period })?;
            let last_instant = period_start(transform, integer(upper)?.checked_add(1)?)? - TimeDelta::nanoseconds(1);
            Some((instant(period_start(transform, first)?, source), instant(last_instant, source)))
        }
        _ => None,
    };
    let (lower, upper) = range().unwrap_or_default();
    Bounds { lower, upper, nulls: None }
}

fn integer(bytes: &[u8]) -> Option<i64> {
    values::decode(bytes, &DataType::Int64)?.try_into().ok()
}

fn period_start(transform: Transform, period: i64) -> Option<NaiveDateTime> {
    let epoch = chrono::DateTime::UNIX_EPOCH.naive_utc();
    let months = match transform {
        Transform::Hour => return epoch.checked_add_signed(TimeDelta::try_hours(period)?),
        Transform::Day => return epoch.checked_add_signed(TimeDelta::try_days(period)?),
        Transform::Year => period.checked_mul(12)?,
        _ => period,
    };
    let distance = Months::new(months.unsigned_abs().try_into().ok()?);
    if months < 0 { epoch.checked_sub_months(distance) } else { epoch.checked_add_months(distance) }
}

fn instant(time: NaiveDateTime, data_type: &DataType) -> Option<ScalarValue> {
    let time = time.and_utc();
    let value = match data_type {
        DataType::Date32 => time.timestamp().div_euclid(86_400),
        DataType::Timestamp(TimeUnit::Microsecond, _) => time.timestamp_micros(),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => time.timestamp_nanos_opt()?,
        _ => return None,
    };
    values::decode(&value.to_le_bytes(), data_type)
}
