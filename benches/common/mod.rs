//! What the benchmarks share.

use std::time::Duration;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The time that this share of `times` is within.
pub fn percentile(times: &mut [Duration], percent: usize) -> Result<Duration> {
    times.sort();
    let rank = (times.len() * percent).div_ceil(100);
    Ok(*times.get(rank.saturating_sub(1)).ok_or("nothing was measured")?)
}
