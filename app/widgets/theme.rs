//! Every colour, font and spacing of the window, for light and dark.

use std::sync::Arc;

use egui::{
    Color32, Context, CornerRadius, FontData, FontDefinitions, FontFamily, FontId, Margin, Shadow, Stroke, Style,
    TextStyle, Theme, Ui, vec2,
};

pub const CONTROL_HEIGHT: f32 = 28.0;
pub const ROW_HEIGHT: f32 = 26.0;
pub const BAR_HEIGHT: f32 = 42.0;
pub const GUTTER: f32 = 12.0;
pub const RADIUS: u8 = 6;
const SEMIBOLD: &str = "semibold";

pub struct Palette {
    /// Behind the editor and the grid.
    pub canvas: Color32,
    /// Behind the sidebar and the bars.
    pub chrome: Color32,
    /// Behind dialogs and menus.
    pub raised: Color32,
    pub control: Color32,
    pub hover: Color32,
    pub stripe: Color32,
    pub line: Color32,
    pub outline: Color32,
    pub text: Color32,
    pub muted: Color32,
    pub faint: Color32,
    pub accent: Color32,
    pub on_accent: Color32,
    pub selection: Color32,
    pub warning: Color32,
    pub danger: Color32,
    pub keyword: Color32,
    pub function: Color32,
    pub string: Color32,
    pub backdrop: Color32,
    /// For the lines and bars of a chart.
    pub series: [Color32; 8],
}

const fn rgb(hex: u32) -> Color32 {
    Color32::from_rgb((hex >> 16) as u8, (hex >> 8) as u8, hex as u8)
}

const DARK: Palette = Palette {
    canvas: rgb(0x111418),
    chrome: rgb(0x181c22),
    raised: rgb(0x1d222a),
    control: rgb(0x242a33),
    hover: rgb(0x2b323d),
    stripe: rgb(0x14181d),
    line: rgb(0x262c35),
    outline: rgb(0x363e4a),
    text: rgb(0xe2e7ee),
    muted: rgb(0x9ba6b5),
    faint: rgb(0x748092),
    accent: rgb(0x3ccfbc),
    on_accent: rgb(0x062622),
    selection: rgb(0x19413f),
    warning: rgb(0xf2b84b),
    danger: rgb(0xf8807c),
    keyword: rgb(0x82b1ff),
    function: rgb(0xd2a8ff),
    string: rgb(0x8fd9a8),
    backdrop: Color32::from_black_alpha(150),
    series: [
        rgb(0x3ccfbc),
        rgb(0x82b1ff),
        rgb(0xf2b84b),
        rgb(0xd2a8ff),
        rgb(0xf8807c),
        rgb(0xa3d977),
        rgb(0xf59ac8),
        rgb(0x9ba6b5),
    ],
};

const LIGHT: Palette = Palette {
    canvas: rgb(0xffffff),
    chrome: rgb(0xf5f6f8),
    raised: rgb(0xffffff),
    control: rgb(0xffffff),
    hover: rgb(0xe9ecf0),
    stripe: rgb(0xfafbfc),
    line: rgb(0xe3e6eb),
    outline: rgb(0xcdd3db),
    text: rgb(0x1b212b),
    muted: rgb(0x556070),
    faint: rgb(0x778292),
    accent: rgb(0x0f766e),
    on_accent: rgb(0xffffff),
    selection: rgb(0xd0efea),
    warning: rgb(0xa65f00),
    danger: rgb(0xc2302b),
    keyword: rgb(0x1f55c4),
    function: rgb(0x7c3aad),
    string: rgb(0x177a3e),
    backdrop: Color32::from_black_alpha(70),
    series: [
        rgb(0x14998e),
        rgb(0x3a6fd8),
        rgb(0xd98a0b),
        rgb(0x8d52c2),
        rgb(0xd9534d),
        rgb(0x5f9e2f),
        rgb(0xd1579b),
        rgb(0x667285),
    ],
};

pub fn palette(ui: &Ui) -> &'static Palette {
    palette_of(ui.ctx())
}

pub fn palette_of(ctx: &Context) -> &'static Palette {
    if ctx.theme() == Theme::Dark { &DARK } else { &LIGHT }
}

pub fn body() -> FontId {
    FontId::proportional(13.0)
}

pub fn small() -> FontId {
    FontId::proportional(11.5)
}

pub fn icon() -> FontId {
    FontId::proportional(15.0)
}

pub fn strong(size: f32) -> FontId {
    FontId::new(size, FontFamily::Name(SEMIBOLD.into()))
}

pub fn code() -> FontId {
    FontId::monospace(13.0)
}

pub fn cell() -> FontId {
    FontId::monospace(12.0)
}

pub fn install(ctx: &Context) {
    let mut fonts = FontDefinitions::default();
    let bundled: [(&str, &'static [u8]); 4] = [
        ("inter", include_bytes!("../../assets/fonts/Inter-Regular.otf")),
        (SEMIBOLD, include_bytes!("../../assets/fonts/Inter-SemiBold.otf")),
        ("mono", include_bytes!("../../assets/fonts/JetBrainsMono-Regular.ttf")),
        ("icons", include_bytes!("../../assets/fonts/Phosphor.ttf")),
    ];
    fonts.font_data.extend(bundled.map(|(name, bytes)| (name.to_owned(), Arc::new(FontData::from_static(bytes)))));
    let fallbacks = fonts.families.get(&FontFamily::Proportional).cloned().unwrap_or_default();
    for (family, first) in [
        (FontFamily::Proportional, "inter"),
        (FontFamily::Name(SEMIBOLD.into()), SEMIBOLD),
        (FontFamily::Monospace, "mono"),
    ] {
        fonts
            .families
            .insert(family, [first, "icons", "inter"].map(String::from).into_iter().chain(fallbacks.clone()).collect());
    }
    ctx.set_fonts(fonts);
    ctx.style_mut_of(Theme::Dark, |style| apply(style, &DARK));
    ctx.style_mut_of(Theme::Light, |style| apply(style, &LIGHT));
}

pub fn follow(ctx: &Context, settings: &lakelens_core::Settings) {
    ctx.set_theme(match settings.theme {
        lakelens_core::Theme::System => egui::ThemePreference::System,
        lakelens_core::Theme::Light => egui::ThemePreference::Light,
        lakelens_core::Theme::Dark => egui::ThemePreference::Dark,
    });
    ctx.set_zoom_factor(settings.zoom.clamp(0.5, 3.0));
}

fn apply(style: &mut Style, colors: &Palette) {
    style.text_styles.extend([
        (TextStyle::Body, body()),
        (TextStyle::Button, body()),
        (TextStyle::Small, small()),
        (TextStyle::Heading, strong(17.0)),
        (TextStyle::Monospace, code()),
    ]);
    style.interaction.selectable_labels = false;

    let spacing = &mut style.spacing;
    spacing.item_spacing = vec2(8.0, 8.0);
    spacing.button_padding = vec2(11.0, 5.0);
    spacing.interact_size = vec2(CONTROL_HEIGHT, CONTROL_HEIGHT);
    spacing.menu_margin = Margin::same(5);
    spacing.scroll.foreground_color = false;
    spacing.icon_width = 16.0;
    spacing.icon_spacing = 8.0;

    let visuals = &mut style.visuals;
    let shadow = Shadow { offset: [0, 8], blur: 28, spread: 0, color: colors.backdrop.gamma_multiply(0.6) };
    (visuals.panel_fill, visuals.window_fill, visuals.extreme_bg_color, visuals.faint_bg_color) =
        (colors.chrome, colors.raised, colors.canvas, colors.stripe);
    (visuals.window_shadow, visuals.popup_shadow, visuals.window_stroke) =
        (shadow, shadow, Stroke::new(1.0, colors.outline));
    (visuals.window_corner_radius, visuals.menu_corner_radius) = (CornerRadius::same(10), CornerRadius::same(8));
    (visuals.weak_text_color, visuals.hyperlink_color) = (Some(colors.faint), colors.accent);
    (visuals.warn_fg_color, visuals.error_fg_color) = (colors.warning, colors.danger);
    (visuals.selection.bg_fill, visuals.selection.stroke) = (colors.selection, Stroke::new(1.0, colors.accent));
    visuals.text_cursor.stroke = Stroke::new(1.5, colors.accent);
    // A blinking cursor would keep an idle window drawing.
    visuals.text_cursor.blink = false;
    let widgets = &mut visuals.widgets;
    for (state, fill, outline) in [
        (&mut widgets.noninteractive, colors.chrome, colors.line),
        (&mut widgets.inactive, colors.control, colors.outline),
        (&mut widgets.hovered, colors.hover, colors.faint),
        (&mut widgets.active, colors.hover, colors.accent),
        (&mut widgets.open, colors.hover, colors.outline),
    ] {
        (state.bg_fill, state.weak_bg_fill, state.bg_stroke) = (fill, fill, Stroke::new(1.0, outline));
        (state.fg_stroke, state.corner_radius, state.expansion) =
            (Stroke::new(1.3, colors.text), CornerRadius::same(RADIUS), 0.0);
    }
}
