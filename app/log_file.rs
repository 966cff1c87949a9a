//! `lakelens.log` in the cache folder: internal errors, and the warnings of the graphics and cluster libraries.

use std::io::Write;
use std::path::PathBuf;

use lakelens_core::Home;

const MAX_BYTES: u64 = 1 << 20;
/// The libraries that talk to servers are left out, since their messages can hold signed URLs.
const LOGGED: &str = "off,lakelens=warn,eframe=warn,egui_wgpu=warn,wgpu=warn,winit=warn,ballista=warn";

/// It is opened for each entry, so a run with nothing to say leaves no file, and processes can share it.
struct LogFile(PathBuf);

impl Write for LogFile {
    fn write(&mut self, entry: &[u8]) -> std::io::Result<usize> {
        if self.0.metadata().is_ok_and(|facts| facts.len() > MAX_BYTES) {
            std::fs::rename(&self.0, self.0.with_extension("old.log"))?;
        }
        self.0.parent().map(std::fs::create_dir_all).transpose()?;
        std::fs::File::options().create(true).append(true).open(&self.0)?.write(entry)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn start(home: &Home) {
    let format = |out: &mut env_logger::fmt::Formatter, entry: &log::Record| {
        writeln!(out, "{} {} {}: {}", chrono::Utc::now().format("%FT%TZ"), entry.level(), entry.target(), entry.args())
    };
    let file = env_logger::Target::Pipe(Box::new(LogFile(home.cache.join("lakelens.log"))));
    env_logger::Builder::new().parse_filters(LOGGED).format(format).target(file).init();
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // Its message may quote a statement, keys and all.
        log::error!(
            "Version {} panicked at {}",
            env!("CARGO_PKG_VERSION"),
            panic.location().map(ToString::to_string).unwrap_or_default()
        );
        report(panic);
    }));
}
