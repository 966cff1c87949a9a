//! The window and the command line: two thin clients of `lakelens_core`.

pub mod cli;
mod command;
mod state;
mod views;
mod widgets;
pub mod window;

use std::io::Read;
use std::path::Path;

use anyhow::Context;

fn read_script(path: &Path) -> anyhow::Result<String> {
    std::fs::File::open(path)
        .map_err(Into::into)
        .and_then(decode_script)
        .with_context(|| format!("Cannot read {}", path.display()))
}

/// UTF-8, or the encoding that a byte order mark names.
fn decode_script(mut source: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes)?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    anyhow::ensure!(
        !is_malformed && !text.contains('\0'),
        "it is not valid {} text; save it as UTF-8",
        encoding.name()
    );
    Ok(text.into_owned())
}
