//! The grid's sort and filter, as a query on the kept result.

use super::{comparable, exact_name};
use crate::results::ResultSet;
use crate::sql::quote_text;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Arrangement {
    /// Columns, and whether each is descending.
    pub order: Vec<(usize, bool)>,
    pub filter: String,
    /// Whether the filter is a SQL condition, or else text to look for in any column.
    pub is_condition: bool,
}

impl Arrangement {
    /// `None` when it changes nothing.
    pub fn sql(&self, result: &ResultSet) -> Option<String> {
        let (fields, filter) = (result.schema().fields(), self.filter.trim());
        let condition = match filter {
            "" if self.order.is_empty() => return None,
            "" => String::new(),
            _ if self.is_condition => format!("\nWHERE ({filter}\n)"),
            _ => {
                let texts: Vec<_> = fields.iter().map(|field| format!("to_text({})", exact_name(field))).collect();
                format!(
                    "\nWHERE contains(lower(concat_ws(chr(31), {})), lower({}))",
                    texts.join(", "),
                    quote_text(filter)
                )
            }
        };
        let key = |(column, is_descending): &(usize, bool)| {
            format!("{}{}", comparable(&fields[*column]), if *is_descending { " DESC" } else { "" })
        };
        let order = self.order.iter().map(key).collect::<Vec<_>>().join(", ");
        Some(format!(
            "SELECT * FROM {}{condition}{}{order}",
            result.name(),
            if order.is_empty() { "" } else { "\nORDER BY " }
        ))
    }

    /// Ascending, then descending, then unsorted. With `adds`, the other keys stay.
    pub fn cycle(&mut self, column: usize, adds: bool) {
        self.order.retain(|(other, _)| adds || *other == column);
        match self.order.iter().position(|(other, _)| *other == column) {
            None => self.order.push((column, false)),
            Some(place) if self.order[place].1 => _ = self.order.remove(place),
            Some(place) => self.order[place].1 = true,
        }
    }

    /// Narrows the filter to the rows that show `value` in `column`.
    pub fn keep(&mut self, result: &ResultSet, column: usize, value: Option<&str>) {
        let name = exact_name(result.schema().field(column));
        let test = match (value, result.schema().field(column).data_type()) {
            (None, _) => format!("{name} IS NULL"),
            (Some(number), kind) if kind.is_integer() => format!("{name} = {number}"),
            (Some(text), kind) if kind.is_string() => format!("{name} = {}", quote_text(text)),
            (Some(text), _) => format!("to_text({name}) = {}", quote_text(text)),
        };
        let earlier = Some(self.filter.trim()).filter(|filter| self.is_condition && !filter.is_empty());
        (self.filter, self.is_condition) =
            (earlier.map_or(test.clone(), |earlier| format!("({earlier}) AND {test}")), true);
    }
}
