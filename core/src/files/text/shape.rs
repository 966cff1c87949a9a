//! What a column's values have looked like so far. It only ever widens.

use std::collections::HashMap;

use super::moment::{self, ISO, Moment, PATTERNS};
use super::numeral::{self, Numeral};
use crate::files::ReadOptions;

/// These stand for NULL in a column of numbers or times. Among text they are text: `NA` is also a region.
pub(super) fn is_null_marker(text: &str) -> bool {
    ["", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "Null", "None", "-"].contains(&text)
}

#[derive(Clone, Debug, Default)]
pub(super) enum Shape {
    /// Only NULLs.
    #[default]
    Unknown,
    /// Only words that might stand for NULL or NaN.
    Markers {
        has_nan: bool,
    },
    Bool,
    /// As read with a decimal point, and with a decimal comma, where all values can be read that way.
    Number([Option<Digits>; 2], Option<Doubt>),
    Time(Times, Option<Doubt>),
    Clock,
    Text,
    Struct(Members),
    List(Box<Shape>),
}

/// A value that the readings which are left would take differently, and later its line and file.
#[derive(Clone, Debug)]
pub(super) struct Doubt {
    pub value: String,
    pub place: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Digits {
    pub whole: usize,
    pub scale: usize,
    pub has_fraction: bool,
    /// An exponent, NaN or an infinity.
    pub needs_double: bool,
    pub outgrows_long: bool,
    pub outgrows_double: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Times {
    /// A bit for each of [`PATTERNS`] that reads every value, and the next for the call's own format.
    pub patterns: u32,
    pub has_clock: bool,
    pub has_zone: bool,
    pub has_nanos: bool,
    outgrows_nanos: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Members {
    pub all: Vec<(String, Shape)>,
    places: HashMap<String, usize>,
}

impl Members {
    /// `guess` is where it probably is.
    pub fn place(&mut self, name: &str, guess: usize) -> usize {
        if self.all.get(guess).is_some_and(|(known, _)| known == name) {
            return guess;
        }
        self.places.get(name).copied().unwrap_or_else(|| {
            self.all.push((name.into(), Shape::Unknown));
            *self.places.entry(name.into()).or_insert(self.all.len() - 1)
        })
    }

    pub fn merge(&mut self, other: Self) {
        for (guess, (name, shape)) in other.all.into_iter().enumerate() {
            let place = self.place(&name, guess);
            self.all[place].1.merge(shape);
        }
    }
}

impl Digits {
    fn of(text: &str, has_decimal_comma: bool) -> Option<Self> {
        let is_address = has_decimal_comma && text.parse::<std::net::Ipv4Addr>().is_ok();
        let plain = numeral::plain(text, has_decimal_comma).filter(|_| !is_address)?;
        let numeral = Numeral::of(&plain)
            .filter(|numeral| !numeral.is_code && (!numeral.has_exponent || numeral.double(&plain).is_some()))?;
        Some(Self {
            whole: numeral.whole_digits,
            scale: numeral.scale,
            has_fraction: numeral.has_point,
            needs_double: numeral.has_exponent,
            outgrows_long: numeral.integer(&plain).is_none_or(|value| i64::try_from(value).is_err()),
            outgrows_double: !numeral.fits_double(&plain),
        })
    }

    fn and(self, other: Self) -> Self {
        Self {
            whole: self.whole.max(other.whole),
            scale: self.scale.max(other.scale),
            has_fraction: self.has_fraction | other.has_fraction,
            needs_double: self.needs_double | other.needs_double,
            outgrows_long: self.outgrows_long | other.outgrows_long,
            outgrows_double: self.outgrows_double | other.outgrows_double,
        }
    }
}

impl Times {
    pub fn pattern(bit: u32, options: &ReadOptions) -> &str {
        PATTERNS.get(bit as usize).copied().or(options.date_format.as_deref()).unwrap_or(ISO)
    }
}

impl Shape {
    /// A field of a CSV file.
    pub fn observe(&mut self, text: &str, options: &ReadOptions) {
        let text = text.trim_ascii();
        let patterns = match (&*self, &options.date_format) {
            (Self::Text, _) => return,
            (Self::Time(times, _), _) => times.patterns,
            (_, Some(_)) => 1 | 1 << PATTERNS.len(),
            (_, None) => (1 << PATTERNS.len()) - 1,
        };
        let number = || Self::number(text, options.has_decimal_comma);
        let time = || Self::time(text, patterns, options);
        // The call's own format may be all digits.
        let typed = if options.date_format.is_some() { time().or_else(number) } else { number().or_else(time) };
        self.merge(typed.unwrap_or_else(|| match text {
            _ if is_null_marker(text) => Self::Markers { has_nan: false },
            _ if numeral::non_finite(text).is_some() => Self::Markers { has_nan: true },
            _ if boolean(text).is_some() => Self::Bool,
            _ if text.len() >= 8
                && moment::clock(text).is_some_and(|(nanos, rest)| rest.is_empty() && nanos % 1000 == 0) =>
            {
                Self::Clock
            }
            _ => Self::Text,
        }));
    }

    /// A JSON string, which is a time only in ISO 8601 or in the call's own format.
    pub fn observe_string(&mut self, text: &str, options: &ReadOptions) {
        if !matches!(self, Self::Text) {
            self.merge(
                Self::time(text, 1 | u32::from(options.date_format.is_some()) << PATTERNS.len(), options)
                    .unwrap_or(Self::Text),
            );
        }
    }

    pub fn number(text: &str, has_decimal_comma: Option<bool>) -> Option<Self> {
        let has_marks = text.contains(['.', ',']);
        let read = |comma: bool| (has_decimal_comma != Some(!comma)).then(|| Digits::of(text, comma))?;
        let point = read(false);
        let readings = [point, if has_marks || has_decimal_comma.is_some() { read(true) } else { point }];
        let doubt =
            (has_marks && readings.iter().all(Option::is_some)).then(|| Doubt { value: text.into(), place: None });
        readings.iter().any(Option::is_some).then_some(Self::Number(readings, doubt))
    }

    fn time(text: &str, allowed: u32, options: &ReadOptions) -> Option<Self> {
        let (mut times, mut first, mut doubt) = (Times::default(), None, None);
        for bit in (0..=PATTERNS.len() as u32).filter(|bit| allowed >> bit & 1 == 1 && text.len() >= 6) {
            let Some(moment) = Moment::parse(text, Times::pattern(bit, options)) else { continue };
            times.patterns |= 1 << bit;
            if *first.get_or_insert(moment) != moment {
                doubt = Some(Doubt { value: text.into(), place: None });
            }
        }
        let moment = first?;
        (times.has_clock, times.has_zone) = (moment.nanos.is_some(), moment.offset_seconds.is_some());
        (times.has_nanos, times.outgrows_nanos) = (moment.ticks(1000).is_none(), moment.ticks(1).is_none());
        Some(if times.has_nanos && times.outgrows_nanos { Self::Text } else { Self::Time(times, doubt) })
    }

    pub fn merge(&mut self, other: Self) {
        let nan = Digits { needs_double: true, ..Digits::default() };
        *self = match (std::mem::take(self), other) {
            (Self::Unknown, only) | (only, Self::Unknown) => only,
            (Self::Markers { has_nan: a }, Self::Markers { has_nan: b }) => Self::Markers { has_nan: a | b },
            (Self::Markers { has_nan: false }, typed) | (typed, Self::Markers { has_nan: false }) => typed,
            (Self::Markers { .. }, Self::Number(readings, doubt))
            | (Self::Number(readings, doubt), Self::Markers { .. }) => {
                Self::Number(readings.map(|digits| Some(digits?.and(nan))), doubt)
            }
            (Self::Bool, Self::Bool) => Self::Bool,
            (Self::Clock, Self::Clock) => Self::Clock,
            (Self::Number(a, first), Self::Number(b, second)) => {
                match [0, 1].map(|style| Some(a[style]?.and(b[style]?))) {
                    [None, None] => Self::Text,
                    readings => Self::Number(readings, first.or(second)),
                }
            }
            (Self::Time(a, first), Self::Time(b, second)) => {
                let (patterns, has_clock) = (a.patterns & b.patterns, a.has_clock | b.has_clock);
                let (has_nanos, outgrows_nanos) = (a.has_nanos | b.has_nanos, a.outgrows_nanos | b.outgrows_nanos);
                match patterns != 0 && a.has_zone == b.has_zone && !(has_nanos && outgrows_nanos) {
                    true => Self::Time(Times { patterns, has_clock, has_nanos, outgrows_nanos, ..a }, first.or(second)),
                    false => Self::Text,
                }
            }
            (Self::Struct(mut a), Self::Struct(b)) => {
                a.merge(b);
                Self::Struct(a)
            }
            (Self::List(mut a), Self::List(b)) => {
                a.merge(*b);
                Self::List(a)
            }
            _ => Self::Text,
        };
    }
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .into_iter()
        .find(|(word, _)| text.eq_ignore_ascii_case(word))
        .map(|(_, value)| value)
}
