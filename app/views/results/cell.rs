//! One cell in full: nested values and JSON as a tree, and other text in lines.

use std::collections::HashSet;
use std::sync::Arc;

use egui::{Align, Role, ScrollArea, Sense, Ui, WidgetInfo, vec2};
use lakelens_core::{Outline, OutlineNode, ValueKind};

use super::rows::column_title_ui;
use crate::state::Shown;
use crate::views::Cx;
use crate::widgets::controls::{self, empty_state, one_line, paint_line};
use crate::widgets::icons;
use crate::widgets::theme::{self, RADIUS, palette};

const LINE: f32 = 22.0;
const INDENT: f32 = 14.0;
/// A tree with no more nodes than this starts with all of them open.
const SMALL_TREE: usize = 200;

pub(super) fn cell_ui(ui: &mut Ui, cx: &mut Cx, shown: &mut Shown) {
    let Some((row, column)) = shown.grid.cursor() else {
        return empty_state(ui, icons::TABLE, "No cell is selected", "Click one to see all of it.");
    };
    ui.horizontal(|ui| column_title_ui(ui, shown, column));
    let width = (ui.available_width() / 7.3) as usize;
    let outline = shown.outline.get((row, column, width), |_| {
        shown.toggled_nodes.clear();
        cx.lakelens.outline(Arc::clone(&shown.result), row, column, width)
    });
    outline.error().into_iter().for_each(|error| controls::error_notice(ui, error));
    ui.spacing_mut().item_spacing.y = 0.0;
    let scroll = ScrollArea::vertical().auto_shrink(false).id_salt((row, column));
    match outline.value() {
        None => {}
        Some(Outline::Null) => _ = controls::muted(ui, "NULL"),
        Some(Outline::Lines(lines)) if lines.is_empty() => _ = controls::muted(ui, "Empty text"),
        Some(Outline::Lines(lines)) => {
            let height = ui.fonts_mut(|fonts| fonts.row_height(&theme::cell()));
            scroll.show_rows(ui, height, lines.len(), |ui, listed| {
                for line in &lines[listed] {
                    ui.add(egui::Label::new(egui::RichText::new(line).font(theme::cell())).truncate().selectable(true));
                }
            });
        }
        Some(Outline::Tree(nodes)) => tree_ui(ui, scroll, nodes, &mut shown.toggled_nodes),
    }
}

fn tree_ui(ui: &mut Ui, scroll: ScrollArea, nodes: &[OutlineNode], toggled: &mut HashSet<usize>) {
    let (colors, mut listed, mut next) = (palette(ui), Vec::new(), 0);
    let is_open = |index: usize, toggled: &HashSet<usize>| (nodes.len() <= SMALL_TREE) != toggled.contains(&index);
    while let Some(node) = nodes.get(next) {
        listed.push(next);
        next = if node.end == next + 1 || is_open(next, toggled) { next + 1 } else { node.end };
    }
    scroll.show_rows(ui, LINE, listed.len(), |ui, in_view| {
        for &index in &listed[in_view] {
            let (node, has_children) = (&nodes[index], nodes[index].end > index + 1);
            let (rect, response) = ui.allocate_exact_size(
                vec2(ui.available_width(), LINE),
                if has_children { Sense::click() } else { Sense::hover() },
            );
            response.widget_info(|| WidgetInfo::labeled(Role::TreeItem, true, format!("{}: {}", node.key, node.value)));
            if response.hovered() || response.has_focus() {
                ui.painter().rect_filled(rect, RADIUS - 2, colors.hover);
            }
            let caret = rect.with_min_x(rect.left() + node.depth as f32 * INDENT);
            if has_children {
                paint_line(
                    ui,
                    caret,
                    Align::Min,
                    if is_open(index, toggled) { icons::CARET_DOWN } else { icons::CARET_RIGHT },
                    theme::small(),
                    colors.muted,
                );
            }
            let text = caret.with_min_x(caret.left() + INDENT + 2.0);
            let used = paint_line(ui, text, Align::Min, &one_line(&node.key, 80), theme::cell(), colors.keyword) + 8.0;
            let color = match node.kind {
                ValueKind::Text => colors.string,
                ValueKind::Literal => colors.text,
                ValueKind::Container => colors.faint,
            };
            paint_line(
                ui,
                text.with_min_x(text.left() + used),
                Align::Min,
                &one_line(&node.value, 200),
                theme::cell(),
                color,
            );
            if response.clicked() && !toggled.remove(&index) {
                toggled.insert(index);
            } else if !has_children {
                response.on_hover_text(&node.value);
            }
        }
    });
}
