//! A scroll bar whose position is an `f64`. egui's is an `f32`, which skips rows in a long result.

use egui::{Id, Rect, Sense, Ui};

use super::theme::palette;

pub const THICKNESS: f32 = 12.0;
const MIN_THUMB: f32 = 32.0;

/// `axis` is 0 across and 1 down. `position` runs from 0 to `total - visible`.
pub fn scroll_bar(ui: &Ui, id: Id, track: Rect, axis: usize, position: &mut f64, visible: f64, total: f64) {
    if total <= visible {
        return;
    }
    let length = track.size()[axis];
    let thumb_length = (length * (visible / total) as f32).max(MIN_THUMB).min(length);
    let travel = f64::from(length - thumb_length).max(1.0);
    let thumb_start = |position: f64| track.min[axis] + (position / (total - visible) * travel) as f32;

    let response = ui.interact(track, id, Sense::CLICK | Sense::DRAG);
    match response.interact_pointer_pos() {
        Some(pointer) => {
            let along = pointer[axis] - thumb_start(*position);
            let first_grip = if (0.0..=thumb_length).contains(&along) { along } else { thumb_length / 2.0 };
            let grip = ui.data_mut(|data| *data.get_temp_mut_or(id, first_grip));
            *position =
                (f64::from(pointer[axis] - grip - track.min[axis]) / travel).clamp(0.0, 1.0) * (total - visible);
        }
        None => ui.data_mut(|data| data.remove::<f32>(id)),
    }
    let mut thumb = track;
    (thumb.min[axis], thumb.max[axis]) = (thumb_start(*position), thumb_start(*position) + thumb_length);
    let colors = palette(ui);
    ui.painter().rect_filled(
        thumb.shrink(3.0),
        3,
        if response.hovered() || response.dragged() { colors.faint } else { colors.outline },
    );
}
