//! `lakelens connection`

use std::io::IsTerminal;

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use lakelens_core::{
    Auth, Connection, ConnectionKind, LOCAL, Lakelens, Preset, Secret, SecretSlot, SecretSource, Step, StepOutcome,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Save a new connection
    #[command(after_help = "Examples:
  lakelens connection add lake --warehouse arn:aws:s3tables:eu-west-1:111122223333:bucket/sales --profile analytics
  lakelens connection add weed --kind seaweedfs --uri http://127.0.0.1:8181 \\
      --warehouse s3://analytics --s3-endpoint http://127.0.0.1:8333 --writable")]
    Add {
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change the given settings of a connection
    Edit {
        name: String,
        #[arg(long, value_name = "NAME")]
        rename: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Save the catalogs in PyIceberg's settings file as read-only connections
    Import {
        /// [default: the .pyiceberg.yaml that PyIceberg would use]
        file: Option<std::path::PathBuf>,
    },
    /// Print each connection's name, kind, mode, address and warehouse
    List,
    /// Reach the server, sign in, list, load a table and read a file
    Test { name: String },
    /// Forget a connection and its secrets; its tables are not touched
    Remove { name: String },
}

#[derive(clap::Args)]
pub struct Settings {
    /// [default: what the ARN or URL shows]
    #[arg(long, value_parser = one_of(ConnectionKind::ALL, ConnectionKind::id))]
    kind: Option<ConnectionKind>,
    /// Start from the settings that this REST catalog needs
    #[arg(long, conflicts_with = "kind", value_parser = one_of(Preset::ALL, |preset| preset.id))]
    preset: Option<Preset>,
    /// The catalog's or the database's URL; AWS kinds derive it from the region
    #[arg(long)]
    uri: Option<String>,
    /// A table bucket's ARN or s3:// name, or the catalog's own warehouse name
    #[arg(long)]
    warehouse: Option<String>,
    /// The path prefix, for a catalog that does not announce its own
    #[arg(long)]
    prefix: Option<String>,
    #[arg(long)]
    region: Option<String>,
    /// Where the files are, when that is not AWS
    #[arg(long, value_name = "URL")]
    s3_endpoint: Option<String>,
    /// Allow writes
    #[arg(long, conflicts_with = "read_only")]
    writable: bool,
    /// Refuse every write; the default for a new connection
    #[arg(long)]
    read_only: bool,
    /// How a REST catalog signs in
    #[arg(long, value_parser = one_of(Auth::ALL, Auth::id))]
    auth: Option<Auth>,
    /// The OAuth2 client id
    #[arg(long)]
    client_id: Option<String>,
    /// The OAuth2 token URL [default: the catalog's own]
    #[arg(long, value_name = "URL")]
    token_uri: Option<String>,
    /// The OAuth2 scope [default: catalog]
    #[arg(long)]
    scope: Option<String>,
    /// The SigV4 service name of a REST catalog [default: execute-api]
    #[arg(long, value_name = "NAME")]
    signing_name: Option<String>,
    /// Read the token, client secret or password from this environment variable at each run
    #[arg(long, value_name = "VARIABLE", alias = "password-env")]
    secret_env: Option<String>,
    /// An AWS profile to take keys from [default: the standard AWS chain]
    #[arg(long, conflicts_with = "access_key_id")]
    profile: Option<String>,
    /// Use this key pair in place of the AWS chain; asks for its secret
    #[arg(long, value_name = "ID")]
    access_key_id: Option<String>,
    /// Read the secret access key from this environment variable at each run
    #[arg(long, value_name = "VARIABLE")]
    secret_key_env: Option<String>,
    #[arg(long, help_heading = DATABASES)]
    host: Option<String>,
    /// [default: 5432, 3306, or for ClickHouse 8443, and 8123 without TLS]
    #[arg(long, help_heading = DATABASES)]
    port: Option<u16>,
    #[arg(long, help_heading = DATABASES)]
    database: Option<String>,
    #[arg(long, help_heading = DATABASES)]
    user: Option<String>,
    /// Ask for a password; --secret-env takes it from a variable
    #[arg(long, help_heading = DATABASES)]
    password: bool,
    /// Use TLS; the default for a new connection
    #[arg(long, help_heading = DATABASES)]
    tls: bool,
    /// Send the password and the rows unencrypted
    #[arg(long, conflicts_with = "tls", help_heading = DATABASES)]
    no_tls: bool,
    /// Trust the certificate authorities in this PEM file, in place of the system's
    #[arg(long, value_name = "FILE", help_heading = DATABASES)]
    ca_file: Option<std::path::PathBuf>,
}

const DATABASES: &str = "For ClickHouse, PostgreSQL and MySQL";

fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    all: [T; N],
    id: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.map(id))
        .map(move |typed| all.into_iter().find(|value| id(*value) == typed).unwrap_or(all[0]))
}

pub fn run(command: Command) -> Result<()> {
    let lakelens = super::open(None)?;
    match command {
        Command::Add { name, mut settings } => {
            let mut connection = Connection { name, ..Connection::default() };
            // What is taken as pasted text has been tidied, and must not be saved again as typed.
            let is_arn =
                |text: &mut String| text.starts_with("arn:") && settings.kind.is_none() && connection.fill_from(text);
            let is_understood = settings.warehouse.take_if(is_arn).is_some()
                || settings.kind.is_some()
                || settings.preset.is_some()
                || [&mut settings.uri, &mut settings.warehouse]
                    .into_iter()
                    .any(|text| text.take_if(|text| connection.fill_from(text)).is_some());
            if !is_understood {
                bail!("Say what to connect to: give --kind, a table bucket's ARN as --warehouse, or --uri");
            }
            save(&lakelens, connection, settings, &[])
        }
        Command::Edit { name, rename, settings } => {
            let saved = lakelens.connection(name).wait()?;
            let settled = if settings.password
                || settings.auth.is_some()
                || settings.client_id.is_some()
                || settings.access_key_id.is_some()
            {
                let is_replaced =
                    |slot: &SecretSlot| (*slot == SecretSlot::AccessKey) == settings.access_key_id.is_some();
                saved.secret_slots().into_iter().filter(|slot| !is_replaced(slot)).collect()
            } else {
                saved.secret_slots()
            };
            save(
                &lakelens,
                Connection { name: rename.unwrap_or_else(|| saved.name.clone()), ..saved },
                settings,
                &settled,
            )
        }
        Command::Import { file } => import(&lakelens, file),
        Command::List => {
            println!("{LOCAL}\tbuilt-in\twritable");
            for connection in lakelens.connections().wait()? {
                let mode = if connection.writable { "writable" } else { "read-only" };
                println!(
                    "{}\t{}\t{mode}\t{}\t{}",
                    connection.name,
                    connection.kind.id(),
                    if connection.kind.is_database() { connection.address() } else { connection.uri.clone() },
                    if connection.kind.is_database() { &connection.database } else { &connection.warehouse }
                );
            }
            Ok(())
        }
        Command::Test { name } if name == LOCAL => {
            let listing = lakelens.list(name, Vec::new()).wait()?;
            println!("ok    {}: {}", Step::List.label(), listing.namespaces.join(", "));
            Ok(())
        }
        Command::Test { name } => test(&lakelens, lakelens.connection(name).wait()?),
        Command::Remove { name } => {
            lakelens.remove_connection(name.clone()).wait()?;
            eprintln!("Removed {name}");
            Ok(())
        }
    }
}

/// `settled` lists the secrets that already have a place.
fn save(lakelens: &Lakelens, mut connection: Connection, mut settings: Settings, settled: &[SecretSlot]) -> Result<()> {
    if let Some(preset) = settings.preset {
        connection.uri = settings.uri.take().unwrap_or(connection.uri);
        preset.apply(&mut connection);
    }
    connection.kind = settings.kind.unwrap_or(connection.kind);
    if connection.kind.is_database() {
        settings
            .uri
            .take()
            .map(|uri| connection.fill_from(&uri).then_some(()).context("--uri is not a database's URL"))
            .transpose()?;
        connection.port = settings.port.or(connection.port);
        connection.has_password |= settings.password || settings.secret_env.is_some();
        connection.uses_tls = settings.tls || (connection.uses_tls && !settings.no_tls);
    }
    let ca_file = settings.ca_file.map(std::path::absolute).transpose()?.map(|path| path.display().to_string());
    connection.writable = settings.writable || (connection.writable && !settings.read_only);
    let implied_auth = match (&settings.client_id, &settings.secret_env, connection.auth) {
        (Some(_), ..) => Auth::OAuth2,
        (None, Some(_), Auth::None) => Auth::Bearer,
        (.., current) => current,
    };
    connection.auth = settings.auth.unwrap_or(implied_auth);
    if connection.kind != ConnectionKind::Rest && settings.auth.is_some_and(|auth| auth != Auth::SigV4) {
        bail!("--auth is for --kind rest; {} signs in with AWS keys", connection.kind.label());
    }
    if settings.profile.is_some() {
        connection.access_key_id.clear();
    }
    for (field, given) in [
        (&mut connection.uri, settings.uri),
        (&mut connection.warehouse, settings.warehouse),
        (&mut connection.prefix, settings.prefix),
        (&mut connection.region, settings.region),
        (&mut connection.s3_endpoint, settings.s3_endpoint),
        (&mut connection.client_id, settings.client_id),
        (&mut connection.token_uri, settings.token_uri),
        (&mut connection.scope, settings.scope),
        (&mut connection.signing_name, settings.signing_name),
        (&mut connection.profile, settings.profile),
        (&mut connection.host, settings.host),
        (&mut connection.database, settings.database),
        (&mut connection.user, settings.user),
        (&mut connection.ca_file, ca_file),
        (&mut connection.access_key_id, settings.access_key_id),
    ] {
        given.into_iter().for_each(|given| *field = given);
    }
    if connection.kind == ConnectionKind::S3 && !connection.uri.is_empty() {
        let address = std::mem::take(&mut connection.uri);
        let field = if address.starts_with("s3://") { &mut connection.warehouse } else { &mut connection.s3_endpoint };
        *field = address;
    }
    connection.fill_from_service();
    connection.validate()?;

    let mut secrets = Vec::new();
    for (slot, variable, flag) in [
        (SecretSlot::Catalog, settings.secret_env, "--secret-env"),
        (SecretSlot::AccessKey, settings.secret_key_env, "--secret-key-env"),
    ] {
        *connection.secret_source_mut(slot) = match (connection.secret_slots().contains(&slot), variable) {
            (false, Some(_)) => bail!("{flag} names a secret that this connection does not use"),
            (true, Some(variable)) => SecretSource::Env(variable),
            (is_used, None) if !is_used || settled.contains(&slot) => continue,
            _ if lakelens.has_keychain().wait()? => {
                secrets.push((slot, ask(&connection, slot)?));
                SecretSource::Keychain
            }
            _ => {
                eprintln!(
                    "There is no OS keychain here, so each run will ask for the {}. {flag} avoids that.",
                    connection.secret_label(slot).to_lowercase()
                );
                SecretSource::Prompt
            }
        };
    }
    let name = connection.name.clone();
    lakelens.save_connection(connection, secrets).wait()?;
    eprintln!("Saved {name}. Check it with: lakelens connection test {name}");
    Ok(())
}

fn import(lakelens: &Lakelens, file: Option<std::path::PathBuf>) -> Result<()> {
    let (has_keychain, mut saved) = (lakelens.has_keychain().wait()?, 0);
    for (name, imported) in lakelens.pyiceberg_catalogs(file).wait()? {
        let outcome = imported.and_then(|lakelens_core::Imported { mut connection, secrets }| {
            secrets
                .iter()
                .filter(|_| has_keychain)
                .for_each(|(slot, _)| *connection.secret_source_mut(*slot) = SecretSource::Keychain);
            let asks = if has_keychain || secrets.is_empty() {
                ""
            } else {
                ". There is no OS keychain here, so each run will ask for its secret"
            };
            let message = format!("Saved {}{asks}", connection.name);
            lakelens.save_connection(connection, secrets).wait().map(|()| message)
        });
        saved += usize::from(outcome.is_ok());
        eprintln!("{}", outcome.unwrap_or_else(|error| format!("Skipped {name}: {}", error.message)));
    }
    if saved == 0 { bail!("No catalog was imported") } else { Ok(()) }
}

fn test(lakelens: &Lakelens, connection: Connection) -> Result<()> {
    if std::io::stderr().is_terminal() {
        ask_for_missing_secrets(lakelens, &connection)?;
    }
    let (sender, outcomes) = std::sync::mpsc::channel();
    let task =
        lakelens.test_connection(connection, Vec::new(), move |outcome| sender.send(outcome).unwrap_or_default());
    for (step, outcome) in Step::ALL.iter().map(|step| step.label()).zip(outcomes) {
        match outcome {
            StepOutcome::Passed(detail) => println!("ok    {step}: {detail}"),
            StepOutcome::Skipped(reason) => println!("skip  {step}: {reason}"),
            StepOutcome::Failed(error) => {
                println!("FAIL  {step}");
                bail!("{step}: {error}");
            }
        }
    }
    Ok(task.wait()?)
}

pub(super) fn ask_for_missing_secrets(lakelens: &Lakelens, connection: &Connection) -> Result<()> {
    let secrets = lakelens.missing_secrets(connection).into_iter().map(|slot| Ok((slot, ask(connection, slot)?)));
    lakelens.supply_secrets(connection, secrets.collect::<Result<_>>()?);
    Ok(())
}

/// From the terminal without echo or, in a script, from a line of standard input.
fn ask(connection: &Connection, slot: SecretSlot) -> Result<Secret> {
    let label = connection.secret_label(slot);
    let typed = if std::io::stderr().is_terminal() {
        rpassword::prompt_password(format!("{label} for {}: ", connection.name))?
    } else {
        std::io::stdin()
            .lines()
            .next()
            .with_context(|| format!("Expected the {} on standard input", label.to_lowercase()))??
    };
    Ok(Secret::new(typed.trim()))
}
