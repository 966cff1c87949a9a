//! What a saved connection says. Empty text means "not set".

use serde::{Deserialize, Serialize};
use url::Url;

use crate::error::{ErrorKind, Result};
use crate::secret::{Secret, SecretSource, Vault};

/// The name of the built-in lakehouse.
pub const LOCAL: &str = "local";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ConnectionKind {
    #[default]
    S3Tables,
    Glue,
    SeaweedFs,
    Rest,
    /// A plain bucket, with no catalog.
    S3,
    ClickHouse,
    Postgres,
    MySql,
}

impl ConnectionKind {
    pub const ALL: [Self; 8] = [
        Self::S3Tables,
        Self::Glue,
        Self::SeaweedFs,
        Self::Rest,
        Self::S3,
        Self::ClickHouse,
        Self::Postgres,
        Self::MySql,
    ];

    /// The spelling on the command line and in the saved file.
    pub fn id(self) -> &'static str {
        match self {
            Self::S3Tables => "s3tables",
            Self::Glue => "glue",
            Self::SeaweedFs => "seaweedfs",
            Self::Rest => "rest",
            Self::S3 => "s3",
            Self::ClickHouse => "clickhouse",
            Self::Postgres => "postgres",
            Self::MySql => "mysql",
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::S3Tables => "Amazon S3 Tables",
            Self::Glue => "AWS Glue",
            Self::SeaweedFs => "SeaweedFS",
            Self::Rest => "REST catalog",
            Self::S3 => "S3 bucket",
            Self::ClickHouse => "ClickHouse",
            Self::Postgres => "PostgreSQL",
            Self::MySql => "MySQL",
        }
    }

    pub fn is_database(self) -> bool {
        matches!(self, Self::ClickHouse | Self::Postgres | Self::MySql)
    }

    pub fn is_aws(self) -> bool {
        matches!(self, Self::S3Tables | Self::Glue)
    }
}

/// How to sign in to a catalog of the `rest` kind. The other kinds use the AWS keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Auth {
    #[default]
    None,
    Bearer,
    OAuth2,
    SigV4,
}

impl Auth {
    pub const ALL: [Self; 4] = [Self::None, Self::Bearer, Self::OAuth2, Self::SigV4];

    pub fn id(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Bearer => "bearer",
            Self::OAuth2 => "oauth2",
            Self::SigV4 => "sigv4",
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::None => "None",
            Self::Bearer => "Bearer token",
            Self::OAuth2 => "OAuth2",
            Self::SigV4 => "SigV4",
        }
    }
}

/// The two secrets that a connection can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretSlot {
    /// The bearer token, the OAuth2 client secret, or a database's password.
    Catalog,
    /// The secret half of the connection's own key pair.
    AccessKey,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Connection {
    /// Stays the same through renames, and names the keychain entries.
    pub id: String,
    pub name: String,
    pub kind: ConnectionKind,
    /// The catalog's address. AWS kinds derive it from the region when it is empty.
    pub uri: String,
    pub warehouse: String,
    pub prefix: String,
    pub region: String,
    pub s3_endpoint: String,
    pub writable: bool,
    pub auth: Auth,
    pub client_id: String,
    pub token_uri: String,
    pub scope: String,
    pub signing_name: String,
    pub catalog_secret: SecretSource,
    pub profile: String,
    /// When empty, keys come from the standard AWS chain.
    pub access_key_id: String,
    pub secret_access_key: SecretSource,
    /// From here on, for a database.
    pub host: String,
    pub port: Option<u16>,
    pub database: String,
    pub user: String,
    pub has_password: bool,
    pub uses_tls: bool,
    /// The authorities to trust, in place of the system's.
    pub ca_file: String,
}

impl Default for Connection {
    fn default() -> Self {
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            name: String::new(),
            kind: ConnectionKind::default(),
            uri: String::new(),
            warehouse: String::new(),
            prefix: String::new(),
            region: String::new(),
            s3_endpoint: String::new(),
            writable: false,
            auth: Auth::None,
            client_id: String::new(),
            token_uri: String::new(),
            scope: String::new(),
            signing_name: String::new(),
            catalog_secret: SecretSource::Prompt,
            profile: String::new(),
            access_key_id: String::new(),
            secret_access_key: SecretSource::Prompt,
            host: String::new(),
            port: None,
            database: String::new(),
            user: String::new(),
            has_password: false,
            uses_tls: true,
            ca_file: String::new(),
        }
    }
}

impl Connection {
    pub fn effective_auth(&self) -> Auth {
        if self.kind == ConnectionKind::Rest { self.auth } else { Auth::SigV4 }
    }

    /// The secrets that this connection needs.
    pub fn secret_slots(&self) -> Vec<SecretSlot> {
        if self.kind.is_database() {
            return Vec::from_iter(self.has_password.then_some(SecretSlot::Catalog));
        }
        let catalog = matches!(self.effective_auth(), Auth::Bearer | Auth::OAuth2).then_some(SecretSlot::Catalog);
        let key = (!self.access_key_id.is_empty()).then_some(SecretSlot::AccessKey);
        catalog.into_iter().chain(key).collect()
    }

    pub fn secret_source(&self, slot: SecretSlot) -> &SecretSource {
        match slot {
            SecretSlot::Catalog => &self.catalog_secret,
            SecretSlot::AccessKey => &self.secret_access_key,
        }
    }

    pub fn secret_source_mut(&mut self, slot: SecretSlot) -> &mut SecretSource {
        match slot {
            SecretSlot::Catalog => &mut self.catalog_secret,
            SecretSlot::AccessKey => &mut self.secret_access_key,
        }
    }

    pub fn secret_label(&self, slot: SecretSlot) -> &'static str {
        match (slot, self.auth) {
            (SecretSlot::AccessKey, _) => "Secret access key",
            _ if self.kind.is_database() => "Password",
            (SecretSlot::Catalog, Auth::OAuth2) => "Client secret",
            (SecretSlot::Catalog, _) => "Token",
        }
    }

    pub(crate) fn secret_account(&self, slot: SecretSlot) -> String {
        match slot {
            SecretSlot::Catalog => format!("{}/catalog", self.id),
            SecretSlot::AccessKey => format!("{}/access-key", self.id),
        }
    }

    /// It may block.
    pub(crate) fn fetch_secret(&self, slot: SecretSlot, vault: &Vault) -> Result<Secret> {
        let secret = vault.fetch(&self.secret_account(slot), self.secret_source(slot));
        secret.map_err(|error| {
            error.context(format!("{} needs its {}", self.name, self.secret_label(slot).to_lowercase()))
        })
    }

    pub fn effective_port(&self) -> u16 {
        self.port.unwrap_or(match self.kind {
            ConnectionKind::Postgres => 5432,
            ConnectionKind::MySql => 3306,
            _ if self.uses_tls => 8443,
            _ => 8123,
        })
    }

    /// A database's host and port.
    pub fn address(&self) -> String {
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        format!("{host}:{}", self.effective_port())
    }

    /// The bucket in a warehouse given as `s3://bucket`, an ARN or a bare name.
    pub(crate) fn bucket(&self) -> &str {
        let warehouse = self.warehouse.trim_end_matches('/');
        warehouse.rsplit('/').next().unwrap_or(warehouse)
    }

    /// The URL of what lies at `path` in the connection's bucket, if it has one of its own.
    pub fn file_url(&self, path: &[String]) -> Option<String> {
        let root = match self.kind {
            ConnectionKind::S3 => self.warehouse.trim_start_matches("s3://").trim_end_matches('/'),
            ConnectionKind::SeaweedFs => self.bucket(),
            _ => "",
        };
        (!root.is_empty()).then(|| format!("s3://{root}/{}", path.join("/")))
    }

    /// Checks all but the name, which a test of the connection does not need.
    pub fn validate_settings(&self) -> Result<()> {
        let invalid = |message: &str| Err(ErrorKind::Invalid.error(message));
        for (label, address) in
            [("catalog URL", &self.uri), ("S3 endpoint", &self.s3_endpoint), ("token URL", &self.token_uri)]
        {
            match Url::parse(address) {
                _ if address.is_empty() => {}
                _ if let Some(word) = super::Preset::placeholder_in(address) => {
                    return invalid(&format!("Replace {word} in the {label}"));
                }
                Ok(url) if !url.username().is_empty() || url.password().is_some() || url.query().is_some() => {
                    return invalid(&format!(
                        "The {label} must not hold a user, password or query: it is saved to a file"
                    ));
                }
                Ok(url) if matches!(url.scheme(), "http" | "https") => {}
                _ => return invalid(&format!("The {label} must start with http:// or https://")),
            }
        }
        for slot in self.secret_slots() {
            if let SecretSource::Env(name) = self.secret_source(slot)
                && !is_plain_name(name)
            {
                return invalid("Give the name of an environment variable, such as LAKE_SECRET, and not its value");
            }
        }
        match self.kind {
            _ if !self.region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) => {
                invalid("A region looks like us-east-1")
            }
            kind if kind.is_database()
                && self.host.parse::<std::net::Ipv6Addr>().is_err()
                && url::Host::parse(&self.host).is_err() =>
            {
                invalid("A host is a name or an address, such as db.example.com, with no port")
            }
            ConnectionKind::Postgres | ConnectionKind::MySql if self.user.is_empty() => invalid("The user is missing"),
            kind if kind.is_database() && self.writable => invalid("A database connection is always read-only"),
            ConnectionKind::S3Tables if super::paste::table_bucket_region(&self.warehouse).is_none() => {
                invalid("S3 Tables needs a table bucket ARN: arn:aws:s3tables:REGION:ACCOUNT:bucket/NAME")
            }
            ConnectionKind::SeaweedFs | ConnectionKind::Rest if self.uri.is_empty() => {
                invalid("The catalog URL is missing")
            }
            ConnectionKind::SeaweedFs if self.warehouse.is_empty() => {
                invalid("The table bucket (warehouse) is missing")
            }
            ConnectionKind::SeaweedFs if self.s3_endpoint.is_empty() => {
                invalid("The S3 endpoint is missing; SeaweedFS serves it on port 8333")
            }
            ConnectionKind::Rest if self.auth == Auth::OAuth2 && self.client_id.is_empty() => {
                invalid("The OAuth2 client id is missing")
            }
            _ => Ok(()),
        }
    }

    pub fn validate(&self) -> Result<()> {
        if !is_plain_name(&self.name.replace('-', "_")) {
            return Err(ErrorKind::Invalid
                .error("A connection name has letters, digits, _ and -, and does not start with a digit"));
        }
        if self.name.eq_ignore_ascii_case(LOCAL) {
            return Err(ErrorKind::AlreadyExists.error("The name local belongs to the built-in lakehouse"));
        }
        self.validate_settings()
    }
}

fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
