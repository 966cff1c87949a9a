//! Fills in a connection from a pasted table-bucket ARN or catalog URL.

use url::Url;

use super::{Connection, ConnectionKind};

const SEAWEEDFS_CATALOG_PORT: u16 = 8181;
const SEAWEEDFS_S3_PORT: u16 = 8333;

pub(super) fn table_bucket_region(arn: &str) -> Option<&str> {
    match arn.split(':').collect::<Vec<_>>()[..] {
        ["arn", _, "s3tables", region, _, resource]
            if resource.len() > "bucket/".len() && resource.starts_with("bucket/") =>
        {
            Some(region)
        }
        _ => None,
    }
}

impl Connection {
    /// The region that was given, or the one in the ARN.
    pub(crate) fn stated_region(&self) -> Option<&str> {
        table_bucket_region(&self.warehouse).or(Some(self.region.as_str())).filter(|region| !region.is_empty())
    }

    /// Returns whether `text` was understood.
    pub fn fill_from(&mut self, text: &str) -> bool {
        let text = text.trim();
        if let Some(region) = table_bucket_region(text) {
            if self.kind != ConnectionKind::S3Tables {
                self.uri.clear();
            }
            self.kind = ConnectionKind::S3Tables;
            self.region = region.to_owned();
            // A table's ARN extends its bucket's.
            self.warehouse = text.split("/table/").next().unwrap_or(text).to_owned();
            if self.name.is_empty() {
                self.name = self.bucket().replace('-', "_");
            }
            return true;
        }
        if Url::parse(text).is_ok_and(|url| self.fill_from_database(&url)) {
            return true;
        }
        if let Some(bucket) =
            text.strip_prefix("s3://").filter(|_| self.uri.is_empty() && self.kind != ConnectionKind::SeaweedFs)
        {
            (self.kind, self.warehouse) = (ConnectionKind::S3, format!("s3://{bucket}"));
            return true;
        }
        let Some(url) = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return false;
        };
        self.fill_from_url(&url);
        true
    }

    /// Returns whether it is a database's URL. A password in it is not taken.
    fn fill_from_database(&mut self, url: &Url) -> bool {
        let is_clickhouse = self.kind == ConnectionKind::ClickHouse
            || matches!(url.port(), Some(8123))
            || url.host_str().is_some_and(|host| host.ends_with(".clickhouse.cloud"));
        self.kind = match url.scheme() {
            "postgres" | "postgresql" => ConnectionKind::Postgres,
            "mysql" | "mariadb" => ConnectionKind::MySql,
            "clickhouse" => ConnectionKind::ClickHouse,
            "http" | "https" if is_clickhouse => ConnectionKind::ClickHouse,
            _ => return false,
        };
        let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        (self.host, self.port) = (url.host_str().unwrap_or_default().trim_matches(['[', ']']).into(), url.port());
        (self.user, self.database) = (decoded(url.username()), decoded(url.path().trim_matches('/')));
        let is_plain = url
            .query_pairs()
            .any(|(key, value)| key.to_lowercase().starts_with("ssl") && value.to_lowercase().starts_with("disable"));
        (self.uses_tls, self.has_password) =
            (!is_plain && url.scheme() != "http", self.has_password || url.password().is_some());
        true
    }

    fn fill_from_url(&mut self, url: &Url) {
        if let Some((_, warehouse)) = url.query_pairs().find(|(key, _)| key == "warehouse") {
            self.warehouse = warehouse.into_owned();
        }
        let host = url.host_str().unwrap_or_default();
        if let [service @ ("s3tables" | "glue"), region, "amazonaws", "com"] = host.split('.').collect::<Vec<_>>()[..] {
            self.kind = if service == "glue" { ConnectionKind::Glue } else { ConnectionKind::S3Tables };
            self.region = region.to_owned();
            self.uri.clear();
            return;
        }
        let path = url.path().trim_end_matches('/').trim_end_matches("/v1/config").trim_end_matches("/v1");
        self.uri = format!("{}{path}", url.origin().ascii_serialization());
        // Other catalogs use this port too, but under a path.
        let is_seaweedfs = self.kind == ConnectionKind::SeaweedFs
            || (self.kind != ConnectionKind::Rest && path.is_empty() && url.port() == Some(SEAWEEDFS_CATALOG_PORT));
        self.kind = if is_seaweedfs { ConnectionKind::SeaweedFs } else { ConnectionKind::Rest };
        self.fill_from_service();
        if is_seaweedfs {
            self.s3_endpoint = format!("{}://{host}:{SEAWEEDFS_S3_PORT}", url.scheme());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pasted(text: &str) -> Connection {
        let mut connection = Connection::default();
        assert!(connection.fill_from(text));
        connection
    }

    #[test]
    fn an_arn_gives_a_whole_connection() {
        let connection = pasted(" arn:aws:s3tables:eu-west-1:111122223333:bucket/sales-lake/table/1f0c ");
        assert_eq!(connection.warehouse, "arn:aws:s3tables:eu-west-1:111122223333:bucket/sales-lake");
        assert_eq!((connection.name.as_str(), connection.region.as_str()), ("sales_lake", "eu-west-1"));
        connection.validate().unwrap();
    }

    #[test]
    fn a_url_picks_the_kind_and_loses_its_password() {
        let glue = pasted("https://glue.us-west-2.amazonaws.com/iceberg");
        assert_eq!((glue.kind, glue.region.as_str()), (ConnectionKind::Glue, "us-west-2"));
        let seaweedfs = pasted("http://nas:8181/");
        assert_eq!((seaweedfs.kind, seaweedfs.s3_endpoint.as_str()), (ConnectionKind::SeaweedFs, "http://nas:8333"));
        let rest = pasted("https://user:pass@example.com:8181/api/catalog/v1/config?warehouse=prod");
        assert_eq!(
            (rest.kind, rest.uri.as_str(), rest.warehouse.as_str()),
            (ConnectionKind::Rest, "https://example.com:8181/api/catalog", "prod")
        );
        assert!(!Connection::default().fill_from("sales"));
    }
}
