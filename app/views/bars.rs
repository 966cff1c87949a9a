//! The tab strip at the top, and the status bar at the bottom.

use egui::{Align, Panel, Rect, RichText, Role, ScrollArea, Sense, Stroke, StrokeKind, Theme, Ui, WidgetInfo, vec2};
use lakelens_core::quantity::{bytes, counted, grouped};
use lakelens_core::{Connection, quote_name};

use super::{Cx, strip};
use crate::command::Command;
use crate::state::{Content, Shown, Tab, Tabs};
use crate::widgets::controls::{from_right, icon_button, icon_button_at, paint_line};
use crate::widgets::icons;
use crate::widgets::theme::{self, BAR_HEIGHT, CONTROL_HEIGHT, RADIUS, palette};

pub fn tabs_ui(ui: &mut Ui, cx: &mut Cx, tabs: &Tabs) {
    strip(ui, Panel::top("tabs"), BAR_HEIGHT, palette(ui).chrome, |ui| {
        ui.spacing_mut().item_spacing.x = 4.0;
        let width = ui.available_width() - 7.0 * CONTROL_HEIGHT - 40.0;
        ScrollArea::horizontal().max_width(width).show(ui, |ui| {
            for (index, tab) in tabs.all.iter().enumerate() {
                tab_ui(ui, cx, tab, index, index == tabs.active);
            }
        });
        cx.command_button(ui, icons::PLUS, "New query");
        from_right(ui, |ui| {
            cx.command_button(ui, icons::SETTINGS, "Settings");
            let (icon, label) = if ui.ctx().theme() == Theme::Dark {
                (icons::SUN, "Use the light theme")
            } else {
                (icons::MOON, "Use the dark theme")
            };
            cx.on_click(icon_button(ui, icon, label), || Command::ToggleTheme);
            for (icon, name) in [
                (icons::COMMANDS, "Commands"),
                (icons::JOBS, "Jobs…"),
                (icons::HISTORY, "History…"),
                (icons::SEARCH, "Go to table…"),
            ] {
                cx.command_button(ui, icon, name);
            }
        });
    });
}

fn tab_ui(ui: &mut Ui, cx: &mut Cx, tab: &Tab, index: usize, is_active: bool) {
    const ICON_ROOM: f32 = 30.0;
    let colors = palette(ui);
    let title_width =
        ui.painter().layout_no_wrap(tab.title.clone(), theme::body(), colors.text).size().x.min(200.0) + 2.0;
    let (rect, response) =
        ui.allocate_exact_size(vec2(title_width + 2.0 * ICON_ROOM, CONTROL_HEIGHT + 2.0), Sense::click());
    response.widget_info(|| WidgetInfo::selected(Role::Tab, true, is_active, &tab.title));
    if is_active {
        ui.painter().rect(rect, RADIUS, colors.control, Stroke::new(1.0, colors.outline), StrokeKind::Inside);
        let shown_last =
            ui.data_mut(|data| std::mem::replace(data.get_temp_mut_or(egui::Id::unique("shown tab"), tab.id), tab.id));
        if shown_last != tab.id {
            response.scroll_to_me(None);
        }
    } else if response.hovered() || response.has_focus() {
        ui.painter().rect_filled(rect, RADIUS, colors.hover);
    }
    let icon = match tab.content {
        _ if tab.is_running() => icons::PLAY,
        Content::Query(_) => icons::CODE,
        Content::Table(_) => icons::TABLE,
        Content::File(_) => icons::FILE,
    };
    paint_line(
        ui,
        rect.with_max_x(rect.left() + ICON_ROOM + 4.0),
        Align::Center,
        icon,
        theme::icon(),
        if is_active { colors.accent } else { colors.faint },
    );
    paint_line(
        ui,
        rect.shrink2(vec2(ICON_ROOM, 0.0)),
        Align::Min,
        &tab.title,
        theme::body(),
        if is_active { colors.text } else { colors.muted },
    );
    let close = Rect::from_center_size(rect.right_center() - vec2(15.0, 0.0), vec2(18.0, 18.0));
    let is_unsaved =
        matches!(&tab.content, Content::Query(query) if query.has_unsaved_edits()) && !ui.rect_contains_pointer(rect);
    if is_unsaved {
        ui.painter().circle_filled(close.center(), 3.5, colors.muted);
    }
    if icon_button_at(
        ui,
        close,
        tab.id.with("close"),
        if is_unsaved { "" } else { icons::CLOSE },
        &format!("Close {}", tab.title),
    )
    .clicked()
        || response.middle_clicked()
    {
        cx.commands.push(Command::CloseTab(Some(index)));
    }
    cx.on_click(response, || Command::SelectTab(index));
}

pub fn status_ui(ui: &mut Ui, cx: &mut Cx, connections: &[Connection], shown: Option<&mut Shown>) {
    strip(ui, Panel::bottom("status"), 26.0, palette(ui).chrome, |ui| {
        ui.spacing_mut().item_spacing.x = 18.0;
        let item = |ui: &mut Ui, text: String| ui.label(RichText::new(text).small().color(palette(ui).muted));
        let place = cx.lakelens.current_place();
        let is_read_only = connections
            .iter()
            .any(|connection| !connection.writable && place.split('.').next() == Some(&quote_name(&connection.name)));
        item(ui, format!("{}  {place}", icons::LAKEHOUSE))
            .on_hover_text("Where short table names are looked up. USE changes it.");
        item(ui, if is_read_only { "Read-only" } else { "Writable" }.into());
        let jobs = cx.watcher.jobs().and_then(Result::ok).unwrap_or_default();
        let failing =
            jobs.iter().filter(|status| status.job.last_run.as_ref().is_some_and(|run| run.error.is_some())).count()
                as u64;
        if failing > 0 {
            let text = RichText::new(format!("{}  {} with errors", icons::WARNING, counted(failing, "job")))
                .small()
                .color(palette(ui).danger);
            cx.on_click(ui.add(egui::Button::new(text).frame(false)), || Command::ShowJobs);
        }
        from_right(ui, |ui| {
            item(ui, format!("Memory limit {}", bytes(cx.lakelens.memory_limit())));
            item(ui, format!("Time zone {}", cx.lakelens.time_zone()))
                .on_hover_text("Settings or SET TIME ZONE changes it.");
            if let Some((cells, totals)) = shown.and_then(|shown| shown.totals(cx.lakelens)) {
                let sum = totals
                    .and_then(|totals| totals.sum.as_ref())
                    .map(|sum| format!("   Sum {sum}"))
                    .unwrap_or_default();
                let count = totals.map(|totals| format!("   Count {}", grouped(totals.count))).unwrap_or_default();
                ui.label(
                    RichText::new(format!("{} selected{count}{sum}", grouped(cells)))
                        .font(theme::strong(11.5))
                        .color(palette(ui).accent),
                )
                .on_hover_text("The count leaves out NULLs");
            }
        });
    });
}
