//! A data file's tab: how the user has said to read it, and what the reader made of it.

use std::collections::BTreeMap;

use lakelens_core::{FileInfo, Lakelens, quote_name, quote_text};

use super::Remote;

pub struct FileTab {
    pub path: String,
    /// The call's options as SQL, by name. What is not here is left to the reader.
    pub options: BTreeMap<&'static str, String>,
    /// By column name.
    pub types: BTreeMap<String, &'static str>,
    pub info: Remote<FileInfo>,
    /// The call that `info` and the tab's run are for.
    pub shown_call: String,
}

impl FileTab {
    pub fn new(path: String, connection: Option<&str>) -> Self {
        let options = connection.map(|name| ("connection", quote_text(name))).into_iter().collect();
        Self { path, options, types: BTreeMap::new(), info: Remote::default(), shown_call: String::new() }
    }

    /// What goes after `FROM`.
    pub fn call(&self) -> String {
        let types: Vec<_> =
            self.types.iter().map(|(name, type_name)| format!("{} {type_name}", quote_name(name))).collect();
        let types = (!types.is_empty()).then(|| format!(", types => {}", quote_text(&types.join(", "))));
        let options: String =
            self.options.iter().map(|(name, value)| format!(", {name} => {value}")).chain(types).collect();
        format!("file({}{options})", quote_text(&self.path))
    }

    /// Returns the preview's query if it has to be run anew.
    pub fn poll(&mut self, lakelens: &Lakelens) -> Option<String> {
        self.info.poll();
        (self.shown_call != self.call()).then(|| {
            self.shown_call = self.call();
            self.info.load(lakelens.describe_file(self.call()));
            format!("SELECT * FROM {} LIMIT 1000", self.shown_call)
        })
    }
}
