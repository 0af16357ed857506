//! The requests that clients make. Each checks all that it must before its first change, so a
//! refused request changes nothing.

mod catalog;
mod ceiling;
mod create;
mod delete;
mod recommend;
mod resize;
mod rules;
mod update;

pub use catalog::Effect;
pub use create::{CreateOptions, Patience};
pub use resize::{RequestOptions, ResizeOptions};
