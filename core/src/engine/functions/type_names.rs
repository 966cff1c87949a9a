//! Type names that DataFusion lacks, and times in microseconds, as in Iceberg.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::error::Result;
use datafusion::logical_expr::planner::TypePlanner;

use crate::iceberg::types::uuid_field;
use crate::sql::ast::{DataType as Sql, TimezoneInfo};

#[derive(Debug)]
pub(super) struct TypeNames {
    pub time_zone: Arc<str>,
}

impl TypePlanner for TypeNames {
    fn plan_type_field(&self, name: &Sql) -> Result<Option<FieldRef>> {
        let timestamp = |digits: Option<u64>, is_zoned: bool| {
            let unit = match digits {
                Some(0) => TimeUnit::Second,
                Some(1..=3) => TimeUnit::Millisecond,
                Some(7..) => TimeUnit::Nanosecond,
                _ => TimeUnit::Microsecond,
            };
            DataType::Timestamp(unit, is_zoned.then(|| Arc::clone(&self.time_zone)))
        };
        let data_type = match name {
            Sql::Uuid => return Ok(Some(Arc::new(uuid_field("")))),
            Sql::Timestamp(digits, zone) => {
                timestamp(*digits, matches!(zone, TimezoneInfo::WithTimeZone | TimezoneInfo::Tz))
            }
            Sql::Datetime(digits) | Sql::TimestampNtz(digits) => timestamp(*digits, false),
            Sql::Time(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
                DataType::Time64(TimeUnit::Microsecond)
            }
            Sql::Blob(None) | Sql::Binary(None) | Sql::Varbinary(None) | Sql::Bytes(None) => DataType::Binary,
            Sql::JSON | Sql::JSONB => DataType::Utf8View,
            Sql::HugeInt => DataType::Decimal128(38, 0),
            Sql::Int16 => DataType::Int16,
            Sql::Int32 => DataType::Int32,
            Sql::Int64 => DataType::Int64,
            Sql::UInt32 => DataType::UInt32,
            Sql::UInt64 | Sql::UBigInt => DataType::UInt64,
            Sql::Float32 => DataType::Float32,
            Sql::Float64 => DataType::Float64,
            Sql::Custom(name, modifiers) if modifiers.is_empty() && name.to_string().eq_ignore_ascii_case("long") => {
                DataType::Int64
            }
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}
