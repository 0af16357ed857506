//! Conversions between the model and the formats that users and other programs write.

pub mod history_csv;
pub mod manifest;
pub mod proto;
