//! The check of the daemon's config file.

use super::finding::{Finding, bad, good};
use crate::config::{Config, Flags};

pub(super) fn file() -> Finding {
    match Config::load(Flags::default()) {
        Ok(_) => good(format!("nothing is wrong with {}", crate::host::paths::config().display())),
        Err(why) => bad(format!("{why}. The daemon does not start with it")),
    }
}
