//! A kept result as a table, read in its own order.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};

use super::ResultSet;
use crate::error::ErrorKind;

#[derive(Debug)]
struct Blocks(Arc<ResultSet>);

impl PartitionStream for Blocks {
    fn schema(&self) -> &SchemaRef {
        ResultSet::schema(&self.0)
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let result = Arc::clone(&self.0);
        let batches = (0..result.block_count()).map(move |index| Ok(result.read_block(index)?));
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(self.schema()), futures::stream::iter(batches)))
    }
}

#[async_trait]
impl TableProvider for ResultSet {
    fn schema(&self) -> SchemaRef {
        Arc::clone(ResultSet::schema(self))
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::new_unknown(ResultSet::schema(self)).with_num_rows(Precision::Inexact(self.rows() as usize)))
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let whole = self.shared().filter(|_| self.is_complete());
        let whole = whole.ok_or_else(|| {
            ErrorKind::Invalid.error(format!("{} is only part of a result: its query did not finish", self.name()))
        })?;
        Ok(Arc::new(StreamingTableExec::try_new(
            TableProvider::schema(self),
            vec![Arc::new(Blocks(whole))],
            projection,
            [],
            false,
            limit,
        )?))
    }
}
