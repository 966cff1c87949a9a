-- Net sales and return rate by day, product and region
WITH returned AS (
    SELECT order_id, sum(refund_amount) AS refunds, sum(units_returned) AS units
    FROM local.retail.returns GROUP BY order_id
)
SELECT CAST(p.purchased_at AS date) AS day, p.product_id, c.product_name, p.region,
    sum(p.sales_amount - coalesce(r.refunds, 0)) AS net_sales,
    sum(p.units) AS units_sold,
    sum(coalesce(r.units, 0)) AS units_returned,
    sum(coalesce(r.units, 0)) / sum(p.units) AS return_rate
FROM local.retail.purchases AS p
JOIN local.retail.products AS c ON c.product_id = p.product_id
LEFT JOIN returned AS r ON r.order_id = p.order_id
GROUP BY ALL
ORDER BY day, p.product_id, p.region;
