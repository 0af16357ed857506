//! Who may call the daemon, and how many callers it serves at a time.

use std::collections::{BTreeMap, BTreeSet};

/// Each role may do all that the roles before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AccessRole {
    Read,
    Resize,
    Admin,
}

impl AccessRole {
    pub const NAMES: [(&str, Self); 3] =
        [("read", Self::Read), ("resize", Self::Resize), ("admin", Self::Admin)];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

/// Who has a role, besides root and the daemon's own user.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Access {
    /// The key is a group id.
    pub groups: BTreeMap<u32, AccessRole>,
    /// The key is a DNS name in the client's certificate.
    pub certificates: BTreeMap<String, AccessRole>,
    /// The members of this group may run confined pods, and touch their own. They have at least the role `Read`.
    pub run_group: Option<u32>,
    /// Which of those members may run pods in each namespace. All may in the default one.
    pub run_namespaces: BTreeMap<String, Grant>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Grant {
    pub users: BTreeSet<u32>,
    pub groups: BTreeSet<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ApiLimits {
    pub connections: usize,
    /// Streams of pods and streams of logs both count as watchers.
    pub watchers: usize,
}
