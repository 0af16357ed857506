//! The result of one check.

use crate::cli::render::style::Tone;

/// Unless the result is good, the text also says how to fix the problem.
pub(super) struct Finding {
    pub tone: Tone,
    pub text: String,
}

pub(super) fn good(text: impl Into<String>) -> Finding {
    Finding { tone: Tone::Good, text: text.into() }
}

pub(super) fn warning(text: impl Into<String>) -> Finding {
    Finding { tone: Tone::Warning, text: text.into() }
}

pub(super) fn bad(text: impl Into<String>) -> Finding {
    Finding { tone: Tone::Bad, text: text.into() }
}
