//! The part of a `securityContext` that confines a container of an image.

use serde::{Deserialize, Serialize};

use crate::model::{Invalid, closest, reject};

/// Podman gives a container these capabilities.
const DEFAULT_CAPABILITIES: [&str; 11] = [
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const OTHER_CAPABILITIES: [&str; 30] = [
    "AUDIT_CONTROL",
    "AUDIT_READ",
    "AUDIT_WRITE",
    "BLOCK_SUSPEND",
    "BPF",
    "CHECKPOINT_RESTORE",
    "DAC_READ_SEARCH",
    "IPC_LOCK",
    "IPC_OWNER",
    "LEASE",
    "LINUX_IMMUTABLE",
    "MAC_ADMIN",
    "MAC_OVERRIDE",
    "MKNOD",
    "NET_ADMIN",
    "NET_BROADCAST",
    "NET_RAW",
    "PERFMON",
    "SYSLOG",
    "SYS_ADMIN",
    "SYS_BOOT",
    "SYS_MODULE",
    "SYS_NICE",
    "SYS_PACCT",
    "SYS_PTRACE",
    "SYS_RAWIO",
    "SYS_RESOURCE",
    "SYS_TIME",
    "SYS_TTY_CONFIG",
    "WAKE_ALARM",
];
const ALL: &str = "ALL";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Security {
    pub run_as_group: Option<u32>,
    pub run_as_non_root: bool,
    pub read_only_root: bool,
    pub no_new_privileges: bool,
    pub without_seccomp: bool,
    /// The names are as they were written, with or without `CAP_`.
    pub added_capabilities: Vec<String>,
    pub dropped_capabilities: Vec<String>,
}

impl Security {
    /// Returns the container's capabilities, with `CAP_`. One that is both added and dropped by name is dropped.
    pub fn capabilities(&self) -> Vec<String> {
        let lists = |list: &[String], name: &str| list.iter().any(|given| plain_name(given) == name);
        let is_kept = |name: &&str| {
            let is_default = DEFAULT_CAPABILITIES.contains(name) && !lists(&self.dropped_capabilities, ALL);
            (is_default || lists(&self.added_capabilities, name)) && !lists(&self.dropped_capabilities, name)
        };
        known_capabilities().filter(is_kept).map(|name| format!("CAP_{name}")).collect()
    }

    pub(in crate::model) fn check(&self, run_as_user: Option<u32>) -> Result<(), Invalid> {
        if self.run_as_non_root && run_as_user == Some(0) {
            reject!("runAsNonRoot cannot go with runAsUser 0");
        }
        self.run_as_group.map_or(Ok(()), Self::check_group)?;
        for given in self.added_capabilities.iter().chain(&self.dropped_capabilities) {
            let name = plain_name(given);
            if name != ALL && !known_capabilities().any(|known| known == name) {
                let advice =
                    closest(&name, known_capabilities()).map(|likely| format!("; did you mean {likely}?"));
                reject!("{given:?} is not a capability{}", advice.unwrap_or_default());
            }
        }
        match self.added_capabilities.iter().find(|given| [ALL, "MKNOD"].contains(&&*plain_name(given))) {
            Some(given) => reject!(
                "the capability {given} cannot be added: no device filter is in force, so with MKNOD the container \
                 could open the host's disks"
            ),
            None => Ok(()),
        }
    }

    /// To `setgid`, all ones means "leave it as it is", which would be root's group.
    pub(in crate::model) fn check_group(id: u32) -> Result<(), Invalid> {
        if id == u32::MAX {
            reject!("{id} is not a group id");
        }
        Ok(())
    }
}

fn known_capabilities() -> impl Iterator<Item = &'static str> {
    DEFAULT_CAPABILITIES.into_iter().chain(OTHER_CAPABILITIES)
}

fn plain_name(given: &str) -> String {
    let upper = given.to_ascii_uppercase();
    upper.strip_prefix("CAP_").unwrap_or(&upper).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(added: &[&str], dropped: &[&str]) -> Security {
        let [added_capabilities, dropped_capabilities] =
            [added, dropped].map(|list| list.iter().map(ToString::to_string).collect());
        Security { added_capabilities, dropped_capabilities, ..Security::default() }
    }

    #[test]
    fn capabilities_are_added_to_and_dropped_from_podmans() {
        assert_eq!(with(&[], &[]).capabilities().len(), 11);
        assert_eq!(with(&["cap_net_raw", "KILL"], &["all"]).capabilities(), ["CAP_KILL", "CAP_NET_RAW"]);
        assert_eq!(with(&["NET_RAW"], &["NET_RAW", "CAP_KILL"]).capabilities().len(), 10);
    }

    #[test]
    fn a_misspelt_capability_is_refused_since_it_would_not_be_dropped() {
        assert!(with(&[], &["SETUDI"]).check(None).unwrap_err().0.contains("did you mean SETUID?"));
        assert_eq!(with(&[], &["MKNOD", "ALL"]).check(None), Ok(()));
        for name in ["MKNOD", "cap_mknod", "ALL"] {
            assert!(with(&[name], &[]).check(None).unwrap_err().0.contains("no device filter"));
        }
    }
}
