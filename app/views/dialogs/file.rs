//! Asks for one path: to open a file, to save a script, or to save a chart.

use std::path::Path;
use std::sync::Arc;

use egui::{ColorImage, Ui};
use image::ImageEncoder;
use lakelens_core::{ErrorKind, Result, SavedTab, ScriptFile, write_file};

use super::Dialog;
use super::path_field::{PathField, Purpose};
use crate::command::Command;
use crate::state::Remote;
use crate::views::Cx;
use crate::widgets::controls;

/// Runs in the background, and says what follows.
type Work = dyn Fn(&Path) -> Result<Command> + Send + Sync;

pub struct FileDialog {
    title: &'static str,
    is_saving: bool,
    path: PathField,
    work: Arc<Work>,
    outcome: Remote<Command>,
}

impl FileDialog {
    fn new(
        title: &'static str,
        is_saving: bool,
        path: PathField,
        work: impl Fn(&Path) -> Result<Command> + Send + Sync + 'static,
    ) -> Self {
        Self { title, is_saving, path, work: Arc::new(work), outcome: Remote::default() }
    }

    pub fn open() -> Self {
        Self::new("Open a file", false, PathField::new(Purpose::Open, None), |path| {
            match path.exists() || path.to_string_lossy().contains(['*', '{', ':']) {
                true => Ok(Command::OpenFile(path.into())),
                false => Err(ErrorKind::NotFound.error(format!("There is no file {}", path.display()))),
            }
        })
    }

    pub fn save_script(tab: egui::Id, saved: SavedTab) -> Self {
        let path = match &saved.file {
            Some(file) => PathField::new(Purpose::Save, Some(&file.path)),
            None => PathField::to_save(&format!("{}.sql", saved.title.to_lowercase().replace(' ', "_"))),
        };
        Self::new("Save the script", true, path, move |path| {
            Ok(Command::Saved(tab, ScriptFile::create(path, &saved.text)?))
        })
    }

    pub fn save_image(image: Arc<ColorImage>) -> Self {
        Self::new("Save the chart", true, PathField::to_save("chart.png"), move |path| {
            let (mut png, [width, height]) = (Vec::new(), image.resolution().map(|side| side as u32));
            image::codecs::png::PngEncoder::new(&mut png)
                .write_image(image.as_raw(), width, height, image::ExtendedColorType::Rgba8)
                .map_err(|error| ErrorKind::Internal.error(error.to_string()))?;
            write_file(path, &png).map(|()| Command::Notify(Ok(format!("Saved {}", path.display()))))
        })
    }
}

impl Dialog for FileDialog {
    fn title(&self) -> String {
        self.title.into()
    }

    fn body_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        if self.outcome.poll() {
            cx.commands.extend(self.outcome.value().into_iter().flat_map(|next| [Command::CloseDialog, next.clone()]));
        }
        self.path.ui(ui, cx.lakelens, "File", "A SQL script, or a data file to preview");
        if self.is_saving && self.path.exists(cx.lakelens) == Some(true) {
            PathField::warn_of_replacing(ui);
        }
        self.outcome.error().into_iter().for_each(|error| controls::error_notice(ui, error));
    }

    fn buttons_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        let (verb, is_ready) = match self.path.exists(cx.lakelens) {
            _ if !self.is_saving => ("Open", true),
            Some(true) => ("Replace", true),
            known => ("Save", known.is_some()),
        };
        let button = ui.add_enabled_ui(is_ready, |ui| controls::primary_button(ui, "", verb)).inner;
        let cancel = controls::button(ui, "", "Cancel");
        let is_entered = controls::is_entered(ui) && verb != "Replace";
        if let Some(path) = self.path.path().filter(|_| is_ready && (button.clicked() || is_entered)) {
            let work = Arc::clone(&self.work);
            self.outcome.load(cx.lakelens.background(move || work(&path)));
        }
        cx.on_click(cancel, || Command::CloseDialog);
    }
}
