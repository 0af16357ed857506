//! Pure rules about sizes that several programs share.

mod cooldown;
pub mod recommendation;
mod thrashing;
pub mod trial;

pub use cooldown::Cooldown;
