//! Which columns, and which fields inside them, a scan has to read.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

#[derive(Clone, Debug)]
pub(super) enum Need {
    Whole,
    Fields(HashMap<String, Need>),
}

impl Need {
    /// Of a row, for evaluating `exprs` on it.
    pub fn of<'a>(exprs: impl Iterator<Item = &'a Arc<dyn PhysicalExpr>>) -> Self {
        let (mut need, mut pending) = (Self::Fields(HashMap::new()), Vec::from_iter(exprs));
        while let Some(expr) = pending.pop() {
            match path(expr) {
                Some(path) => need.add(&path),
                None => pending.extend(expr.children()),
            }
        }
        need
    }

    fn add(&mut self, path: &[&str]) {
        match (path, &mut *self) {
            ([], _) | (_, Self::Whole) => *self = Self::Whole,
            ([first, rest @ ..], Self::Fields(fields)) => {
                fields.entry((*first).into()).or_insert_with(|| Self::Fields(HashMap::new())).add(rest)
            }
        }
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        match self {
            Self::Whole => Some(self),
            Self::Fields(fields) => fields.get(name),
        }
    }
}

/// The names in `column.field.field`, if that is all the expression is.
fn path(expr: &Arc<dyn PhysicalExpr>) -> Option<Vec<&str>> {
    if let Some(column) = expr.downcast_ref::<Column>() {
        return Some(vec![column.name()]);
    }
    let (outer, names) =
        expr.downcast_ref::<ScalarFunctionExpr>().filter(|call| call.name() == "get_field")?.args().split_first()?;
    let names = names.iter().map(|name| name.downcast_ref::<Literal>()?.value().try_as_str()?);
    path(outer)?.into_iter().map(Some).chain(names).collect()
}
