//! Opens the native window.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use eframe::wgpu::DeviceType;
use lakelens_core::{Home, Workspace};

use super::Window;

pub(super) const SIZE_NAMES: [&str; 2] = ["window width", "window height"];

pub(crate) fn run(files: Vec<PathBuf>, memory_limit: Option<usize>) -> anyhow::Result<()> {
    for path in files.iter().filter(|path| !path.to_string_lossy().contains(['*', '{', ':'])) {
        std::fs::File::open(path).with_context(|| format!("Cannot read {}", path.display()))?;
    }
    let home = Home::locate()?;
    let sizes = Workspace::stored_sizes(&home);
    let [width, height] = SIZE_NAMES.map(|name| sizes.get(name).copied());
    let viewport = egui::ViewportBuilder::default()
        .with_app_id("lakelens")
        .with_inner_size([width.unwrap_or(1360.0), height.unwrap_or(820.0)])
        .with_min_inner_size([900.0, 540.0])
        .with_icon(eframe::icon_data::from_png_bytes(include_bytes!("../../assets/icon.png"))?);
    let has_opened = Cell::new(false);
    let create = |creation: &eframe::CreationContext| {
        has_opened.set(true);
        let mut window = Window::new(&creation.egui_ctx, home, memory_limit, files)?;
        // Without a graphics card, each frame takes the cores away from the query.
        if creation
            .wgpu_render_state
            .as_ref()
            .is_some_and(|state| state.adapter.get_info().device_type == DeviceType::Cpu)
        {
            window.progress_interval = Duration::from_millis(500);
            creation.egui_ctx.all_styles_mut(|style| style.animation_time = 0.0);
        }
        Ok(Box::new(window) as _)
    };
    let options = eframe::NativeOptions { viewport, dithering: false, ..Default::default() };
    // A library that cannot be loaded is a panic in some crates, and an error in others.
    let run = AssertUnwindSafe(|| eframe::run_native("Lakelens", options, Box::new(create)));
    let reason = match catch_unwind(run) {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(eframe::Error::AppCreation(error))) => bail!("Cannot open the window: {error}"),
        Err(panic) if has_opened.get() => resume_unwind(panic),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the window system could not be set up".into(),
    };
    log::error!("Cannot open the window: {reason}");
    let advice = super::libraries::advice().map(|advice| advice + "\n").unwrap_or_default();
    bail!("Cannot open the window: {reason}\n{advice}`lakelens query` works without one.")
}
