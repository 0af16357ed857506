//! Turns Podman's default seccomp profile into the filter of one container. A rule of the profile may depend on the
//! machine and on the container's capabilities, and crun takes only rules that hold.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::failed;

/// Podman takes the first of these that exists.
const PROFILES: [&str; 2] = ["/etc/containers/seccomp.json", "/usr/share/containers/seccomp.json"];

/// The machine's name in a rule, and in libseccomp.
#[cfg(target_arch = "aarch64")]
const MACHINE: (&str, &str) = ("arm64", "SCMP_ARCH_AARCH64");
#[cfg(not(target_arch = "aarch64"))]
const MACHINE: (&str, &str) = ("amd64", "SCMP_ARCH_X86_64");

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Profile {
    default_action: String,
    default_errno_ret: Option<u32>,
    #[serde(default)]
    arch_map: Vec<Architecture>,
    syscalls: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Architecture {
    architecture: String,
    sub_architectures: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    names: Vec<String>,
    action: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    errno_ret: Option<u32>,
    #[serde(default, skip_serializing)]
    includes: Condition,
    #[serde(default, skip_serializing)]
    excludes: Condition,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    arches: Vec<String>,
    caps: Vec<String>,
}

pub fn default_filter(capabilities: &[String]) -> Result<Value, String> {
    let path = PROFILES.into_iter().find(|path| Path::new(path).exists()).unwrap_or(PROFILES[1]);
    let read = || std::io::Result::Ok(serde_json::from_slice(&std::fs::read(path)?)?);
    let profile = read().map_err(failed(format_args!("read Podman's seccomp profile {path}")))?;
    Ok(filter(profile, capabilities))
}

fn filter(mut profile: Profile, capabilities: &[String]) -> Value {
    let is_this_machine = |name: &String| name == MACHINE.0;
    profile.syscalls.retain(|Rule { includes, excludes, .. }| {
        (includes.arches.is_empty() || includes.arches.iter().any(is_this_machine))
            && includes.caps.iter().all(|name| capabilities.contains(name))
            && !excludes.arches.iter().any(is_this_machine)
            && !excludes.caps.iter().any(|name| capabilities.contains(name))
    });
    let own = profile.arch_map.into_iter().filter(|own| own.architecture == MACHINE.1);
    let architectures: Vec<String> = own
        .flat_map(|own| own.sub_architectures.into_iter().flatten())
        .chain([MACHINE.1.to_owned()])
        .collect();
    json!({
        "defaultAction": profile.default_action,
        "defaultErrnoRet": profile.default_errno_ret.unwrap_or(nix::libc::EPERM.cast_unsigned()),
        "architectures": architectures,
        "syscalls": profile.syscalls,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_holds_only_for_its_machines_and_capabilities() {
        let names = |capabilities: &[&str]| {
            let rule = |name: &str, condition: &str, value: Value| json!({"names": [name], "action": "A", condition: value});
            let profile = json!({"defaultAction": "D", "syscalls": [
                rule("always", "includes", json!({})),
                rule("here", "includes", json!({"arches": ["s390", MACHINE.0]})),
                rule("elsewhere", "includes", json!({"arches": ["s390"]})),
                rule("with", "includes", json!({"caps": ["CAP_A", "CAP_B"]})),
                rule("without", "excludes", json!({"caps": ["CAP_A", "CAP_B"]})),
            ]});
            let capabilities: Vec<String> = capabilities.iter().map(ToString::to_string).collect();
            let filter = filter(serde_json::from_value(profile).unwrap(), &capabilities);
            filter["syscalls"]
                .as_array()
                .unwrap()
                .iter()
                .map(|rule| rule["names"][0].clone())
                .collect::<Value>()
        };
        assert_eq!(names(&[]), json!(["always", "here", "without"]));
        assert_eq!(names(&["CAP_A"]), json!(["always", "here"]));
        assert_eq!(names(&["CAP_A", "CAP_B"]), json!(["always", "here", "with"]));
    }
}
