//! Scrolling and selecting in the grid, by pointer and by keys.

use egui::{Event, EventFilter, Id, Key, Pos2, Response, Ui};

use super::{CELL_ACTIONS, Geometry, Grid, GridAction, Spot};
use crate::widgets::theme::ROW_HEIGHT;

const WIDTH_STEP: f32 = 24.0;

impl Grid {
    pub(super) fn pointer(&mut self, ui: &Ui, response: &Response, geometry: &Geometry, actions: &mut Vec<GridAction>) {
        if response.contains_pointer() {
            let wheel = ui.input(|input| input.smooth_scroll_delta());
            self.top -= f64::from(wheel.y / ROW_HEIGHT);
            self.left -= f64::from(wheel.x);
        }
        if let Some(pointer) = response.interact_pointer_pos().filter(|_| geometry.rows > 0) {
            let (spot, last_place) = (self.spot_at(pointer, geometry), self.columns.order().len() - 1);
            let (is_new, is_for_menu, extends) =
                ui.input(|input| (input.pointer.any_pressed(), input.pointer.secondary_down(), input.modifiers.shift));
            let is_selected =
                self.selected_spots().is_some_and(|(rows, places)| rows.contains(&spot.0) && places.contains(&spot.1));
            let anchor = self.selected.filter(|_| extends || !is_new).map_or(spot, |(anchor, _)| anchor);
            let began_on_number =
                ui.input(|input| input.pointer.press_origin()).is_some_and(|origin| origin.x < geometry.body.left());
            if (is_new && !(is_for_menu && is_selected)) || response.dragged_by(egui::PointerButton::Primary) {
                self.selected =
                    Some(if began_on_number { ((anchor.0, last_place), (spot.0, 0)) } else { (anchor, spot) });
            }
            if response.dragged() && !geometry.area.contains(pointer) {
                self.reveal(spot, geometry);
                ui.ctx().request_repaint();
            }
            response.request_focus();
        }
        actions.extend(response.double_clicked().then_some(GridAction::Inspect));
        if self.selected.is_some() {
            response.context_menu(|ui| {
                actions.extend(
                    CELL_ACTIONS.iter().filter(|(label, _)| ui.button(*label).clicked()).map(|(_, action)| action),
                );
            });
        }
    }

    /// The nearest cell.
    fn spot_at(&self, pointer: Pos2, geometry: &Geometry) -> Spot {
        let row = (self.top + f64::from((pointer.y - geometry.body.top()) / ROW_HEIGHT)) as u64;
        let across = f64::from(pointer.x - geometry.body.left());
        let is_on_pinned = self.columns.pinned() > 0 && across < self.columns.pinned_width();
        let place = self.columns.place_at(across + if is_on_pinned { 0.0 } else { self.left });
        (row.min(geometry.rows - 1), place.min(self.columns.order().len() - 1))
    }

    fn reveal(&mut self, (row, place): Spot, geometry: &Geometry) {
        self.top = self.top.max(row as f64 + 1.0 - geometry.rows_in_view).min(row as f64);
        if place >= self.columns.pinned() {
            let [start, end] = self.columns.edges(place).map(|edge| edge - self.columns.pinned_width());
            self.left = self.left.max(end - geometry.room).min(start);
        }
    }

    pub(super) fn keyboard(&mut self, ui: &Ui, id: Id, geometry: &Geometry, actions: &mut Vec<GridAction>) {
        let arrows =
            EventFilter { horizontal_arrows: true, vertical_arrows: true, escape: true, ..EventFilter::default() };
        ui.memory_mut(|memory| memory.set_focus_lock_filter(id, arrows));
        let (leap, last) = (geometry.rows_in_view as u64, (geometry.rows - 1, self.columns.order().len() - 1));
        for event in ui.input(|input| input.events.clone()) {
            let Event::Key { key, pressed: true, modifiers, .. } = event else {
                actions.extend((event == Event::Copy).then_some(CELL_ACTIONS[0].1));
                continue;
            };
            let start = (self.top.ceil() as u64, 0);
            let (anchor, (row, place)) = *self.selected.get_or_insert((start, start));
            let (row, place) = match (key, modifiers.command) {
                (Key::ArrowLeft | Key::ArrowRight, _) if modifiers.alt => {
                    self.columns.widen(
                        self.columns.order()[place],
                        if key == Key::ArrowLeft { -WIDTH_STEP } else { WIDTH_STEP },
                    );
                    continue;
                }
                (Key::Home, _) | (Key::ArrowUp, true) => (0, place),
                (Key::End, _) | (Key::ArrowDown, true) => (last.0, place),
                (Key::ArrowLeft, true) => (row, 0),
                (Key::ArrowRight, true) => (row, last.1),
                (Key::ArrowUp, _) => (row.saturating_sub(1), place),
                (Key::ArrowDown, _) => (row + 1, place),
                (Key::PageUp, false) => (row.saturating_sub(leap), place),
                (Key::PageDown, false) => (row + leap, place),
                (Key::ArrowLeft, _) => (row, place.saturating_sub(1)),
                (Key::ArrowRight, _) => (row, place + 1),
                (Key::A, true) => {
                    self.selected = Some((last, (0, 0)));
                    continue;
                }
                (Key::Enter | Key::Space, false) => {
                    actions.push(GridAction::Inspect);
                    continue;
                }
                _ => continue,
            };
            let cursor = (row.min(last.0), place.min(last.1));
            self.selected = Some((if modifiers.shift { anchor } else { cursor }, cursor));
            self.reveal(cursor, geometry);
        }
    }
}
