//! Settings: the disk cache's size, its limit, and a way to clear it.

use egui::{Label, RichText, Ui};
use lakelens_core::quantity::{bytes, parse_bytes};
use lakelens_core::{CacheChange, CacheUsage, Lakelens};

use super::Dialog;
use crate::command::Command;
use crate::state::Remote;
use crate::views::Cx;
use crate::widgets::controls::{self, form_row, from_right};

pub struct Settings {
    usage: Remote<CacheUsage>,
    limit: String,
}

impl Settings {
    pub fn new(lakelens: &Lakelens) -> Self {
        Self { usage: Remote::new(lakelens.cache(None)), limit: String::new() }
    }
}

impl Dialog for Settings {
    fn title(&self) -> String {
        "Settings".into()
    }

    fn width(&self) -> f32 {
        460.0
    }

    fn body_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        if self.usage.poll()
            && let Some(usage) = self.usage.value()
        {
            self.limit = bytes(usage.limit_bytes);
        }
        ui.add(
            Label::new(
                RichText::new(
                    "Parts of remote tables are kept on this disk, so that reading them again needs no network.",
                )
                .weak(),
            )
            .wrap(),
        );
        let mut change = None;
        form_row(ui, "Cache in use", |ui| {
            ui.label(self.usage.value().map_or("…".into(), |usage| bytes(usage.used_bytes)));
            from_right(ui, |ui| {
                change = controls::button(ui, "", "Clear cache").clicked().then_some(CacheChange::Clear)
            });
        });
        form_row(ui, "Cache limit", |ui| {
            from_right(ui, |ui| {
                let limit = parse_bytes(&self.limit).ok();
                if ui.add_enabled_ui(limit.is_some(), |ui| controls::button(ui, "", "Set limit")).inner.clicked() {
                    change = limit.map(|limit| CacheChange::Limit(limit as u64));
                }
                controls::field(ui, "Cache limit", &mut self.limit, "10 GiB, or 0 for no cache");
            });
        });
        if change.is_some() {
            self.usage.load(cx.lakelens.cache(change));
        }
        self.usage.error().into_iter().for_each(|error| controls::error_notice(ui, error));
    }

    fn buttons_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        cx.on_click(controls::primary_button(ui, "", "Done"), || Command::CloseDialog);
    }
}
