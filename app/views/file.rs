//! A data file's preview, with controls for all that the reader had to guess.

use egui::{Frame, Label, Margin, Panel, RichText, ScrollArea, Ui};
use lakelens_core::quantity::counted;
use lakelens_core::{FileInfo, Format, quote_text};

use super::{Cx, results, strip};
use crate::command::{Command, TabCommand};
use crate::state::{FileTab, Run, Scope};
use crate::widgets::controls::{self, from_right};
use crate::widgets::theme::{GUTTER, palette};
use crate::widgets::{icons, surfaces};

const DELIMITERS: [(&str, &str); 5] = [(",", "Comma"), (";", "Semicolon"), ("\t", "Tab"), ("|", "Bar"), (" ", "Space")];
const ENCODINGS: [&str; 7] = ["UTF-8", "UTF-16LE", "windows-1252", "windows-1250", "windows-1251", "Shift_JIS", "GBK"];
const DATES: [(&str, &str); 6] = [
    ("%d/%m/%Y", "31/12/2026"),
    ("%m/%d/%Y", "12/31/2026"),
    ("%d.%m.%Y", "31.12.2026"),
    ("%d-%m-%Y", "31-12-2026"),
    ("%d/%m/%y", "31/12/26"),
    ("%m/%d/%y", "12/31/26"),
];
const TYPES: [&str; 8] = ["string", "long", "double", "decimal(18, 2)", "boolean", "date", "timestamp", "timestamptz"];

pub fn file_ui(ui: &mut Ui, cx: &mut Cx, title: &str, file: &mut FileTab, run: Option<&mut Run>) {
    let (colors, info) = (palette(ui), file.info.value().cloned());
    let frame = Frame::new().fill(colors.canvas).inner_margin(Margin::symmetric(20, 14));
    Panel::top("file title").resizable(false).frame(frame).show(ui, |ui| {
        ui.horizontal(|ui| {
            from_right(ui, |ui| {
                let query = controls::primary_button(ui, icons::CODE, "Query");
                cx.on_click(query, || Command::RunInNewTab(format!("SELECT *\nFROM {}\nLIMIT 100", file.call())));
                let is_readable = run.as_deref().and_then(Run::whole_result).is_some();
                cx.on_click(
                    ui.add_enabled_ui(is_readable, |ui| controls::button(ui, icons::TABLE, "Save as table…")).inner,
                    || Command::SaveAsTable,
                );
                cx.on_click(controls::icon_button(ui, icons::REFRESH, "Read the file again"), || {
                    TabCommand::Run(Scope::All).into()
                });
                controls::from_left(ui, |ui| {
                    ui.add(Label::new(RichText::new(title).heading()).truncate());
                    info.iter().for_each(|info| {
                        surfaces::badge(
                            ui,
                            &format!(
                                "{}{}",
                                info.format.name(),
                                if info.files > 1 {
                                    format!(", {}", counted(info.files, "file"))
                                } else {
                                    String::new()
                                }
                            ),
                        )
                    });
                    ui.add(Label::new(RichText::new(&file.path).weak()).truncate());
                });
            });
        });
        // After a failure there is no info, and the controls are the way out.
        if !info.as_ref().map(|info| info.format).or(Format::of_path(&file.path)).is_some_and(Format::has_types) {
            ui.horizontal_wrapped(|ui| options_ui(ui, file, info.as_ref()));
        }
    });
    if let Some(info) = &info {
        Panel::left("file columns")
            .default_size(280.0)
            .size_range(220.0..=480.0)
            .frame(Frame::new().fill(colors.canvas))
            .show(ui, |ui| {
                strip(ui, Panel::top("file columns title"), 40.0, colors.chrome, |ui| {
                    ui.add_space(8.0);
                    surfaces::caption(ui, &counted(info.columns.len() as u64, "column"));
                });
                Frame::new()
                    .inner_margin(Margin { left: 20, right: GUTTER as i8, top: 8, bottom: 0 })
                    .show(ui, |ui| types_ui(ui, file, info));
            });
    }
    run.into_iter().for_each(|run| results::section_rows_ui(ui, cx, run, "First rows"));
}

fn options_ui(ui: &mut Ui, file: &mut FileTab, info: Option<&FileInfo>) {
    let texts = |choices: &[(&str, &str)]| {
        choices.iter().map(|(text, label)| (quote_text(text), (*label).to_owned())).collect::<Vec<_>>()
    };
    let (layout, format) = (info.and_then(|info| info.layout), info.map(|info| info.format));
    let mut option =
        |ui: &mut Ui, label: &str, name: &'static str, guessed: Option<String>, choices: Vec<(String, String)>| {
            let label_of = |sql: &String| {
                choices.iter().find(|(known, _)| known == sql).map_or(sql.clone(), |(_, label)| label.clone())
            };
            let (mut chosen, shown) = (
                file.options.get(name).cloned(),
                file.options.get(name).or(guessed.as_ref()).map_or("Detect".into(), label_of),
            );
            let all = std::iter::once((None, "Detect".into()))
                .chain(choices.iter().map(|(sql, label)| (Some(sql.clone()), label.clone())));
            if controls::labelled_choice(ui, label, &shown, &mut chosen, all) {
                file.options.remove(name);
                file.options.extend(chosen.map(|sql| (name, sql)));
                // The columns may now have other names.
                file.types.retain(|_, _| !["delimiter", "header", "skip", "encoding"].contains(&name));
            }
        };
    if !format.is_some_and(Format::is_json) {
        if format != Some(Format::Xlsx) {
            option(
                ui,
                "Delimiter",
                "delimiter",
                layout.map(|layout| quote_text(&layout.0.to_string())),
                texts(&DELIMITERS),
            );
        }
        option(
            ui,
            "Header",
            "header",
            layout.map(|layout| layout.1.to_string()),
            vec![("true".into(), "Yes".into()), ("false".into(), "No".into())],
        );
        option(
            ui,
            "Skip lines",
            "skip",
            layout.map(|layout| layout.2.to_string()),
            (0..=20).map(|lines| (lines.to_string(), lines.to_string())).collect(),
        );
        option(ui, "Decimals", "decimal_separator", None, texts(&[(".", "1.5"), (",", "1,5")]));
    }
    option(ui, "Dates", "date_format", None, texts(&DATES));
    if format != Some(Format::Xlsx) {
        option(
            ui,
            "Encoding",
            "encoding",
            info.map(|info| quote_text(info.encoding)),
            texts(&ENCODINGS.map(|name| (name, name))),
        );
        option(
            ui,
            "Bad lines",
            "ignore_errors",
            Some("false".into()),
            vec![("false".into(), "Stop".into()), ("true".into(), "Skip".into())],
        );
    }
}

fn types_ui(ui: &mut Ui, file: &mut FileTab, info: &FileInfo) {
    ui.spacing_mut().item_spacing.y = 4.0;
    ScrollArea::vertical().auto_shrink(false).show_rows(
        ui,
        ui.spacing().interact_size.y,
        info.columns.len(),
        |ui, listed| {
            for column in &info.columns[listed] {
                ui.horizontal(|ui| {
                    from_right(ui, |ui| {
                        let mut chosen = file.types.get(&column.name).copied();
                        let all =
                            std::iter::once((None, "Detect".into())).chain(TYPES.map(|name| (Some(name), name.into())));
                        if controls::choice(
                            ui,
                            &format!("Type of {}", column.name),
                            &controls::one_line(&column.type_name, 14),
                            110.0,
                            &mut chosen,
                            all,
                        ) {
                            file.types.remove(&column.name);
                            file.types.extend(chosen.map(|name| (column.name.clone(), name)));
                        }
                        controls::from_left(ui, |ui| ui.add(Label::new(&column.name).truncate()));
                    });
                });
            }
        },
    );
}
