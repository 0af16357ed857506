//! A cgroup that is adopted by its path. No owner records its limits, or could start it again.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::adopted::{AdoptedKind, Manager, Original, Record};
use crate::host::cgroup::{self, Cgroup, CpuSettings, Dir, optional};
use crate::host::runtime;
use crate::model::{
    CPU_PERIOD_MICROS, Capabilities, CpuBandwidth, File, FileValues, Invalid, OwnerKind, OwnerSettings,
    Value, reject,
};

pub static KIND: AdoptedKind = AdoptedKind {
    owner: OwnerKind {
        prefix: "cgroup",
        noun: "cgroup",
        capabilities: Capabilities::ADOPTED,
        unsupported_limit: |_, _, _| None,
    },
    stored_name: "Cgroup",
    name_placeholder: "PATH",
    flag_value_name: "PATH",
    flag_help: "A cgroup, by its full path",
    parse_name,
    check_annotations: |_| Ok(()),
    client_warning: || None,
    release_note: |_| None,
    new_manager: |_| Arc::new(PlainCgroup),
};

fn parse_name(path: &str) -> Result<String, Invalid> {
    let goes_up = Path::new(path).components().any(|part| part == Component::ParentDir);
    if !path.starts_with('/') || goes_up || path.contains(char::is_control) {
        reject!("{path:?} is not a full path without \"..\", such as /sys/fs/cgroup/batch");
    }
    Ok(Path::new(path).components().collect::<PathBuf>().display().to_string())
}

fn as_settings(cpu: CpuSettings) -> OwnerSettings {
    let numbers = [("quota", cpu.quota.number()), ("period", Some(cpu.period)), ("burst", Some(cpu.burst))];
    numbers.into_iter().filter_map(|(name, number)| Some((name.to_owned(), number?))).collect()
}

/// The period and the burst stay as they are, as far as the kernel allows, and come back once it does.
fn with_limit(present: CpuSettings, limit: Value, original: &Original) -> CpuSettings {
    let first = |name| original.settings.get(name).copied();
    let period = present.quota.number().map_or(present.period, |quota| {
        CpuBandwidth { quota, period: present.period }.chosen_period(first("period"))
    });
    let is_cut_to_quota = present.quota == Value::Number(present.burst);
    let burst = first("burst").filter(|_| is_cut_to_quota).unwrap_or(0).max(present.burst);
    let Value::Number(number) = limit else { return CpuSettings { quota: limit, period, burst } };
    let CpuBandwidth { quota, period } = original
        .setting("quota", File::CpuMax, limit)
        .map(|quota| CpuBandwidth { quota, period })
        .filter(|first| first.quota_per(CPU_PERIOD_MICROS) == Some(number))
        .unwrap_or(CpuBandwidth::expressing(number, period));
    CpuSettings { quota: Value::Number(quota), period, burst: burst.min(quota) }
}

struct PlainCgroup;

impl Manager for PlainCgroup {
    fn look_up(&self, path: &str) -> Result<Option<Record>, String> {
        // The caller reports a cgroup that is missing or lacks a controller.
        let cpu = Dir::open(Path::new(path)).and_then(|dir| dir.cpu_settings());
        Ok(Some(Record {
            name: path.to_owned(),
            cgroup: Some(path.into()),
            has_only_leftovers: false,
            limits: FileValues::default(),
            settings: cpu.map(as_settings).unwrap_or_default(),
            unrestartable: Some("has no owner that could start it again"),
            parts: Vec::new(),
        }))
    }

    fn check_cgroup(&self, dir: &Dir) -> Result<(), String> {
        let name = dir.path().file_name().unwrap_or_default().to_string_lossy();
        let is_unit = [".service", ".scope", ".slice"].iter().any(|suffix| name.ends_with(suffix));
        if is_unit && runtime::systemd::is_running() {
            return Err(format!(
                "systemd would write its limits over resizelet's; adopt it as the unit {name}"
            ));
        }
        if !dir.has_limit_files().map_err(|why| why.to_string())? {
            return Err("it lacks the cpu or the memory controller; write \"+cpu +memory\" to its parent's \
                        cgroup.subtree_control"
                .to_owned());
        }
        Ok(())
    }

    fn records_limits(&self) -> bool {
        false
    }

    fn write_directly(
        &self,
        dir: &Dir,
        file: File,
        value: Value,
        original: &Original,
    ) -> Result<(), cgroup::Error> {
        if file == File::CpuMax {
            dir.set_cpu_settings(with_limit(dir.cpu_settings()?, value, original))
        } else {
            dir.write(file, value)
        }
    }

    fn set_limits(&self, path: &str, _: &[(File, Value)], _: &Original) -> Result<(), String> {
        Err(format!("the cgroup {path} has no owner that could record its limits"))
    }

    fn start(&self, _: &str) -> Result<(), String> {
        Err("nobody can start a plain cgroup".to_owned())
    }

    fn stop(&self, path: &str, grace: Duration) -> Result<(), String> {
        let dir = optional(Dir::open(Path::new(path))).map_err(|why| why.to_string())?;
        runtime::stop(dir.as_ref(), None, nix::libc::SIGTERM, grace).map_err(|why| why.to_string())
    }
}
