//! The sample lakehouse, `local.retail`. It is built aside and appears whole, once.

use std::sync::Arc;

use ::iceberg::spec::Transform;
use tokio_util::sync::CancellationToken;

use super::{Planner, Session};
use crate::catalog::{Catalog, TableId};
use crate::config::lock_file;
use crate::error::Result;
use crate::iceberg::write::{Layout, Mode};
use crate::runtime::{self, Phase};
use crate::sql;

pub(super) const NAMESPACE: &str = "retail";
const STAGING_CATALOG: &str = "lakelens-sample";
const ORDERS: u64 = 1_000_000;
const SNAPSHOTS: u64 = 4;

pub const SAMPLE_QUERY: &str = include_str!("sample_query.sql");

/// Orders `first` to `last`, evenly over 2026. Quadratic residues of the id stand in for random
/// numbers, so the sample is the same on every machine.
fn orders(first: u64, last: u64) -> String {
    format!(
        "WITH mixed AS (
             SELECT value AS order_id, (value * 48271 % 2147483647) AS seed FROM generate_series({first}, {last})),
         drawn AS (
             SELECT order_id, (seed * seed + 12345) % 2147483647 AS a, (seed * (seed // 7) + 54321) % 2147483629 AS b FROM mixed),
         orders AS (
             SELECT order_id, b,
                    CAST(least(a % 120, a // 120 % 120) + 1 AS int) AS product_id,
                    CASE WHEN b % 100 < 40 THEN 'NA' WHEN b % 100 < 70 THEN 'EU' WHEN b % 100 < 90 THEN 'APAC' ELSE 'LATAM' END AS region,
                    1767225600 + (order_id - 1) * 31536 // 1000 AS second,
                    CAST(least(b // 100 % 6, b // 600 % 6) + 1 AS int) AS units
             FROM drawn),
         priced AS (SELECT *, CAST((product_id * 37 % 140) + 4.99 AS decimal(6, 2)) AS price FROM orders)"
    )
}

fn purchases(snapshot: u64) -> String {
    let size = ORDERS / SNAPSHOTS;
    orders(snapshot * size + 1, (snapshot + 1) * size)
        + " SELECT order_id, product_id, region, arrow_cast(second * 1000000, 'Timestamp(µs)') AS purchased_at,
                   CAST(price * units AS decimal(10, 2)) AS sales_amount, units FROM priced"
}

/// About 7% of orders come back, and far more of two products from September on.
fn returns() -> String {
    orders(1, ORDERS)
        + ", returned AS (
               SELECT *, CAST(b // 13 % units + 1 AS int) AS units_returned FROM priced
               WHERE b // 3600 % 100 < CASE WHEN product_id IN (3, 15) AND second >= 1788220800 THEN 32 ELSE 7 END)
           SELECT order_id, product_id, arrow_cast((second + 86400 + b % 1209600) * 1000000, 'Timestamp(µs)') AS returned_at,
                  CAST(price * units_returned AS decimal(10, 2)) AS refund_amount, units_returned FROM returned"
}

const PRODUCTS: &str = "
    SELECT CAST(line * 12 + item + 1 AS int) AS product_id, style || ' ' || thing AS product_name, category
    FROM (VALUES (0, 'Alpine'), (1, 'Breeze'), (2, 'Canyon'), (3, 'Drift'), (4, 'Ember'),
                 (5, 'Fjord'), (6, 'Grove'), (7, 'Harbor'), (8, 'Isle'), (9, 'Juniper')) AS styles(line, style),
         (VALUES (0, 'Backpack', 'Outdoor'), (1, 'Kettle', 'Kitchen'), (2, 'Headphones', 'Electronics'), (3, 'Jacket', 'Clothing'),
                 (4, 'Lamp', 'Home'), (5, 'Tent', 'Outdoor'), (6, 'Skillet', 'Kitchen'), (7, 'Speaker', 'Electronics'),
                 (8, 'Sweater', 'Clothing'), (9, 'Blanket', 'Home'), (10, 'Bottle', 'Outdoor'), (11, 'Charger', 'Electronics'))
             AS things(item, thing, category)
    ORDER BY 1";

pub(super) async fn ensure(caller: &Planner) -> Result<()> {
    let staging = caller.engine.catalogs.in_lakehouse(STAGING_CATALOG);
    if staging.is_published().await? {
        return Ok(());
    }
    caller.meter.enter(Phase::PreparingSample);
    // Waiting on the file takes a thread, of which the one who builds needs some too.
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = TURN.lock().await;
    let lock_path = staging.folder().join("sample.lock");
    let _lock = runtime::blocking(move || lock_file(&lock_path)).await?;
    if !staging.is_published().await? {
        let catalog: Arc<dyn Catalog> = Arc::new(staging.clone());
        // An earlier attempt may have been cancelled or killed.
        for name in catalog.tables(&[NAMESPACE.into()]).await? {
            catalog.drop_table(&TableId { namespace: vec![NAMESPACE.into()], name }).await?;
        }
        let by_month = vec![("purchased_at".to_owned(), Transform::Month)];
        tokio::try_join!(
            build(caller, &catalog, "purchases", by_month, (0..SNAPSHOTS).map(purchases).collect()),
            build(caller, &catalog, "returns", Vec::new(), vec![returns()]),
            build(caller, &catalog, "products", Vec::new(), vec![PRODUCTS.into()]),
        )?;
        staging.publish().await?;
    }
    caller.meter.enter(Phase::Planning);
    Ok(())
}

async fn build(
    caller: &Planner,
    catalog: &Arc<dyn Catalog>,
    name: &str,
    partition_by: Vec<(String, Transform)>,
    queries: Vec<String>,
) -> Result<()> {
    // A meter of its own keeps this work out of the figures of the statement that caused it.
    let planner =
        Planner::new(Arc::clone(&caller.engine), Session::default(), Arc::default(), CancellationToken::new())?;
    let id = TableId { namespace: vec![NAMESPACE.into()], name: name.into() };
    let first = planner.plan(sql::parse_query(&queries[0])?).await?;
    let columns = first.schema().fields().iter().map(|field| (**field).clone().with_nullable(true)).collect();
    let mut target = planner.create_table(catalog, id, &Layout { columns, partition_by, ..Layout::default() }).await?;
    for query in &queries {
        planner
            .write(
                &*planner.begin_write(&target, Mode::Append)?,
                Some(planner.plan(sql::parse_query(query)?).await?),
                None,
            )
            .await?;
        target.table = target.reload().await?;
    }
    Ok(())
}
