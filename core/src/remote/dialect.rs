//! How each database writes names and values.

use arrow::datatypes::{DataType, TimeUnit};
use chrono::Datelike;
use datafusion::common::ScalarValue;

use super::Column;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    ClickHouse,
    Postgres,
    MySql,
}

impl Dialect {
    pub fn name(self, name: &str) -> String {
        match self {
            Self::ClickHouse => format!("`{}`", name.replace('\\', "\\\\").replace('`', "\\`")),
            Self::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
            Self::MySql => format!("`{}`", name.replace('`', "``")),
        }
    }

    /// `None` for text that the server cannot hold. No setting of the server changes what this means.
    pub fn text(self, text: &str) -> Option<String> {
        let escaped = || text.replace('\\', "\\\\").replace('\'', "''");
        Some(match self {
            _ if !text.contains(['\\', '\0']) => format!("'{}'", escaped()),
            Self::ClickHouse => format!("'{}'", escaped().replace('\0', "\\0")),
            Self::Postgres if text.contains('\0') => return None,
            Self::Postgres => format!("E'{}'", escaped()),
            Self::MySql => {
                format!("_utf8mb4 x'{}'", text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>())
            }
        })
    }

    pub(super) fn literal(self, value: &ScalarValue) -> Option<String> {
        // Beyond these years ClickHouse would take the nearest day that it has.
        let in_range = |year: i32| if self == Self::ClickHouse { 1900..2262 } else { 1000..10_000 }.contains(&year);
        Some(match (value, value.data_type()) {
            _ if value.is_null() => return None,
            (_, DataType::Boolean) => value.to_string(),
            (_, whole) if whole.is_integer() => value.to_string(),
            (ScalarValue::Float64(Some(real)), _) if real.is_finite() => self.double(&format!("{real:e}")),
            (ScalarValue::Float32(Some(real)), _) => return self.literal(&f64::from(*real).into()),
            (_, DataType::Decimal128(_, scale @ 0..)) => {
                let digits = arrow::util::display::array_value_to_string(&value.to_array().ok()?, 0).ok()?;
                if self == Self::ClickHouse { format!("toDecimal256('{digits}', {scale})") } else { digits }
            }
            (_, text) if text.is_string() => self.text(value.try_as_str()??)?,
            (ScalarValue::Date32(Some(days)), _) => {
                let date =
                    arrow::temporal_conversions::date32_to_datetime(*days).filter(|date| in_range(date.year()))?.date();
                if self == Self::ClickHouse { format!("toDate32('{date}')") } else { format!("DATE '{date}'") }
            }
            (_, DataType::Timestamp(_, zone)) => {
                let in_micros = value.cast_to(&DataType::Timestamp(TimeUnit::Microsecond, zone.clone())).ok();
                let in_micros =
                    in_micros.filter(|micros| micros.cast_to(&value.data_type()).is_ok_and(|back| back == *value));
                let Some(ScalarValue::TimestampMicrosecond(Some(micros), _)) = in_micros else { return None };
                let time =
                    chrono::DateTime::from_timestamp_micros(micros).filter(|time| in_range(time.year()))?.naive_utc();
                match self {
                    Self::ClickHouse => format!("toDateTime64('{time}', 6, 'UTC')"),
                    Self::Postgres if zone.is_some() => format!("TIMESTAMPTZ '{time}+00'"),
                    // A MySQL session of ours is in UTC.
                    _ => format!("TIMESTAMP '{time}'"),
                }
            }
            _ => return None,
        })
    }

    pub(super) fn double(self, number: &str) -> String {
        match self {
            Self::ClickHouse => format!("toFloat64({number})"),
            Self::Postgres => format!("CAST({number} AS float8)"),
            Self::MySql => format!("({number} * 1e0)"),
        }
    }

    /// `value` in a type that can be sent.
    pub(super) fn sendable(self, value: String, cast: Option<&str>) -> String {
        match (self, cast) {
            (_, None) => value,
            (Self::ClickHouse, Some(to)) => format!("CAST({value}, {})", self.text(to).unwrap_or_default()),
            (_, Some(to)) => format!("CAST({value} AS {to})"),
        }
    }

    /// A computed value in a form that can be sent. ClickHouse would send its older kinds of time as bare numbers.
    pub(super) fn computed(self, value: String, data_type: &DataType) -> String {
        match (self, data_type) {
            (Self::ClickHouse, DataType::Date32) => format!("toDate32({value})"),
            (Self::ClickHouse, DataType::Timestamp(TimeUnit::Microsecond, _)) => {
                format!("toDateTime64({value}, 6, 'UTC')")
            }
            _ => value,
        }
    }

    pub(super) fn selected(self, column: &Column) -> String {
        self.sendable(self.name(column.field.name()), column.cast.as_deref())
    }

    /// Text that compares by its bytes, whatever its collation.
    pub(super) fn bytewise(self, text: &str) -> String {
        match self {
            Self::ClickHouse => text.into(),
            Self::Postgres => format!("{text} COLLATE \"C\""),
            Self::MySql => format!("CAST(CONVERT({text} USING utf8mb4) AS BINARY)"),
        }
    }
}
