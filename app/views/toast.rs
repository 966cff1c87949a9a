//! A short notice in the corner. Good news goes by itself; an error stays until it is dismissed.

use std::time::{Duration, Instant};

use egui::{Align2, Area, Context, Frame, Id, Label, Order, RichText};

use crate::widgets::theme::{self, palette};
use crate::widgets::{controls, icons};

const LIFETIME: Duration = Duration::from_secs(3);

pub struct Toast {
    outcome: lakelens_core::Result<String>,
    shown: Instant,
}

impl Toast {
    pub fn new(outcome: lakelens_core::Result<String>) -> Self {
        Self { outcome, shown: Instant::now() }
    }

    /// Returns whether it stays.
    pub fn ui(&self, ctx: &Context) -> bool {
        if self.outcome.is_ok() {
            let Some(left) = LIFETIME.checked_sub(self.shown.elapsed()) else { return false };
            ctx.request_repaint_after(left);
        }
        let area = Area::new(Id::unique(("toast", self.shown)))
            .order(Order::Tooltip)
            .anchor(Align2::RIGHT_BOTTOM, [-20.0, -44.0]);
        let shown = area.show(ctx, |ui| {
            Frame::popup(ui.style()).inner_margin(10).show(ui, |ui| {
                ui.set_max_width(460.0);
                match &self.outcome {
                    Ok(message) => {
                        ui.spacing_mut().interact_size.y = 0.0;
                        ui.horizontal(|ui| {
                            ui.label(RichText::new(icons::INFO).font(theme::icon()).color(palette(ui).accent));
                            ui.add(Label::new(message).wrap());
                        });
                        true
                    }
                    Err(error) => {
                        controls::error_notice(ui, error);
                        !controls::button(ui, "", "Dismiss").clicked()
                    }
                }
            })
        });
        shown.inner.inner
    }
}
