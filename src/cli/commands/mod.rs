//! The commands. Each has its own file, or shares one with a closely related command.

pub mod adopt;
pub mod apply;
pub mod attach;
pub mod delete;
pub mod describe;
pub mod diff;
pub mod discover;
pub mod doctor;
pub mod edit;
pub mod exec;
pub mod export;
pub mod get;
pub mod history;
pub mod label;
pub mod logs;
pub mod park;
pub mod patch;
mod prune;
pub mod recommend;
pub mod resize;
pub mod run;
pub mod set;
pub mod top;
pub mod version;
pub mod wait;
