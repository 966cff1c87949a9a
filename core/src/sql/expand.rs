//! Rewrites single expressions: aliased functions, and operators that DataFusion reads differently.

use std::ops::ControlFlow;

use super::ast::{
    BinaryOperator, CaseWhen, DataType, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArguments, Interval, Spanned, UnaryOperator, Value, visit_expressions, visit_expressions_mut,
};
use super::{aliases, finished, flow, template, unsupported};
use crate::error::{ErrorKind, Result};

const MAX_PARTS: usize = 20_000;

pub(super) fn expression(expr: &mut Expr, is_scalar: impl Fn(&str) -> bool) -> Result<()> {
    if let Some(rewritten) = rewritten(expr).map_err(|error| error.at(expr.span().start))? {
        // A meaning may use an argument twice, which doubles the size at each level of nesting.
        if !is_small(&rewritten) {
            return Err(ErrorKind::Invalid.error("An expression is too large once its functions are written out"));
        }
        *expr = rewritten;
    }
    match expr {
        Expr::Function(function) if has_modifiers(function) && is_scalar(&function.name.to_string().to_lowercase()) => {
            Err(ErrorKind::Invalid
                .error("DISTINCT, ORDER BY, FILTER and OVER go only with aggregate and window functions")
                .at(function.name.span().start))
        }
        _ => Ok(()),
    }
}

pub(super) fn is_small(expr: &Expr) -> bool {
    let mut parts = 0..MAX_PARTS;
    visit_expressions(expr, |_| parts.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(())))
        .is_continue()
}

fn has_modifiers(call: &Function) -> bool {
    let has_clauses = matches!(&call.args, FunctionArguments::List(list) if !list.clauses.is_empty());
    has_clauses
        || is_distinct(call)
        || call.filter.is_some()
        || call.over.is_some()
        || call.null_treatment.is_some()
        || !call.within_group.is_empty()
}

fn rewritten(expr: &Expr) -> Result<Option<Expr>> {
    let with =
        |sql: &str, values: &[&Expr]| template(sql, &values.iter().copied().cloned().collect::<Vec<_>>()).map(Some);
    match expr {
        Expr::Function(function) => call(function),
        Expr::BinaryOp { left, op, right } => match op {
            BinaryOperator::BitwiseXor => Err(unsupported("The operator ^").hint("Use power(a, b).")),
            BinaryOperator::Arrow => with("json_get_json($1, json_path($2))", &[left, right]),
            BinaryOperator::LongArrow => with("json_as_text($1, json_path($2))", &[left, right]),
            _ => Ok(None),
        },
        Expr::Substring { expr: text, substring_from: Some(start), substring_for, .. }
            if !matches!(**start, Expr::Value(_)) =>
        {
            let from_end = template(
                "CASE WHEN $2 < 0 THEN character_length($1) + $2 + 1 ELSE $2 END",
                &[(**text).clone(), (**start).clone()],
            )?;
            Ok(Some(Expr::Substring {
                expr: text.clone(),
                substring_from: Some(Box::new(from_end)),
                substring_for: substring_for.clone(),
                special: true,
                shorthand: true,
            }))
        }
        Expr::AtTimeZone { timestamp, time_zone } => {
            let zone = literal_text(time_zone, "The time zone")?;
            zone.parse::<arrow::array::timezone::Tz>()
                .map_err(|_| ErrorKind::Invalid.error(format!("There is no time zone {zone}")))?;
            with("arrow_cast($1, $2)", &[timestamp, &text(format!("Timestamp(µs, \"{zone}\")"))])
        }
        // A float holds 15 digits for sure, so a longer number is a decimal.
        Expr::Value(value)
            if let Value::Number(digits, _) = &value.value
                && let Some(scale) = long_number_scale(digits) =>
        {
            with(&format!("CAST($1 AS decimal(38, {scale}))"), &[&text(digits.replace('_', ""))])
        }
        Expr::Cast { expr: inner, data_type: DataType::Decimal(_) | DataType::Numeric(_), format: None, .. }
            if let Some(digits) = number_text(inner) =>
        {
            let mut exact = expr.clone();
            if let Expr::Cast { expr: inner, .. } = &mut exact {
                **inner = digits;
            }
            Ok(Some(exact))
        }
        Expr::Interval(interval)
            if let Some(unit) = interval.leading_field.as_ref().filter(|_| interval.last_field.is_none()) =>
        {
            match (number_text(&interval.value), &*interval.value) {
                (Some(digits), _) => Ok(Some(Expr::Interval(Interval { value: Box::new(digits), ..interval.clone() }))),
                (None, Expr::Value(_)) => Ok(None),
                (None, count) => with(&format!("$1 * INTERVAL '1' {unit}"), &[count]),
            }
        }
        // Ranks are unsigned, and have no negative of their own.
        Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner } if matches!(&**inner, Expr::Function(call) if call.over.is_some()) => {
            with("-1 * $1", &[inner])
        }
        Expr::SimilarTo { .. } => Err(unsupported("SIMILAR TO").hint("Use LIKE, or regexp_like(text, pattern).")),
        Expr::Collate { .. } => {
            Err(unsupported("COLLATE").hint("Text compares by its bytes; lower(text) ignores case."))
        }
        Expr::Cast { format: Some(_), .. } => Err(unsupported("FORMAT in a CAST")),
        _ => Ok(None),
    }
}

/// The decimal places of a number that is too long for an integer or a float, if a decimal holds it.
fn long_number_scale(digits: &str) -> Option<usize> {
    let digits = digits.replace('_', "");
    let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
    let all = format!("{whole}{fraction}");
    // Printing a double gives up to 17 digits, and such a number still means that double.
    let is_long = digits.parse::<u64>().is_err() && (fraction.is_empty() || all.trim_matches('0').len() > 17);
    (is_long && !digits.ends_with('.') && all.len() <= 38 && all.bytes().all(|digit| digit.is_ascii_digit()))
        .then_some(fraction.len())
}

/// A number as typed, in quotes, so that no float comes between it and the type it is meant for.
pub(crate) fn number_text(expr: &Expr) -> Option<Expr> {
    let digits = expr.to_string();
    let is_number = match expr {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => number_text(expr).is_some(),
        Expr::Value(value) => matches!(value.value, Value::Number(..)),
        _ => false,
    };
    (is_number && !digits.contains(['e', 'E'])).then(|| text(digits.replace('_', "")))
}

fn text(value: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(value.into()))
}

fn number(value: i64) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

fn literal_text<'a>(expr: &'a Expr, what: &str) -> Result<&'a str> {
    match expr {
        Expr::Nested(inner) => literal_text(inner, what),
        Expr::Value(value) if let Value::SingleQuotedString(text) = &value.value => Ok(text),
        _ => Err(ErrorKind::Invalid.error(format!("{what} must be text in single quotes"))),
    }
}

/// The plain arguments, or `None` if one is named or a `*`.
fn plain_arguments(arguments: &FunctionArguments) -> Option<Vec<Expr>> {
    let plain = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr.clone()),
        _ => None,
    };
    match arguments {
        FunctionArguments::None => Some(Vec::new()),
        FunctionArguments::List(list) => list.args.iter().map(plain).collect(),
        FunctionArguments::Subquery(_) => None,
    }
}

fn is_distinct(function: &Function) -> bool {
    matches!(&function.args, FunctionArguments::List(list) if list.duplicate_treatment == Some(DuplicateTreatment::Distinct))
}

fn call(function: &Function) -> Result<Option<Expr>> {
    let name = function.name.to_string().to_lowercase();
    let has_parameters = function.parameters != FunctionArguments::None;
    let arguments = plain_arguments(&function.args)
        .zip(plain_arguments(&function.parameters))
        .map(|(arguments, parameters)| [arguments, parameters].concat());
    let arguments = arguments.unwrap_or_else(|| vec![Expr::value(Value::Null); usize::from(u8::MAX)]);
    let places = || (1..=arguments.len()).map(|place| format!("${place}"));
    let mut meaning = match (name.as_str(), arguments.len()) {
        (_, _) if has_parameters && name != "quantile" => return Err(unsupported(format!("{}(…)(…)", function.name))),
        // DuckDB's function of this name picks an existing value; ClickHouse's interpolates.
        ("quantile", _) if !has_parameters => {
            return Err(unsupported("quantile(x, p)").hint("Use quantile_cont(x, p), or quantile(p)(x)."));
        }
        ("multiif", count @ 3..) if count % 2 == 1 => return Ok(Some(multi_if(arguments))),
        ("count" | "uniq" | "uniqexact", 2..255) if name != "count" || is_distinct(function) => {
            let present = places().map(|place| place + " IS NOT NULL").collect::<Vec<_>>().join(" AND ");
            template(
                &format!(
                    "count(DISTINCT CASE WHEN {present} THEN struct({}) END)",
                    places().collect::<Vec<_>>().join(", ")
                ),
                &arguments,
            )?
        }
        (_, 255) if is_distinct(function) => return Err(unsupported(format!("{function}")).hint("Name the columns.")),
        (_, 255) => return Ok(None),
        ("first_value" | "last_value" | "nth_value" | "lag" | "lead", _) if is_distinct(function) => {
            return Err(unsupported(format!("DISTINCT in {name}")));
        }
        (_, count) => match aliases::meaning(&name, count) {
            Some(meaning) => template(meaning, &arguments)?,
            None => return Ok(None),
        },
    };
    carry_modifiers(function, &mut meaning)?;
    Ok(Some(meaning))
}

fn multi_if(mut arguments: Vec<Expr>) -> Expr {
    use super::ast::helpers::attached_token::AttachedToken;
    let else_result = arguments.pop().map(Box::new);
    let conditions =
        arguments.as_chunks().0.iter().cloned().map(|[condition, result]| CaseWhen { condition, result }).collect();
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions,
        else_result,
    }
}

/// Moves `DISTINCT`, `ORDER BY`, `FILTER` and `OVER` from the call as written to its meaning.
fn carry_modifiers(written: &Function, meaning: &mut Expr) -> Result<()> {
    let clauses = match &written.args {
        FunctionArguments::List(list) => &list.clauses[..],
        _ => &[],
    };
    let refusal = || unsupported(format!("This form of {}", written.name));
    let Expr::Function(Function {
        name,
        args: FunctionArguments::List(list),
        filter,
        over,
        null_treatment,
        within_group,
        ..
    }) = meaning
    else {
        return if has_modifiers(written) { Err(refusal()) } else { Ok(()) };
    };
    // Over a window, `first_value` is another function, which takes neither an order nor a filter.
    if !list.clauses.is_empty() && (written.over.is_some() || !clauses.is_empty()) {
        return Err(refusal());
    }
    if let Some(super::ast::ObjectNamePart::Identifier(own)) = name.0.first_mut() {
        own.span = written.name.span();
    }
    list.clauses.extend_from_slice(clauses);
    list.duplicate_treatment =
        list.duplicate_treatment.or(is_distinct(written).then_some(DuplicateTreatment::Distinct));
    *filter = match (filter.take(), written.filter.clone()) {
        (Some(own), Some(given)) => Some(Box::new(template("$1 AND $2", &[*own, *given])?)),
        (own, given) => own.or(given),
    };
    over.clone_from(&written.over);
    within_group.clone_from(&written.within_group);
    *null_treatment = written.null_treatment.or(*null_treatment);
    Ok(())
}

/// Runs the literal rewrites of a template, then puts `values` in place of its placeholders.
pub(super) fn fill(mut template: Expr, values: &[Expr]) -> Result<Expr> {
    let place = |expr: &Expr| match expr {
        Expr::Value(value) if let Value::Placeholder(name) = &value.value => {
            name[1..].parse::<usize>().ok()?.checked_sub(1)
        }
        _ => None,
    };
    // The visit goes from the leaves up, so it never enters what it has put in.
    finished(visit_expressions_mut(&mut template, |expr| {
        if let Some(value) = place(expr).and_then(|place| values.get(place)) {
            *expr = value.clone();
        } else if let Expr::Function(Function { args: FunctionArguments::List(list), .. }) = expr
            && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Function(last)))) = list.args.last()
            && last.name.span().start.line == 1
            && let Some(replacement) = rewrite_literal(last, values).transpose()
        {
            list.args.pop();
            return flow(replacement.map(|exprs| {
                list.args.extend(exprs.into_iter().map(|expr| FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))))
            }));
        }
        flow(Ok(()))
    }))?;
    Ok(template)
}

fn rewrite_literal(call: &Function, values: &[Expr]) -> Result<Option<Vec<Expr>>> {
    let Some([argument]) = plain_arguments(&call.args).and_then(|arguments| <[Expr; 1]>::try_from(arguments).ok())
    else {
        return Ok(None);
    };
    let pattern = || literal_text(&argument, "The pattern");
    Ok(Some(match call.name.to_string().as_str() {
        name if name.ends_with("_pattern") && pattern().is_ok_and(|pattern| !pattern.contains('%')) => {
            return Err(unsupported(format!("The pattern {argument}")).hint("Use % codes, as in '%Y-%m-%d'."));
        }
        "mysql_pattern" => vec![text(translate(pattern()?, mysql_code)?)],
        "clickhouse_pattern" => vec![text(translate(pattern()?, clickhouse_code)?)],
        "strftime_pattern" => vec![text(translate(pattern()?, strftime_code)?)],
        "chrono_pattern" => vec![argument],
        // Weeks start on a Monday, and months on the first.
        "bucket_origin" => {
            let counts_months =
                ["month", "quarter", "year"].iter().any(|unit| argument.to_string().to_lowercase().contains(unit));
            vec![template(if counts_months { "TIMESTAMP '2000-01-01'" } else { "TIMESTAMP '2000-01-03'" }, &[])?]
        }
        "json_path" => match literal_text(&argument, "A path") {
            Ok(path) if path.starts_with('$') => json_path(path)?,
            Ok(pointer) if pointer.starts_with('/') => {
                return Err(unsupported("A JSON pointer").hint("Write the path as '$.a.b[0]'."));
            }
            _ => vec![argument],
        },
        "json_keys" => values[1..].iter().map(json_key).collect::<Result<_>>()?,
        _ => return Ok(None),
    }))
}

/// ClickHouse counts the elements of a JSON array from 1.
fn json_key(key: &Expr) -> Result<Expr> {
    match key.to_string().parse::<i64>() {
        Ok(position @ 1..) => Ok(number(position - 1)),
        _ => {
            literal_text(key, "A JSON key").map(text).map_err(|error| error.hint("An index must be a positive number."))
        }
    }
}

/// The keys and indexes of `$.a."b c"[0]`.
fn json_path(path: &str) -> Result<Vec<Expr>> {
    static STEP: std::sync::LazyLock<Option<regex::Regex>> = std::sync::LazyLock::new(|| {
        regex::Regex::new(r#"^(?:\."([^"]*)"|\["([^"]*)"\]|\['([^']*)'\]|\.([^.\[*"]+)|\[(\d{1,18})\])"#).ok()
    });
    let (mut rest, mut steps) = (&path[1..], Vec::new());
    while !rest.is_empty() {
        let found = STEP.as_ref().and_then(|step| step.captures(rest));
        let found = found.ok_or_else(|| {
            unsupported(format!("The JSON path {path}")).hint("A path has keys and indexes, as in '$.a.b[0]'.")
        })?;
        let (whole, [step]) = found.extract();
        steps.push(step.parse().ok().filter(|_| found.get(5).is_some()).map_or_else(|| text(step), number));
        rest = &rest[whole.len()..];
    }
    Ok(steps)
}

fn translate(pattern: &str, code: fn(char) -> Option<String>) -> Result<String> {
    let (mut translated, mut chars) = (String::new(), pattern.chars());
    while let Some(next) = chars.next() {
        match next {
            '%' => {
                translated +=
                    &chars.next().and_then(code).ok_or_else(|| unsupported(format!("A % code in '{pattern}'")))?
            }
            plain => translated.push(plain),
        }
    }
    Ok(translated)
}

fn mysql_code(code: char) -> Option<String> {
    let chrono = match code {
        'Y' | 'y' | 'm' | 'd' | 'H' | 'I' | 'S' | 'T' | 'F' | 'a' | 'b' | 'j' | 'p' | 'r' | 'w' | '%' => {
            return Some(format!("%{code}"));
        }
        'c' => "%-m",
        'e' => "%-d",
        'f' => "%6f",
        'h' => "%I",
        'i' => "%M",
        'k' => "%-H",
        'l' => "%-I",
        'M' => "%B",
        's' => "%S",
        'v' => "%V",
        'W' => "%A",
        'x' => "%G",
        _ => return None,
    };
    Some(chrono.into())
}

fn clickhouse_code(code: char) -> Option<String> {
    match code {
        'c' => Some("%m".into()),
        'k' => Some("%H".into()),
        'l' => Some("%I".into()),
        'e' => Some("%e".into()),
        other => mysql_code(other),
    }
}

fn strftime_code(code: char) -> Option<String> {
    Some(match code {
        'f' => "%6f".into(),
        'g' => "%3f".into(),
        'n' => "%9f".into(),
        same => format!("%{same}"),
    })
}
