//! The look, and the pieces that views are made of. Nothing here knows about catalogs or jobs.

pub mod controls;
pub mod editor;
pub mod grid;
pub mod icons;
pub mod plot;
mod scroll_bar;
pub mod surfaces;
pub mod theme;
