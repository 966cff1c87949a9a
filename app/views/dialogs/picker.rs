//! A search field over a list, worked from the keyboard: the command palette, go to table and the history.

use egui::{Align, Key, Modifiers, RichText, Role, ScrollArea, Sense, Ui, WidgetInfo, vec2};
use lakelens_core::Lakelens;

use super::Dialog;
use crate::command::Command;
use crate::views::Cx;
use crate::widgets::controls::{self, paint_line};
use crate::widgets::icons;
use crate::widgets::theme::{self, RADIUS, palette};

const LINE: f32 = 32.0;
const LINES_SHOWN: usize = 11;

pub struct Item {
    pub icon: &'static str,
    pub label: String,
    pub detail: String,
    pub command: Command,
}

pub trait Source {
    /// The field's name and its hint.
    const PROMPT: &str;
    const IS_CODE: bool = false;

    /// The matches, best first, and a note on what is missing from them.
    fn items(&mut self, lakelens: &Lakelens, search: &str) -> (&[Item], Option<String>);

    /// Lets the list take in what has changed. It is not called while that would move a chosen item.
    fn catch_up(&mut self, _: &Lakelens) {}
}

pub struct Picker<S> {
    source: S,
    search: String,
    chosen: usize,
    /// Enter came before the list did.
    is_entered: bool,
}

impl<S> Picker<S> {
    pub fn new(source: S) -> Self {
        Self { source, search: String::new(), chosen: 0, is_entered: false }
    }
}

impl<S: Source> Dialog for Picker<S> {
    fn title(&self) -> String {
        String::new()
    }

    fn width(&self) -> f32 {
        if S::IS_CODE { 760.0 } else { 560.0 }
    }

    fn body_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        let colors = palette(ui);
        let [down, up, enter] = [Key::ArrowDown, Key::ArrowUp, Key::Enter]
            .map(|key| ui.input_mut(|input| input.count_and_consume_key(Modifiers::NONE, key)));
        let search = RichText::new(format!("{}  ", icons::SEARCH)).font(theme::icon()).color(colors.faint);
        let field =
            controls::line_edit(&mut self.search, S::PROMPT).prefix(search).font(egui::FontId::proportional(14.5));
        let field = ui.add(field.frame(egui::Frame::new().inner_margin(8))).accessible_name(S::PROMPT);
        if !field.has_focus() {
            field.request_focus();
        }
        ui.painter().hline(
            field.rect.expand(8.0).x_range(),
            field.rect.bottom() + 3.0,
            egui::Stroke::new(1.0, colors.line),
        );
        if self.chosen + down == 0 {
            self.source.catch_up(cx.lakelens);
        }
        let (items, note) = self.source.items(cx.lakelens, &self.search);
        self.is_entered = enter > 0 || (self.is_entered && !field.changed());
        self.chosen = if field.changed() {
            0
        } else {
            (self.chosen + down).saturating_sub(up).min(items.len().saturating_sub(1))
        };
        let mut picked = items.get(self.chosen).filter(|_| self.is_entered);

        ui.spacing_mut().item_spacing.y = 0.0;
        let height = LINE * LINES_SHOWN as f32;
        ScrollArea::vertical().max_height(height).min_scrolled_height(height).show_rows(
            ui,
            LINE,
            items.len(),
            |ui, listed| {
                if down + up > 0 || field.changed() {
                    let top = ui.cursor().min + vec2(0.0, (self.chosen as f32 - listed.start as f32) * LINE);
                    ui.scroll_to_rect_animation(
                        egui::Rect::from_min_size(top, vec2(1.0, LINE)),
                        None,
                        egui::style::ScrollAnimation::none(),
                    );
                }
                for index in listed {
                    picked = picked
                        .or(item_ui(ui, &items[index], index == self.chosen, S::IS_CODE).then_some(&items[index]));
                }
            },
        );
        if let Some(note) = note.or(items.is_empty().then(|| "No matches. Try fewer letters.".into())) {
            egui::Frame::new()
                .inner_margin(10)
                .show(ui, |ui| ui.add(egui::Label::new(RichText::new(note).weak()).wrap()));
        }
        cx.commands.extend(picked.into_iter().flat_map(|item| [Command::CloseDialog, item.command.clone()]));
    }

    fn buttons_ui(&mut self, _: &mut Ui, _: &mut Cx) {}
}

fn item_ui(ui: &mut Ui, item: &Item, is_chosen: bool, is_code: bool) -> bool {
    let (colors, (rect, response)) =
        (palette(ui), ui.allocate_exact_size(vec2(ui.available_width(), LINE), Sense::CLICK));
    response.widget_info(|| WidgetInfo::selected(Role::ListBoxOption, true, is_chosen, &item.label));
    if is_chosen || response.hovered() {
        ui.painter().rect_filled(rect, RADIUS, if is_chosen { colors.selection } else { colors.hover });
    }
    let mut text = rect.shrink2(vec2(10.0, 0.0));
    if !item.icon.is_empty() {
        paint_line(
            ui,
            text,
            Align::Min,
            item.icon,
            theme::icon(),
            if item.icon == icons::FAILED { colors.danger } else { colors.muted },
        );
        text.min.x += 26.0;
    }
    let detail = ui.interact(text, response.id.with("detail"), Sense::hover());
    detail.widget_info(|| WidgetInfo::labeled(Role::Label, true, &item.detail));
    let used = paint_line(
        ui,
        text,
        Align::Max,
        &item.detail,
        theme::small(),
        if is_chosen { colors.muted } else { colors.faint },
    );
    paint_line(
        ui,
        text.with_max_x(text.right() - used - 16.0),
        Align::Min,
        &item.label,
        if is_code { theme::cell() } else { theme::body() },
        colors.text,
    );
    response.clicked()
}

/// How well `label` matches, lower being better: every word of `search` must be in it, whole or as scattered letters.
pub fn rank(label: &str, search: &str) -> Option<usize> {
    let label = label.to_lowercase();
    let rank_word = |word: &str| match label
        .match_indices(word)
        .map(|(start, _)| label[..start].chars().last())
        .map(|before| before.map_or(0, |c| if c.is_alphanumeric() { 1000 } else { 100 }))
        .min()
    {
        Some(penalty) => Some(penalty + label.len()),
        None => {
            let mut letters = label.chars();
            word.chars().all(|wanted| letters.any(|letter| letter == wanted)).then_some(10_000 + label.len())
        }
    };
    search.to_lowercase().split_whitespace().map(rank_word).sum()
}
