//! Writes and reads what is ours in a plan: the scan, and the functions that a name alone does not identify.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Schema, SchemaRef};
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::catalog::TableProvider;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{TableReference, internal_datafusion_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, Extension, LogicalPlan, ScalarUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::logical_plan::{LogicalExtensionCodec, from_proto::parse_exprs, to_proto::serialize_exprs};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf;
use prost_14::Message;

use super::settle::{Marked, Role};
use super::shares::ShareScan;
use crate::engine::{Engine, functions};
use crate::error::Error;

pub(super) const MAX_MESSAGE_BYTES: u32 = 256 << 20;
/// No protobuf message starts with it, so none of Ballista's does.
const OURS: u8 = 0;

static STOCK_AGGREGATES: LazyLock<Vec<Arc<AggregateUDF>>> =
    LazyLock::new(datafusion::functions_aggregate::all_default_aggregate_functions);

#[derive(Message)]
#[prost(prost_path = "prost_14")]
struct SentScan {
    #[prost(bytes, tag = "1")]
    recipe: Vec<u8>,
    #[prost(message, repeated, tag = "2")]
    filters: Vec<protobuf::LogicalExprNode>,
    #[prost(message, required, tag = "3")]
    schema: protobuf::Schema,
}

#[derive(Debug, Default)]
pub(super) struct Codec {
    pub engine: Option<Arc<Engine>>,
    pub ballista: BallistaPhysicalExtensionCodec,
}

/// `to_timestamp` and its kin hold the session's time zone.
fn write_function(function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
    if function.name().starts_with("to_timestamp")
        && let Ok(DataType::Timestamp(_, Some(zone))) = function.return_type(&[DataType::Utf8])
    {
        out.extend(zone.bytes());
    }
    Ok(())
}

fn read_function(name: &str, zone: &[u8]) -> Result<Arc<ScalarUDF>> {
    let mut options = ConfigOptions::default();
    options.execution.time_zone = Some(String::from_utf8_lossy(zone).into());
    let zoned = || {
        datafusion::functions::datetime::functions()
            .into_iter()
            .find(|known| known.name() == name)?
            .inner()
            .with_updated_config(&options)
    };
    functions::unlisted(name)
        .or_else(zoned)
        .map(Arc::new)
        .ok_or_else(|| internal_datafusion_err!("The cluster has no function {name}"))
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if let Some(marked) = node.downcast_ref::<Marked>() {
            out.extend([OURS, marked.role as u8]);
            return Ok(());
        }
        let Some(scan) = node.downcast_ref::<ShareScan>() else {
            return self.ballista.try_encode(node, out, converter);
        };
        let recipe = serde_json::to_vec(&*scan.recipe).map_err(Error::from)?;
        out.push(OURS);
        out.extend(
            SentScan {
                recipe,
                filters: serialize_exprs(&scan.filters, self)?,
                schema: scan.schema().as_ref().try_into()?,
            }
            .encode_to_vec(),
        );
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let ([OURS, bytes @ ..], [input]) = (bytes, inputs) else {
            return self.ballista.try_decode(bytes, inputs, context, converter);
        };
        if let Some(role) = Role::ALL.into_iter().find(|role| bytes == [*role as u8]) {
            return Ok(Arc::new(Marked::new(role, Arc::clone(input))));
        }
        let sent = SentScan::decode(bytes).map_err(|error| internal_datafusion_err!("{error}"))?;
        let (recipe, schema) =
            (serde_json::from_slice(&sent.recipe).map_err(Error::from)?, Schema::try_from(&sent.schema)?);
        Ok(Arc::new(ShareScan::new(
            Arc::new(recipe),
            parse_exprs(&sent.filters, context, self)?,
            Arc::new(schema),
            Arc::clone(input),
            self.engine.clone(),
        )))
    }

    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        write_function(function, out)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        read_function(name, bytes)
    }

    /// The optimiser brings in DataFusion's own `sum`, whose name ours has taken.
    fn try_encode_udaf(&self, function: &AggregateUDF, out: &mut Vec<u8>) -> Result<()> {
        out.extend(STOCK_AGGREGATES.iter().any(|stock| **stock == *function).then_some(OURS));
        Ok(())
    }

    fn try_decode_udaf(&self, name: &str, _: &[u8]) -> Result<Arc<AggregateUDF>> {
        STOCK_AGGREGATES
            .iter()
            .find(|stock| stock.name() == name)
            .cloned()
            .ok_or_else(|| internal_datafusion_err!("The cluster has no function {name}"))
    }
}

/// Only for a scan's filters.
impl LogicalExtensionCodec for Codec {
    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        write_function(function, out)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        read_function(name, bytes)
    }

    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> Result<Extension> {
        not_impl_err!("a plan in a filter")
    }

    fn try_encode(&self, _: &Extension, _: &mut Vec<u8>) -> Result<()> {
        not_impl_err!("a plan in a filter")
    }

    fn try_decode_table_provider(
        &self,
        _: &[u8],
        _: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        not_impl_err!("a table in a filter")
    }

    fn try_encode_table_provider(&self, _: &TableReference, _: Arc<dyn TableProvider>, _: &mut Vec<u8>) -> Result<()> {
        not_impl_err!("a table in a filter")
    }
}
