//! Opens the native window.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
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
    let create = |creation: &eframe::CreationContext| {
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
    eframe::run_native("Lakelens", options, Box::new(create))
        .map_err(|error| anyhow!("Cannot open the window: {error}\n`lakelens query` works without one."))
}
