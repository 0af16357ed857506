//! Recognizes units by the paths of their cgroups, which costs systemd nothing.

use std::path::Path;

use crate::model::{Owner, OwnerKind, RunningWorkload, is_user_slice};

/// `top` is the cgroup of the systemd manager. Only slices lie between that and a unit.
pub fn unit_at(kind: &'static OwnerKind, top: &Path, cgroup: &Path) -> Option<RunningWorkload> {
    let names: Option<Vec<&str>> = cgroup.strip_prefix(top).ok()?.iter().map(|name| name.to_str()).collect();
    let names = names?;
    let (name, slices) = names.split_last()?;
    // systemd puts `_` before a name that could be taken for one of the kernel's files.
    let name = name.strip_prefix('_').unwrap_or(name);
    let is_unit = [".service", ".scope", ".slice"].iter().any(|suffix| name.ends_with(suffix));
    let is_listed = is_user_slice(name)
        || (name.ends_with(".service") && !slices.iter().any(|slice| is_user_slice(slice)));
    (is_unit && name != "init.scope" && slices.iter().all(|slice| slice.ends_with(".slice"))).then(|| {
        RunningWorkload {
            owner: Owner { kind, name: name.to_owned() },
            cgroup: cgroup.to_owned(),
            compose: None,
            is_listed,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn services_and_user_slices_are_listed_and_other_units_are_only_known() {
        let kind = crate::host::workload::parse_owner("unit:a").unwrap().kind;
        for (path, expected) in [
            (
                "system.slice/system-postgresql.slice/postgresql@17.service",
                Some(("postgresql@17.service", true)),
            ),
            ("system.slice/_cpu.service", Some(("cpu.service", true))),
            ("user.slice/user-1000.slice", Some(("user-1000.slice", true))),
            ("user.slice/user-1000.slice/user@1000.service", Some(("user@1000.service", false))),
            ("machine.slice/vm.scope", Some(("vm.scope", false))),
            ("lxc.payload.a/system.slice/cron.service", None),
            ("system.slice/web.service/runtime", None),
            ("init.scope", None),
        ] {
            let unit = unit_at(kind, Path::new("/top"), &Path::new("/top").join(path));
            assert_eq!(unit.as_ref().map(|unit| (&*unit.owner.name, unit.is_listed)), expected, "{path}");
        }
    }
}
