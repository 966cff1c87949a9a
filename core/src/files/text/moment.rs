//! Dates and times as people write them.

use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};

const NANOS_PER_SECOND: i64 = 1_000_000_000;
const DAYS_BEFORE_1970: i32 = 719_163;

pub(super) const ISO: &str = "%Y-%m-%d";

/// The spellings of a date that are recognised. A column keeps to one.
pub(super) const PATTERNS: [&str; 19] = [
    ISO,
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%m.%d.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%d.%m.%y",
    "%d-%B-%y",
    "%d %B %y",
    "%d. %B %Y",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Moment {
    pub days: i32,
    /// The time of day.
    pub nanos: Option<i64>,
    pub offset_seconds: Option<i32>,
}

impl Moment {
    #[inline]
    pub fn parse(text: &str, pattern: &str) -> Option<Self> {
        let (date, rest) = match text.as_bytes() {
            [a, b, c, d, b'-', e, f, b'-', g, h, ..] if pattern == ISO && text.is_char_boundary(10) => (
                NaiveDate::from_ymd_opt(number(&[*a, *b, *c, *d])? as i32, number(&[*e, *f])?, number(&[*g, *h])?)?,
                &text[10..],
            ),
            _ if pattern == ISO => return None,
            _ if ["%H", "%I", "%T", "%R", "%s"].iter().any(|code| pattern.contains(code)) => {
                return Self::with_own_clock(text, pattern);
            }
            // `1.2.24` is likelier a version.
            _ if pattern == "%d.%m.%y" && text.split(' ').next()?.len() != 8 => return None,
            _ => NaiveDate::parse_and_remainder(text, pattern).ok().filter(|(date, _)| date.year() >= 1000)?,
        };
        let days = date.num_days_from_ce() - DAYS_BEFORE_1970;
        if rest.is_empty() {
            return Some(Self { days, nanos: None, offset_seconds: None });
        }
        let (nanos, zone) = clock(rest.strip_prefix(['T', ' ', ','])?.trim_start())?;
        Some(Self { days, nanos: Some(nanos), offset_seconds: offset(zone.trim_start())? })
    }

    fn with_own_clock(text: &str, pattern: &str) -> Option<Self> {
        let zoned = chrono::DateTime::parse_from_str(text, pattern).ok();
        let time =
            zoned.map(|time| time.naive_local()).or_else(|| NaiveDateTime::parse_from_str(text, pattern).ok())?;
        let nanos = i64::from(time.num_seconds_from_midnight()) * NANOS_PER_SECOND + i64::from(time.nanosecond());
        Some(Self {
            days: time.num_days_from_ce() - DAYS_BEFORE_1970,
            nanos: Some(nanos),
            offset_seconds: zoned.map(|time| time.offset().local_minus_utc()),
        })
    }

    /// Since 1970, in UTC if it has an offset. `None` if a tick is too coarse for it, or there are too many.
    #[inline]
    pub fn ticks(&self, nanos_per_tick: i64) -> Option<i64> {
        let (nanos, seconds) =
            (self.nanos.unwrap_or(0), i64::from(self.days) * 86_400 - i64::from(self.offset_seconds.unwrap_or(0)));
        (nanos % nanos_per_tick == 0)
            .then(|| seconds.checked_mul(NANOS_PER_SECOND / nanos_per_tick)?.checked_add(nanos / nanos_per_tick))?
    }
}

#[inline]
fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |value, digit| digit.is_ascii_digit().then(|| value * 10 + u32::from(digit - b'0')))
}

/// A time of day in nanoseconds, and what follows it.
pub(super) fn clock(text: &str) -> Option<(i64, &str)> {
    let (mut hours, minutes, mut rest) = match text.as_bytes() {
        [a, b, b':', c, d, ..] => (number(&[*a, *b])?, number(&[*c, *d])?, text.get(5..)?),
        [a, b':', c, d, ..] => (number(&[*a])?, number(&[*c, *d])?, text.get(4..)?),
        _ => return None,
    };
    let (mut seconds, mut nanos) = (0, 0);
    if let [b':', a, b, ..] = rest.as_bytes() {
        (seconds, rest) = (number(&[*a, *b])?, rest.get(3..)?);
        if let Some(fraction) = rest.strip_prefix(['.', ',']) {
            let digits = Some(fraction.bytes().take_while(u8::is_ascii_digit).count())
                .filter(|digits| (1..=9).contains(digits))?;
            (nanos, rest) =
                (number(&fraction.as_bytes()[..digits])? * 10u32.pow(9 - digits as u32), &fraction[digits..]);
        }
    }
    if let [half @ (b'a' | b'A' | b'p' | b'P'), b'm' | b'M', ..] = rest.trim_start().as_bytes() {
        hours = Some(hours).filter(|hours| (1..=12).contains(hours))? % 12
            + if half.eq_ignore_ascii_case(&b'p') { 12 } else { 0 };
        rest = &rest.trim_start()[2..];
    }
    (hours < 24 && minutes < 60 && seconds < 60)
        .then(|| (i64::from((hours * 60 + minutes) * 60 + seconds) * NANOS_PER_SECOND + i64::from(nanos), rest))
}

/// `Some(None)` when there is none.
fn offset(text: &str) -> Option<Option<i32>> {
    let (sign, hours, minutes) = match text.as_bytes() {
        [] => return Some(None),
        b"Z" | b"UTC" | b"GMT" => return Some(Some(0)),
        [sign, a, b] => (sign, number(&[*a, *b])?, 0),
        [sign, a, b, c, d] | [sign, a, b, b':', c, d] => (sign, number(&[*a, *b])?, number(&[*c, *d])?),
        _ => return None,
    };
    let seconds = (hours < 24 && minutes < 60).then_some((hours * 60 + minutes) as i32 * 60)?;
    [(b'+', seconds), (b'-', -seconds)].into_iter().find(|(known, _)| known == sign).map(|(_, seconds)| Some(seconds))
}
