//! Numbers as people write them.

use std::borrow::Cow;

/// What a number in the plain form, such as `-1234.5e3`, is made of.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Numeral {
    pub is_negative: bool,
    /// Its digits without the point. It wraps beyond 19 of them.
    pub mantissa: u64,
    pub whole_digits: usize,
    pub scale: usize,
    pub has_point: bool,
    pub has_exponent: bool,
    /// Such as `007` or `+4915112345678`, which would not be the same as a number.
    pub is_code: bool,
}

impl Numeral {
    #[inline]
    pub fn of(plain: &str) -> Option<Self> {
        let (is_negative, is_signed, unsigned) = match plain.as_bytes() {
            [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', true, rest),
            all => (false, false, all),
        };
        let (mut mantissa, mut at) = (0u64, 0);
        let mut digits = |at: &mut usize| {
            let start = *at;
            while let Some(digit @ 0..=9) = unsigned.get(*at).map(|byte| byte.wrapping_sub(b'0')) {
                mantissa = mantissa.wrapping_mul(10).wrapping_add(digit.into());
                *at += 1;
            }
            *at - start
        };
        let whole_digits = digits(&mut at);
        let has_point = unsigned.get(at) == Some(&b'.');
        at += usize::from(has_point);
        let scale = digits(&mut at);
        let has_exponent = match &unsigned[at..] {
            [] => false,
            [b'e' | b'E', b'+' | b'-', power @ ..] | [b'e' | b'E', power @ ..] => {
                (!power.is_empty() && power.iter().all(u8::is_ascii_digit)).then_some(true)?
            }
            _ => return None,
        };
        let is_code =
            (whole_digits > 1 && unsigned[0] == b'0') || (is_signed && !is_negative && whole_digits > 6 && !has_point);
        (whole_digits + scale > 0).then_some(Self {
            is_negative,
            mantissa,
            whole_digits,
            scale,
            has_point,
            has_exponent,
            is_code,
        })
    }

    pub fn is_integer(&self) -> bool {
        !self.has_point && !self.has_exponent
    }

    #[inline]
    pub fn integer(&self, plain: &str) -> Option<i128> {
        match self.whole_digits {
            _ if !self.is_integer() => None,
            ..=19 => Some(if self.is_negative { -i128::from(self.mantissa) } else { self.mantissa.into() }),
            _ => plain.parse().ok(),
        }
    }

    #[inline]
    pub fn double(&self, plain: &str) -> Option<f64> {
        const POWERS: [f64; 16] =
            [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
        if self.has_exponent || self.whole_digits + self.scale > 15 {
            return plain.parse().ok().filter(|value: &f64| value.is_finite());
        }
        // Both numbers are exact, so the quotient is rounded once.
        let value = self.mantissa as f64 / POWERS[self.scale];
        Some(if self.is_negative { -value } else { value })
    }

    /// Whether a double keeps its digits. Seventeen are how a double is printed, unless it looks like an id or a sum.
    #[inline]
    pub fn fits_double(&self, plain: &str) -> bool {
        if self.has_exponent || self.whole_digits + self.scale <= 15 {
            return true;
        }
        let significant = |text: &str| text.replace(['-', '+', '.'], "").trim_matches('0').to_owned();
        let is_short = || self.whole_digits + self.scale <= 17 || significant(plain).len() <= 17;
        if self.whole_digits < 10 {
            is_short()
        } else {
            // Where two last digits are equally near, printers differ in which they take.
            let printed = |value: f64| [value.to_string(), format!("{value:.0$}", self.scale)];
            is_short()
                && self
                    .double(plain)
                    .is_some_and(|value| printed(value).iter().any(|text| significant(text) == significant(plain)))
        }
    }
}

/// `text` in the plain form, if any separators of thousands in it stand where they should.
pub(super) fn plain(text: &str, has_decimal_comma: bool) -> Option<Cow<'_, str>> {
    let (decimal_mark, other_mark) = if has_decimal_comma { (',', '.') } else { ('.', ',') };
    let is_separator = |c: char| c == other_mark || [' ', '\u{a0}', '\u{202f}', '\''].contains(&c);
    if !text.contains(|c: char| c == ',' || c == '−' || is_separator(c)) {
        return Some(text.into());
    }
    let text = text.replace('−', "-");
    let (whole, fraction) =
        text.split_once(decimal_mark).map_or((&*text, None), |(whole, fraction)| (whole, Some(fraction)));
    let groups: Vec<_> = whole.trim_start_matches(['-', '+']).split(is_separator).collect();
    let is_grouped = (1..=3).contains(&groups[0].len())
        && !groups[0].starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    (groups.len() == 1 || is_grouped).then(|| {
        (whole.replace(is_separator, "") + &fraction.map(|digits| format!(".{digits}")).unwrap_or_default()).into()
    })
}

pub(super) fn non_finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|value: &f64| !value.is_finite() && !text.ends_with(|c: char| c.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_numeral_has_the_value_that_rust_reads(text in "-?[0-9]{1,22}(\\.[0-9]{0,12})?(e-?[0-9])?") {
            let numeral = Numeral::of(&text).unwrap();
            prop_assert_eq!(numeral.double(&text).map(f64::to_bits), text.parse().ok().map(f64::to_bits));
            prop_assert_eq!(numeral.integer(&text), text.parse().ok());
        }
    }
}
