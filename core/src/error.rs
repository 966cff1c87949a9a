//! One error type: a kind to act on, what failed and why, and what to do about it.

use std::fmt::{self, Display};

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::parquet::errors::ParquetError;
use datafusion::sql::sqlparser::tokenizer::Location;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The statement, a setting or a value is wrong.
    Invalid,
    NotFound,
    AlreadyExists,
    Unsupported,
    /// The server rejected the credentials, or there are none.
    Auth,
    /// A secret that is kept nowhere has not been typed in yet.
    NeedsSecret,
    ReadOnly,
    /// No answer came, so a request may or may not have taken effect.
    Network,
    /// The server failed; as with `Network`, the request may have taken effect.
    Server,
    Corrupt,
    /// Someone else committed first.
    Conflict,
    /// A commit was sent, and nothing shows whether it was applied.
    CommitUnknown,
    OutOfMemory,
    Io,
    Cancelled,
    Internal,
}

impl ErrorKind {
    pub fn error(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into(), hint: None, position: None }
    }
}

/// A place in a script. Both counts start at 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: u64,
    pub column: u64,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// What to do about it.
    pub hint: Option<String>,
    pub position: Option<Position>,
}

impl Error {
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    pub fn context(mut self, what: impl Display) -> Self {
        self.message = format!("{what}: {}", self.message);
        self
    }

    /// Whether a request that failed this way may have been carried out all the same.
    pub(crate) fn may_have_taken_effect(&self) -> bool {
        matches!(self.kind, ErrorKind::Network | ErrorKind::Server | ErrorKind::Io)
    }

    /// The name that the hint says was meant, when the error also says where.
    pub fn suggestion(&self) -> Option<&str> {
        self.position?;
        self.hint.as_ref()?.strip_circumfix("Did you mean ", '?')
    }

    /// Sets the position, unless a more exact one is already known.
    pub(crate) fn at(mut self, location: Location) -> Self {
        if self.position.is_none() && location.line > 0 {
            self.position = Some(Position { line: location.line, column: location.column });
        }
        self
    }

    /// Adds a "did you mean" when one of `known` is close to `typed`.
    pub(crate) fn suggest<S: AsRef<str>>(self, typed: &str, known: impl IntoIterator<Item = S>) -> Self {
        let typed = typed.to_lowercase();
        let closest = known
            .into_iter()
            .map(|name| (strsim::damerau_levenshtein(&typed, &name.as_ref().to_lowercase()), name))
            .filter(|(distance, _)| *distance <= typed.len().div_ceil(3).min(typed.len().saturating_sub(1)))
            .min_by(|a, b| (a.0, a.1.as_ref()).cmp(&(b.0, b.1.as_ref())));
        match closest {
            Some((_, name)) => self.hint(format!("Did you mean {}?", name.as_ref())),
            None => self,
        }
    }

    /// Names the file that a decoder failed on. Failures to fetch it already do.
    pub(crate) fn in_file(self, location: &str) -> Self {
        match self.kind {
            ErrorKind::Unsupported => self.context(format!("Cannot read {location}")),
            _ if self.message.contains(location) => self,
            ErrorKind::OutOfMemory | ErrorKind::Cancelled => self,
            _ => ErrorKind::Corrupt.error(format!("A file is damaged ({}): {location}", self.message)),
        }
    }

    pub(crate) fn from_panic(payload: Box<dyn std::any::Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        ErrorKind::Internal.error(format!("Internal error: {}", text.unwrap_or("a task panicked")))
    }
}

/// Runs a third-party decoder on the bytes of a file. Some panic on damaged input.
pub(crate) fn decoding<T>(location: &str, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    DECODING.set(true);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode));
    DECODING.set(false);
    outcome
        .unwrap_or_else(|_| Err(ErrorKind::Corrupt.error("its contents cannot be decoded")))
        .map_err(|error| error.in_file(location))
}

thread_local! {
    static DECODING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Keeps the panics that [`decoding`] turns into errors off standard error.
pub(crate) fn silence_decoder_panics() {
    static INSTALL: std::sync::Once = std::sync::Once::new();
    INSTALL.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !DECODING.get() {
                report(panic);
            }
        }));
    });
}

/// The innermost cause, which is the one that says "connection refused".
pub(crate) fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(Position { line, column }) = self.position {
            write!(f, " (line {line}, column {column})")?;
        }
        self.hint.iter().try_for_each(|hint| write!(f, "\n{hint}"))
    }
}

impl std::error::Error for Error {}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let mut cause: Option<&(dyn std::error::Error + 'static)> = Some(&error);
        while let Some(current) = cause {
            if let Some(ours) = current.downcast_ref::<Error>() {
                return ours.clone();
            }
            cause = current.source();
        }
        let root = error.find_root();
        let mut ours = match root {
            DataFusionError::ResourcesExhausted(message) => ErrorKind::OutOfMemory
                .error(message)
                .hint("Raise the memory limit, or make the query hold fewer rows or columns."),
            DataFusionError::NotImplemented(message) => {
                ErrorKind::Unsupported.error(format!("Not supported: {message}"))
            }
            DataFusionError::IoError(io) => ErrorKind::Io.error(io.to_string()),
            DataFusionError::Internal(message) => ErrorKind::Internal.error(message),
            other => ErrorKind::Invalid.error(other.message().trim_end()),
        };
        ours.position = (error.diagnostic().and_then(|diagnostic| diagnostic.span))
            .map(|span| Position { line: span.start.line, column: span.start.column });
        ours
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        error.try_into_panic().map_or_else(|_| ErrorKind::Cancelled.error("Cancelled"), Self::from_panic)
    }
}

impl From<::iceberg::Error> for Error {
    fn from(error: ::iceberg::Error) -> Self {
        let kind = match error.kind() {
            ::iceberg::ErrorKind::CatalogCommitConflicts => ErrorKind::Conflict,
            ::iceberg::ErrorKind::FeatureUnsupported => ErrorKind::Unsupported,
            _ => ErrorKind::Invalid,
        };
        match std::error::Error::source(&error) {
            Some(cause) => kind.error(format!("{}: {cause}", error.message())),
            None => kind.error(error.message()),
        }
    }
}

macro_rules! convert {
    ($($source:ty => $kind:ident),* $(,)?) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                ErrorKind::$kind.error(error.to_string())
            }
        }
    )*};
}

convert! {
    std::io::Error => Io,
    rusqlite::Error => Io,
    ArrowError => Invalid,
    ParquetError => Invalid,
    serde_json::Error => Corrupt,
    arrow_avro::errors::AvroError => Corrupt,
    orc_rust::error::OrcError => Corrupt,
}
