//! Pure rules about sizes that several programs share.

pub mod brake;
mod cooldown;
pub mod growth;
pub mod recommendation;
mod thrashing;
pub mod trial;

pub use cooldown::Cooldown;
