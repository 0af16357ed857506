//! Formats and prints the results of commands.

pub mod ceiling;
pub mod chart;
pub mod columns;
pub mod describe;
pub mod json;
pub mod output;
pub mod progress;
pub mod rules;
pub mod style;
pub mod tables;
pub mod top;
pub mod usage;
pub mod verdict;
pub mod workloads;
