//! The settings that well-known REST catalogs need. What a user must fill in stands in capitals.

use super::{Auth, Connection, ConnectionKind};

const UNITY_TOKEN_PATH: &str = "/oidc/v1/token";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preset {
    pub id: &'static str,
    pub label: &'static str,
    uri: &'static str,
    auth: Auth,
    scope: &'static str,
    pub warehouse_hint: &'static str,
}

const fn preset(
    id: &'static str,
    label: &'static str,
    uri: &'static str,
    auth: Auth,
    scope: &'static str,
    warehouse_hint: &'static str,
) -> Preset {
    Preset { id, label, uri, auth, scope, warehouse_hint }
}

impl Preset {
    pub const ALL: [Self; 5] = [
        preset(
            "polaris",
            "Polaris",
            "https://HOST/api/catalog",
            Auth::OAuth2,
            "PRINCIPAL_ROLE:ALL",
            "The catalog's name",
        ),
        preset("lakekeeper", "Lakekeeper", "https://HOST/catalog", Auth::OAuth2, "lakekeeper", "The warehouse's name"),
        preset("nessie", "Nessie", "https://HOST/iceberg", Auth::None, "", "If the server has several"),
        preset(
            "unity",
            "Unity",
            "https://HOST/api/2.1/unity-catalog/iceberg-rest",
            Auth::Bearer,
            "all-apis",
            "The Unity catalog's name",
        ),
        preset("r2", "R2", "https://catalog.cloudflarestorage.com/ACCOUNT/BUCKET", Auth::Bearer, "", "ACCOUNT_BUCKET"),
    ];

    /// Keeps the host that the connection has, and a path unless it is another preset's.
    pub fn apply(self, connection: &mut Connection) {
        let path_of = |uri: &'static str| uri.strip_prefix("https://HOST");
        let typed = connection.uri.trim().trim_end_matches('/').trim_end_matches("/v1/config").trim_end_matches("/v1");
        let bare = Self::ALL.iter().find_map(|other| typed.strip_suffix(path_of(other.uri)?)).unwrap_or(typed);
        let is_blank = typed.is_empty() || Self::ALL.iter().any(|other| other.uri == typed);
        connection.uri = match path_of(self.uri) {
            _ if is_blank => self.uri.into(),
            Some(path) if bare.matches('/').count() == 2 => format!("{bare}{path}"),
            _ => typed.into(),
        };
        (connection.kind, connection.auth, connection.scope) = (ConnectionKind::Rest, self.auth, self.scope.into());
        connection.fill_from_service();
    }

    /// The word in `uri` that is still to be filled in.
    pub(super) fn placeholder_in(uri: &str) -> Option<&str> {
        uri.split('/').find(|part| ["HOST", "ACCOUNT", "BUCKET"].contains(part))
    }
}

impl Connection {
    /// What follows from the URL of R2 and of Unity.
    pub fn fill_from_service(&mut self) {
        if Preset::placeholder_in(&self.uri).is_some() {
            return;
        }
        if let Some(names) =
            self.uri.strip_prefix("https://catalog.cloudflarestorage.com/").filter(|_| self.warehouse.is_empty())
        {
            self.warehouse = names.trim_end_matches('/').replace('/', "_");
        }
        let is_derived = self.token_uri.is_empty() || self.token_uri.ends_with(UNITY_TOKEN_PATH);
        if let Some((origin, _)) = self.uri.split_once("/api/2.1/unity-catalog/").filter(|_| is_derived) {
            self.token_uri = format!("{origin}{UNITY_TOKEN_PATH}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preset_keeps_the_host_and_fills_in_the_rest() {
        let [polaris, _, nessie, unity, r2] = Preset::ALL;
        let mut connection = Connection::default();
        polaris.apply(&mut connection);
        assert!(connection.validate_settings().unwrap_err().message.contains("HOST"));
        connection.uri = "http://lake:19120/api/catalog".into();
        nessie.apply(&mut connection);
        assert_eq!((connection.uri.as_str(), connection.auth), ("http://lake:19120/iceberg", Auth::None));
        unity.apply(&mut connection);
        assert_eq!(connection.token_uri, "http://lake:19120/oidc/v1/token");
        connection.uri = "https://catalog.cloudflarestorage.com/abc/sales".into();
        r2.apply(&mut connection);
        assert_eq!(connection.warehouse, "abc_sales");
    }
}
