//! The sidebar: a filter, and the tree of connections, namespaces, tables and columns.

use egui::{Align, Frame, Margin, Panel, Rect, Response, RichText, Role, ScrollArea, Sense, Ui, WidgetInfo, vec2};
use lakelens_core::{Connection, ErrorKind, TableName};

use super::{Cx, strip};
use crate::command::Command;
use crate::state::{Branch, Node, Row, Tree};
use crate::widgets::controls::{self, from_right, icon_button, icon_button_at, paint_line};
use crate::widgets::icons;
use crate::widgets::theme::{self, BAR_HEIGHT, GUTTER, RADIUS, ROW_HEIGHT, palette};

const STALE: &str = "stale";
const INDENT: f32 = 14.0;

enum Toggle {
    Branch(Branch),
    Table(Branch, String),
}

pub fn filter_id() -> egui::Id {
    egui::Id::unique("tree filter")
}

pub fn sidebar_ui(ui: &mut Ui, cx: &mut Cx, tree: &mut Tree, shown_table: Option<&TableName>) {
    let colors = palette(ui);
    let panel = Panel::left("sidebar").size_range(200.0..=560.0).frame(Frame::new().fill(colors.chrome));
    cx.remembered(ui, panel, ("sidebar width", 0), 272.0, |ui, cx| {
        strip(ui, Panel::top("sidebar title").show_separator_line(false), BAR_HEIGHT, colors.chrome, |ui| {
            ui.label(RichText::new("Catalogs").font(theme::strong(14.0)));
            from_right(ui, |ui| {
                ui.spacing_mut().item_spacing.x = 0.0;
                cx.on_click(icon_button(ui, icons::PLUS, "New connection"), || Command::NewConnection);
                cx.on_click(icon_button(ui, icons::REFRESH, "Refresh all"), || Command::Refresh(None));
            });
        });
        if tree.connections.value().is_some_and(Vec::is_empty) {
            Panel::bottom("first connection").resizable(false).frame(Frame::new().inner_margin(GUTTER)).show(
                ui,
                |ui| {
                    controls::muted(ui, "Browse Amazon S3 Tables, Glue, SeaweedFS or any Iceberg REST catalog.");
                    cx.on_click(controls::button(ui, icons::CLOUD, "Connect a catalog…"), || Command::NewConnection);
                },
            );
        }
        Frame::new().inner_margin(Margin::symmetric(GUTTER as i8, 0)).show(ui, |ui| {
            let search = RichText::new(format!("{} ", icons::SEARCH)).color(colors.faint);
            ui.add(controls::line_edit(&mut tree.filter, "Filter tables").id(filter_id()).prefix(search))
                .accessible_name("Filter tables");
            tree.connections.error().into_iter().for_each(|error| controls::error_notice(ui, error));
        });

        let (rows, mut toggled) = (tree.rows(), None);
        ui.spacing_mut().item_spacing.y = 0.0;
        ScrollArea::vertical().auto_shrink(false).show_rows(ui, ROW_HEIGHT, rows.len(), |ui, visible| {
            for row in &rows[visible] {
                toggled = row_ui(ui, cx, tree, row, shown_table).or(toggled.take());
            }
        });
        match toggled {
            Some(Toggle::Branch(branch)) => tree.toggle(cx.lakelens, branch),
            Some(Toggle::Table(parent, name)) => tree.toggle_table(cx.lakelens, parent, name),
            None => {}
        }
    });
}

fn row_ui(ui: &mut Ui, cx: &mut Cx, tree: &Tree, row: &Row, shown_table: Option<&TableName>) -> Option<Toggle> {
    let colors = palette(ui);
    let (icon, icon_color, label, detail) = match &row.node {
        Node::Connection(branch, None) => (icons::LAKEHOUSE, colors.accent, branch.connection.as_str(), "built in"),
        Node::Connection(_, Some(saved)) => {
            (icons::CLOUD, colors.accent, saved.name.as_str(), if saved.writable { "" } else { icons::LOCK })
        }
        Node::Namespace(branch) => {
            (icons::FOLDER, colors.muted, branch.namespace.last().map_or("", String::as_str), "")
        }
        Node::Table { parent, name, .. } if tree.is_stale(&parent.table(name)) => {
            (icons::TABLE, colors.warning, *name, STALE)
        }
        Node::Table { name, is_view, .. } => {
            (if *is_view { icons::VIEW } else { icons::TABLE }, colors.keyword, *name, "")
        }
        Node::File { name, .. } => (icons::FILE, colors.function, *name, ""),
        Node::Column(column) => {
            (icons::for_type(&column.type_name), colors.faint, column.name.as_str(), column.type_name.as_str())
        }
        Node::Loading => ("", colors.faint, "Loading…", ""),
        Node::Note(note) => ("", colors.faint, *note, ""),
        Node::Failed(_, error) => (icons::WARNING, colors.danger, error.message.as_str(), ""),
    };
    let is_plain = matches!(row.node, Node::Loading | Node::Note(_));
    let (outer, response) = ui.allocate_exact_size(
        vec2(ui.available_width(), ROW_HEIGHT),
        if is_plain { Sense::hover() } else { Sense::click() },
    );
    response.widget_info(|| {
        WidgetInfo::labeled(
            Role::TreeItem,
            true,
            if matches!(row.node, Node::Column(_)) || detail == STALE {
                format!("{label} {detail}")
            } else {
                label.into()
            },
        )
    });
    if response.gained_focus() {
        ui.scroll_to_rect(outer.expand2(vec2(0.0, ROW_HEIGHT)), None);
    }
    let rect = outer.shrink2(vec2(6.0, 0.0));
    let is_shown = matches!(&row.node, Node::Table { parent, name, .. } if shown_table == Some(&parent.table(name)));
    if is_shown || (!is_plain && (response.hovered() || response.has_focus())) {
        ui.painter().rect_filled(rect, RADIUS, if is_shown { colors.selection } else { colors.hover });
    }

    let caret =
        Rect::from_center_size(rect.left_center() + vec2(12.0 + row.depth as f32 * INDENT, 0.0), vec2(18.0, 18.0));
    let icon_rect = caret.translate(vec2(18.0, 0.0));
    paint_line(ui, icon_rect, Align::Center, icon, theme::icon(), icon_color);
    let text = rect
        .with_min_x(if is_plain { icon_rect.left() } else { icon_rect.right() + 5.0 })
        .with_max_x(rect.right() - 8.0);
    let (font, color) = match row.node {
        Node::Connection(..) => (theme::strong(13.0), colors.text),
        Node::Column(_) | Node::Failed(..) => (theme::body(), colors.muted),
        _ => (theme::body(), if is_plain { colors.faint } else { colors.text }),
    };
    let used = paint_line(ui, text, Align::Min, label, font, color) + 8.0;
    if text.width() - used > 20.0 {
        paint_line(ui, text.with_min_x(text.left() + used), Align::Max, detail, theme::small(), colors.faint);
    }
    let caret_clicked = |ui: &Ui| {
        let (icon, verb) = if row.is_open { (icons::CARET_DOWN, "Collapse") } else { (icons::CARET_RIGHT, "Expand") };
        icon_button_at(ui, caret, response.id.with("caret"), icon, &format!("{verb} {label}")).clicked()
    };

    match &row.node {
        Node::Connection(branch, _) | Node::Namespace(branch) => {
            let saved = if let Node::Connection(_, saved) = row.node { saved } else { None };
            branch_menu(
                &response,
                cx,
                branch,
                saved,
                tree.bucket(&branch.connection).and_then(|bucket| bucket.file_url(&branch.namespace)),
            );
            (caret_clicked(ui) || response.clicked()).then(|| Toggle::Branch(branch.clone()))
        }
        Node::Table { parent, name, is_view } => {
            let is_writable = tree.saved().iter().all(|saved| saved.name != parent.connection || saved.writable);
            table_menu(&response, cx, &parent.table(name), is_writable && !is_view, detail == STALE);
            let toggle = caret_clicked(ui).then(|| Toggle::Table((*parent).clone(), (*name).to_owned()));
            cx.on_click(response, || Command::OpenTable(parent.table(name)));
            toggle
        }
        Node::File { connection, url, .. } => {
            cx.on_click(response, || Command::OpenData(url.clone(), (*connection).into()));
            None
        }
        Node::Failed(branch, error) => {
            let (advice, command) = match error.kind {
                ErrorKind::NeedsSecret => ("Click to enter it.", Command::EnterSecrets),
                _ => ("Click to try again.", Command::Refresh(Some(branch.clone()))),
            };
            cx.on_click(response.on_hover_text(format!("{error}\n{advice}")), || command);
            None
        }
        Node::Column(column) => {
            response.on_hover_text(
                [&column.name, &column.type_name]
                    .into_iter()
                    .chain(&column.comment)
                    .cloned()
                    .collect::<Vec<_>>()
                    .join("\n"),
            );
            None
        }
        Node::Loading | Node::Note(_) => None,
    }
}

fn branch_menu(response: &Response, cx: &mut Cx, branch: &Branch, saved: Option<&Connection>, folder: Option<String>) {
    response.context_menu(|ui| {
        if let Some(url) = folder {
            cx.on_click(ui.button("Preview as one table"), || Command::OpenData(url, branch.connection.clone()));
        }
        cx.on_click(ui.button("Refresh"), || Command::Refresh(Some(branch.clone())));
        if let Some(saved) = saved {
            cx.on_click(ui.button("Edit connection…"), || Command::EditConnection(Box::new(saved.clone())));
            cx.on_click(ui.button("Remove connection…"), || Command::RemoveConnection(saved.name.clone()));
        }
    });
}

fn table_menu(response: &Response, cx: &mut Cx, table: &TableName, can_drop: bool, is_stale: bool) {
    response.context_menu(|ui| {
        cx.on_click(ui.button("Query in a new tab"), || {
            Command::RunInNewTab(format!("SELECT *\nFROM {table}\nLIMIT 100"))
        });
        if is_stale {
            cx.on_click(ui.button("Refresh the view"), || {
                Command::RunInNewTab(format!("REFRESH MATERIALIZED VIEW {table}"))
            });
        }
        if ui.button("Copy name").clicked() {
            ui.ctx().copy_text(table.to_string());
        }
        if can_drop {
            cx.on_click(ui.button("Drop table…"), || Command::RunInNewTab(format!("DROP TABLE {table}")));
        }
    });
}
