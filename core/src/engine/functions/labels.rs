//! DataFusion names an aggregate without the casts in it, so `max(x)` and `max(CAST(x AS text))` clash.
//! Each cast is wrapped in a function that is named for its type, and that vanishes when simplified.

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{Cast, TryCast};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawAggregateExpr, RawWindowExpr};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

#[derive(Debug)]
pub(super) struct LabelCasts;

fn labelled(arguments: Vec<Expr>) -> Result<Vec<Expr>> {
    let label = |part: Expr| match &part {
        Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => {
            let label = Label {
                name: format!("as {}", field.data_type()),
                signature: Signature::any(1, Volatility::Immutable),
            };
            Ok(Transformed::yes(ScalarUDF::from(label).call(vec![part])))
        }
        _ => Ok(Transformed::no(part)),
    };
    // An aggregate inside a window must keep the form that it has in the grouping.
    let is_plain =
        |argument: &Expr| !argument.exists(|part| Ok(matches!(part, Expr::AggregateFunction(_)))).unwrap_or(true);
    arguments
        .into_iter()
        .map(|argument| if is_plain(&argument) { Ok(argument.transform_up(label)?.data) } else { Ok(argument) })
        .collect()
}

impl ExprPlanner for LabelCasts {
    fn plan_aggregate(&self, call: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        Ok(PlannerResult::Original(RawAggregateExpr { args: labelled(call.args)?, ..call }))
    }

    fn plan_window(&self, call: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        Ok(PlannerResult::Original(RawWindowExpr { args: labelled(call.args)?, ..call }))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Label {
    name: String,
    signature: Signature,
}

impl ScalarUDFImpl for Label {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(FieldRef::clone(&args.arg_fields[0]))
    }

    fn simplify(&self, mut args: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(ExprSimplifyResult::Simplified(args.remove(0)))
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.remove(0))
    }
}
