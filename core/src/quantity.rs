//! Numbers as people read them.

use std::time::Duration;

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    digits
        .char_indices()
        .flat_map(|(index, digit)| {
            (index > 0 && (digits.len() - index).is_multiple_of(3)).then_some(',').into_iter().chain([digit])
        })
        .collect()
}

/// `1 row`, `1,200 rows`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

pub fn bytes(count: u64) -> String {
    bytesize::ByteSize(count).to_string()
}

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..60 => format!("{:.1} s", time.as_secs_f32()),
        seconds => format!("{} min {} s", seconds / 60, seconds % 60),
    }
}

/// Reads a size such as `512MiB` or `2 GB`.
pub fn parse_bytes(text: &str) -> Result<usize, String> {
    let size = text.parse::<bytesize::ByteSize>().ok().and_then(|size| usize::try_from(size.0).ok());
    size.ok_or_else(|| "expected a size such as 512MiB or 2GB".into())
}

/// An instant on the clock of `zone`, such as `2026-03-01 14:05:09`.
pub fn instant(milliseconds: i64, zone: &str) -> String {
    let time = chrono::DateTime::from_timestamp_millis(milliseconds).unwrap_or_default();
    let local = zone
        .parse::<arrow::array::timezone::Tz>()
        .map_or(time.naive_utc(), |zone| time.with_timezone(&zone).naive_local());
    local.format("%Y-%m-%d %H:%M:%S").to_string()
}
