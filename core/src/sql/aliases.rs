//! The one table of functions from ClickHouse, DuckDB and Athena, in DataFusion's own SQL.

/// `(names, number of arguments, meaning)`. Names are caseless.
///
/// In a meaning, `$1` is the first argument, and the parameter of `f(p)(x)` comes last. These
/// rewrite a literal while planning: those that end in `_pattern`, `bucket_origin`,
/// `json_path`, and `json_keys`, whose argument stands for all the remaining ones.
const ALIASES: &[(&str, usize, &str)] = &[
    // Conditions
    ("if iff iif", 3, "CASE WHEN $1 THEN $2 ELSE $3 END"),
    ("if", 2, "CASE WHEN $1 THEN $2 END"),
    ("isNull", 1, "$1 IS NULL"),
    ("isNotNull", 1, "$1 IS NOT NULL"),
    // Aggregates
    ("countIf count_if", 1, "count(*) FILTER (WHERE $1)"),
    ("countIf", 2, "count($1) FILTER (WHERE $2)"),
    ("sumIf", 2, "sum($1) FILTER (WHERE $2)"),
    ("avgIf", 2, "avg(CAST($1 AS double)) FILTER (WHERE $2)"),
    ("minIf", 2, "min($1) FILTER (WHERE $2)"),
    ("maxIf", 2, "max($1) FILTER (WHERE $2)"),
    ("uniq uniqExact", 1, "count(DISTINCT $1)"),
    ("uniqIf uniqExactIf", 2, "count(DISTINCT $1) FILTER (WHERE $2)"),
    ("approx_count_distinct", 1, "approx_distinct($1)"),
    ("max_by arg_max argMax", 2, "first_value($1 ORDER BY $2 DESC) FILTER (WHERE $1 IS NOT NULL AND $2 IS NOT NULL)"),
    ("min_by arg_min argMin", 2, "first_value($1 ORDER BY $2) FILTER (WHERE $1 IS NOT NULL AND $2 IS NOT NULL)"),
    ("any any_value arbitrary", 1, "first_value($1) IGNORE NULLS"),
    ("first", 1, "first_value($1)"),
    ("last", 1, "last_value($1)"),
    ("string_agg", 1, "string_agg($1, ',')"),
    ("list", 1, "array_agg($1)"),
    ("groupArray", 1, "array_agg($1) FILTER (WHERE $1 IS NOT NULL)"),
    ("groupUniqArray", 1, "array_agg(DISTINCT $1) FILTER (WHERE $1 IS NOT NULL)"),
    ("quantile quantile_cont", 2, "percentile_cont(CAST($1 AS double), $2)"),
    ("approx_percentile approx_quantile", 2, "approx_percentile_cont($1, $2)"),
    ("stddevPop", 1, "stddev_pop($1)"),
    ("stddevSamp", 1, "stddev_samp($1)"),
    // DataFusion would cut these to the digits of their input.
    ("avg mean", 1, "avg(as_real($1))"),
    ("median", 1, "median(as_real($1))"),
    // Conversions
    ("toString", 1, "to_text($1)"),
    ("toInt32", 1, "CAST($1 AS int)"),
    ("toInt64", 1, "CAST($1 AS bigint)"),
    ("toUInt64", 1, "CAST($1 AS bigint unsigned)"),
    ("toFloat64", 1, "CAST($1 AS double)"),
    ("toInt64OrNull", 1, "TRY_CAST($1 AS bigint)"),
    ("toFloat64OrNull", 1, "TRY_CAST($1 AS double)"),
    ("date", 1, "CAST(as_time($1) AS date)"),
    ("toDate", 1, "coalesce(small_as_day($1), CAST(as_time($1) AS date))"),
    ("toDateTime", 1, "CAST(as_time($1) AS timestamp)"),
    ("toUUID", 1, "CAST($1 AS uuid)"),
    ("from_iso8601_timestamp parseDateTimeBestEffort", 1, "CAST($1 AS timestamptz)"),
    ("typeof toTypeName", 1, "type_name($1)"),
    ("sign", 1, "signum($1)"),
    ("intDiv", 2, "$1 // $2"),
    ("mod modulo", 2, "$1 % $2"),
    // Dates and times
    ("now current_timestamp", 0, "CAST(now() AS timestamptz)"),
    ("yesterday", 0, "current_date() - 1"),
    ("year toYear", 1, "date_part('year', $1)"),
    ("quarter toQuarter", 1, "date_part('quarter', $1)"),
    ("month toMonth", 1, "date_part('month', $1)"),
    ("week weekofyear toISOWeek", 1, "date_part('week', $1)"),
    ("day dayofmonth day_of_month toDayOfMonth", 1, "date_part('day', $1)"),
    ("dayofyear day_of_year toDayOfYear", 1, "date_part('doy', $1)"),
    ("dayofweek", 1, "date_part('dow', $1)"),
    ("isodow day_of_week toDayOfWeek", 1, "(date_part('dow', $1) + 6) % 7 + 1"),
    ("hour toHour", 1, "date_part('hour', $1)"),
    ("minute toMinute", 1, "date_part('minute', $1)"),
    ("second toSecond", 1, "date_part('second', $1)"),
    ("dayname", 1, "to_char($1, '%A')"),
    ("monthname", 1, "to_char($1, '%B')"),
    ("toYYYYMM", 1, "date_part('year', $1) * 100 + date_part('month', $1)"),
    ("toYYYYMMDD", 1, "date_part('year', $1) * 10000 + date_part('month', $1) * 100 + date_part('day', $1)"),
    ("toStartOfYear", 1, "CAST(date_trunc('year', $1) AS date)"),
    ("toStartOfQuarter", 1, "CAST(date_trunc('quarter', $1) AS date)"),
    ("toStartOfMonth", 1, "CAST(date_trunc('month', $1) AS date)"),
    ("toMonday", 1, "CAST(date_trunc('week', $1) AS date)"),
    ("toStartOfDay", 1, "date_trunc('day', $1)"),
    ("toStartOfHour", 1, "date_trunc('hour', $1)"),
    ("toStartOfMinute", 1, "date_trunc('minute', $1)"),
    ("time_bucket", 2, "date_bin($1, $2, bucket_origin($1))"),
    ("epoch", 1, "date_part('epoch', $1)"),
    ("toUnixTimestamp", 1, "to_unixtime($1)"),
    ("fromUnixTimestamp from_unixtime to_timestamp", 1, "CAST(as_time($1) AS timestamptz)"),
    (
        "last_day last_day_of_month toLastDayOfMonth",
        1,
        "CAST(date_trunc('month', $1) + INTERVAL '1 month' AS date) - 1",
    ),
    ("toStartOfWeek", 1, "CAST($1 AS date) - date_part('dow', $1)"),
    ("dateDiff", 3, "date_diff($1, $2, $3)"),
    ("date_add", 2, "$1 + $2"),
    ("date_add dateAdd", 3, "$3 + CAST(CAST($2 AS varchar) || ' ' || $1 AS interval)"),
    ("addDays", 2, "$1 + CAST(CAST($2 AS varchar) || ' day' AS interval)"),
    ("date_format", 2, "to_char($1, mysql_pattern($2))"),
    ("formatDateTime", 2, "to_char($1, clickhouse_pattern($2))"),
    ("date_parse", 2, "parse_time($1, mysql_pattern($2))"),
    ("strftime", 2, "to_char($1, strftime_pattern($2))"),
    ("strptime", 2, "parse_time($1, strftime_pattern($2))"),
    ("to_char", 2, "to_char($1, chrono_pattern($2))"),
    // Text
    ("lengthUTF8", 1, "character_length($1)"),
    ("lcase", 1, "lower($1)"),
    ("ucase", 1, "upper($1)"),
    ("startsWith prefix", 2, "starts_with($1, $2)"),
    ("endsWith suffix", 2, "ends_with($1, $2)"),
    ("replaceAll", 3, "replace($1, $2, $3)"),
    ("replaceRegexpAll", 3, "regexp_replace($1, $2, $3, 'g')"),
    ("match regexp_matches", 2, "regexp_like($1, $2)"),
    ("regexp_extract", 2, "regexp_extract($1, $2, 0)"),
    ("split string_split str_split", 2, "CASE WHEN $1 = '' THEN [''] ELSE string_to_array($1, nullif($2, '')) END"),
    ("splitByChar splitByString", 2, "CASE WHEN $2 = '' THEN [''] ELSE string_to_array($2, nullif($1, '')) END"),
    // Lists
    ("list_sort array_sort arraySort", 1, "array_sort($1, 'ASC', 'NULLS LAST')"),
    ("has", 2, "array_has($1, $2)"),
    ("arrayJoin", 1, "unnest($1)"),
    ("arrayStringConcat", 2, "array_to_string($1, $2)"),
    // JSON
    ("json_extract json_query", 2, "json_get_json($1, json_path($2))"),
    ("json_extract_string json_extract_scalar json_value get_json_object", 2, "json_as_text($1, json_path($2))"),
    ("json_array_length", 1, "json_length($1)"),
    ("json_array_length json_size", 2, "json_length($1, json_path($2))"),
    ("json_exists", 2, "CASE WHEN $1 IS NOT NULL THEN json_contains($1, json_path($2)) END"),
    ("JSONExtractString", ANY, "CASE WHEN $1 IS NOT NULL THEN coalesce(json_as_text($1, json_keys($2)), '') END"),
    (
        "JSONExtractInt JSONExtractUInt",
        ANY,
        "CASE WHEN $1 IS NOT NULL THEN coalesce(json_get_int($1, json_keys($2)), CAST(json_get_float($1, json_keys($2)) AS bigint), 0) END",
    ),
    ("JSONExtractFloat", ANY, "CASE WHEN $1 IS NOT NULL THEN coalesce(json_get_float($1, json_keys($2)), 0) END"),
    ("JSONExtractBool", ANY, "CASE WHEN $1 IS NOT NULL THEN coalesce(json_get_bool($1, json_keys($2)), false) END"),
    ("JSONExtractRaw", ANY, "CASE WHEN $1 IS NOT NULL THEN coalesce(json_get_json($1, json_keys($2)), '') END"),
    ("JSONHas", ANY, "json_contains($1, json_keys($2))"),
    ("JSONLength", ANY, "json_length($1, json_keys($2))"),
];

/// One argument or more.
const ANY: usize = usize::MAX;

fn rows(name: &str) -> impl Iterator<Item = &'static (&'static str, usize, &'static str)> {
    ALIASES.iter().filter(move |(names, ..)| names.split(' ').any(|alias| alias.eq_ignore_ascii_case(name)))
}

pub(super) fn meaning(name: &str, arguments: usize) -> Option<&'static str> {
    rows(name)
        .find(|(_, count, _)| *count == arguments || (*count == ANY && arguments > 0))
        .map(|(.., meaning)| *meaning)
}

pub(crate) fn alias_names() -> impl Iterator<Item = &'static str> {
    ALIASES.iter().flat_map(|(names, ..)| names.split(' '))
}
