//! Reads the catalogs in PyIceberg's settings file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_yaml_ng::Value;

use super::{Auth, Connection, ConnectionKind, SecretSlot, expand_home, read_script};
use crate::error::{ErrorKind, Result};
use crate::secret::Secret;

const FILE_NAME: &str = ".pyiceberg.yaml";

#[derive(Clone, Debug)]
pub struct Imported {
    pub connection: Connection,
    pub secrets: Vec<(SecretSlot, Secret)>,
}

/// The first file that PyIceberg itself would find.
pub(crate) fn usual_file() -> Result<PathBuf> {
    let folders =
        std::env::var_os("PYICEBERG_HOME").map(PathBuf::from).into_iter().chain([expand_home("~/"), ".".into()]);
    let found = folders.map(|folder| folder.join(FILE_NAME)).find(|file| file.is_file());
    found.ok_or_else(|| {
        ErrorKind::NotFound.error(format!("There is no {FILE_NAME} in PYICEBERG_HOME, the home folder or this one"))
    })
}

/// Each catalog's name, and its connection or the reason why it has none.
pub(crate) fn read(path: &Path) -> Result<Vec<(String, Result<Imported>)>> {
    // The parser's own message can quote a secret.
    let mut file: Value = serde_yaml_ng::from_str(
        &std::fs::File::open(path)
            .map_err(Into::into)
            .and_then(read_script)
            .map_err(|error| error.context(format!("Cannot read {}", path.display())))?,
    )
    .map_err(|error| {
        let line = error.location().map(|place| format!(" at line {}", place.line())).unwrap_or_default();
        ErrorKind::Invalid.error(format!("{} is not valid YAML{line}", path.display()))
    })?;
    file.apply_merge()
        .map_err(|_| ErrorKind::Invalid.error(format!("{} has a << that names no mapping", path.display())))?;
    let catalogs = file["catalog"].as_mapping().filter(|catalogs| !catalogs.is_empty());
    let catalogs = catalogs.ok_or_else(|| ErrorKind::Invalid.error(format!("{} names no catalog", path.display())))?;
    let one = |(name, settings)| {
        let (name, mut flat) = (text(name)?, BTreeMap::new());
        flatten("", settings, &mut flat);
        Some((name.clone(), imported(&name, &flat)))
    };
    Ok(catalogs.iter().filter_map(one).collect())
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

fn flatten(path: &str, value: &Value, flat: &mut BTreeMap<String, String>) {
    flat.extend(text(value).map(|text| (path.trim_start_matches('.').to_lowercase(), text)));
    for (key, inner) in value.as_mapping().into_iter().flatten() {
        flatten(&format!("{path}.{}", text(key).unwrap_or_default()), inner, flat);
    }
}

fn imported(name: &str, settings: &BTreeMap<String, String>) -> Result<Imported> {
    let get = |keys: &[&str]| keys.iter().find_map(|key| settings.get(*key)).cloned().unwrap_or_default();
    let mut connection = Connection {
        kind: ConnectionKind::Rest,
        name: name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_"),
        ..Connection::default()
    };
    match get(&["type"]).to_lowercase().as_str() {
        "glue" => {
            connection.kind = ConnectionKind::Glue;
            connection.uri = settings
                .get("glue.endpoint")
                .map(|own| format!("{}/iceberg", own.trim_end_matches('/')))
                .unwrap_or_default();
        }
        "rest" | "" if connection.fill_from(&get(&["uri"])) => {}
        other => {
            let kind = if other.is_empty() { "not a REST catalog".into() } else { format!("a {other} catalog") };
            return Err(
                ErrorKind::Unsupported.error(format!("It is {kind}, and only REST and Glue catalogs can be imported"))
            );
        }
    }
    let is_foreign = |(key, value): &(&String, &String)| match key.as_str() {
        "auth.type" => !["oauth2", "noop"].contains(&value.as_str()),
        "uri" => url::Url::parse(value).is_ok_and(|url| url.password().is_some()),

        _ => {
            key.starts_with("ssl.")
                || key.ends_with("role-arn")
                || key.ends_with("session-token")
                || (key.starts_with("header.") && !key.ends_with("delegation"))
        }
    };
    if let Some((key, value)) = settings.iter().find(is_foreign) {
        let key = match key.as_str() {
            "uri" => "a password in its uri".into(),
            "auth.type" => format!("auth.type to {value}"),
            _ => key.clone(),
        };
        return Err(ErrorKind::Unsupported.error(format!("It sets {key}, which a connection cannot hold")));
    }
    let is_glue_api = connection.kind == ConnectionKind::Glue && !settings.contains_key("uri");
    connection.warehouse = get(if is_glue_api { &["glue.id"] } else { &["warehouse"] });
    for (field, keys) in [
        (&mut connection.prefix, &["prefix"][..]),
        (&mut connection.region, &["rest.signing-region", "glue.region", "s3.region", "client.region"]),
        (&mut connection.s3_endpoint, &["s3.endpoint"]),
        (&mut connection.token_uri, &["oauth2-server-uri", "auth.oauth2.token_url"]),
        (&mut connection.scope, &["scope", "auth.oauth2.scope"]),
        (&mut connection.signing_name, &["rest.signing-name"]),
        (&mut connection.profile, &["glue.profile-name", "s3.profile-name", "client.profile-name"]),
        (&mut connection.access_key_id, &["s3.access-key-id", "client.access-key-id", "glue.access-key-id"]),
    ] {
        Some(get(keys)).filter(|value| !value.is_empty()).into_iter().for_each(|value| *field = value);
    }
    let (credential, mut secret) = (get(&["credential"]), get(&["token", "auth.oauth2.client_secret"]));
    connection.client_id = get(&["auth.oauth2.client_id"]);
    if !credential.is_empty() {
        let (id, own) = credential
            .split_once(':')
            .ok_or_else(|| ErrorKind::Unsupported.error("Its credential has no client id"))?;
        (connection.client_id, secret) = (id.into(), own.into());
    }
    connection.auth = match (connection.client_id.is_empty(), secret.is_empty()) {
        _ if get(&["rest.sigv4-enabled"]).eq_ignore_ascii_case("true") => Auth::SigV4,
        (false, _) => Auth::OAuth2,
        (true, false) => Auth::Bearer,
        (true, true) => Auth::None,
    };
    connection.validate()?;
    let key = get(&["s3.secret-access-key", "client.secret-access-key", "glue.secret-access-key"]);
    let secrets = [(SecretSlot::Catalog, secret), (SecretSlot::AccessKey, key)].into_iter();
    let secrets = secrets
        .filter(|(slot, text)| !text.is_empty() && connection.secret_slots().contains(slot))
        .map(|(slot, text)| (slot, Secret::new(text)));
    Ok(Imported { secrets: secrets.collect(), connection })
}
