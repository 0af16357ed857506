//! Recommends a size for one container from its usage.
//!
//! For the long term, a [`UsageSummary`] sums up the daemon's history of days, and [`UsageSummary::size`] gives the
//! size for that. The autoscaler also follows the usage of the last seconds and minutes:
//!
//! 1. A [`UsageWindow`] turns samples of the kernel's [`Counters`] into a `Load`.
//! 2. [`Demand::from_load`] gives the request that this one load calls for, with a margin.
//! 3. A [`ResourceHistory`] keeps the decaying peak of the demands, and says when to change the request.

mod demand;
mod history;
mod long_term;
mod size;
mod summary;
mod usage;

pub use demand::Demand;
pub use history::{PodHistory, ResourceHistory};
pub use long_term::ceiling_for;
pub use size::{Size, round_down, round_up, rounding_step};
pub use summary::{Problem, UsageSummary};
pub use usage::{Counters, UsageWindow};
