//! Of all that `systemctl show` and `docker inspect` print, only what a resize names may change, with what
//! must follow it. The workload then still starts.

use std::collections::BTreeMap;

use serde_json::Value;

use super::*;

pub type Settings = BTreeMap<String, String>;

/// The properties that measure a running unit or follow from others.
const MEASURED: [&str; 12] = [
    "CPUUsageNSec",
    "MemoryCurrent",
    "MemoryPeak",
    "MemoryAvailable",
    "MemorySwapCurrent",
    "MemorySwapPeak",
    "MemoryZSwapCurrent",
    "TasksCurrent",
    "EffectiveMemoryMax",
    "EffectiveMemoryHigh",
    "DropInPaths",
    "NeedDaemonReload",
];

fn unit_settings(units: &str) -> Vec<Settings> {
    let settings = |text: &str| {
        let mut settings = Settings::new();
        for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
            // Lists of units come in no fixed order.
            let mut words: Vec<&str> = value.split(' ').collect();
            words.sort_unstable();
            settings.entry(key.to_owned()).or_default().push_str(&words.join(" "));
        }
        settings.retain(|key, _| !MEASURED.contains(&key.as_str()));
        settings
    };
    shell(&format!("systemctl show --all {units}")).split("\n\n").map(settings).collect()
}

/// `inspect` is a command that prints a JSON array. The keys of `HostConfig` get no prefix.
pub fn container_settings(inspect: &str) -> Vec<Settings> {
    let settings = |container: &Value| {
        let (all, host) = (container.as_object().unwrap(), container["HostConfig"].as_object().unwrap());
        let entries = all.iter().filter(|(key, _)| *key != "HostConfig").chain(host);
        entries.map(|(key, value)| (key.clone(), value.to_string())).collect()
    };
    serde_json::from_str::<Vec<Value>>(&shell(inspect)).unwrap().iter().map(settings).collect()
}

/// For each workload, the settings that have changed, as `KEY=VALUE` with spaces between.
pub fn changes(before: &[Settings], after: &[Settings]) -> Vec<String> {
    let changed = |(before, after): (&Settings, &Settings)| {
        let gone = before.keys().filter(|key| !after.contains_key(*key)).map(|key| format!("{key}="));
        let new = after.iter().filter(|(key, value)| before.get(*key) != Some(value));
        new.map(|(key, value)| format!("{key}={value}")).chain(gone).collect::<Vec<_>>().join(" ")
    };
    before.iter().zip(after).map(changed).collect()
}

/// Runs `resizectl` for each pod at once, with `NAME` replaced. Each must succeed.
fn for_each(ctl: &Ctl, names: &str, arguments: &str) {
    std::thread::scope(|scope| {
        for name in names.split(' ') {
            scope.spawn(move || ctl.ok(&arguments.replace("NAME", name)));
        }
    });
}

#[test]
fn a_unit_changes_only_in_what_is_named_and_gets_back_its_own_settings() {
    let ctl = ctl();
    let units = [
        "CPUQuota=33.33%\nCPUQuotaPeriodSec=7ms\nCPUWeight=500\nMemoryMax=10%\nMemoryLow=150M\nMemoryMin=120M",
        "CPUQuota=10%\nCPUQuotaPeriodSec=1ms\nCPUShares=512\nMemoryLimit=200M\nTasksMax=50",
        "CPUWeight=idle\nMemoryMax=200000001\nMemoryHigh=180000001\nMemorySwapMax=30M\nAllowedCPUs=0",
        "StartupCPUWeight=50\nRestart=always",
    ];
    let names = "u0 u1 u2 u3";
    let _units = Cleanup(format!(
        "for unit in {names}; do resizectl release $unit; done; systemctl stop {names}; \
         rm -r /run/systemd/system/u?.service* /run/systemd/system.control/u?.service.d"
    ));
    for (name, settings) in names.split(' ').zip(units) {
        let text = format!("[Service]\nType=exec\nExecStart=sleep infinity\n{settings}\n");
        fs::write(format!("/run/systemd/system/{name}.service"), text).unwrap();
    }
    // A drop-in with limits makes resizelet write one of its own.
    shell(&format!(
        "cd /run/systemd/system; mkdir u0.service.d; printf '[Service]\\nMemorySwapMax=0\\n' >u0.service.d/own.conf; \
         systemctl daemon-reload; systemctl start {names}"
    ));
    let first = unit_settings(names);
    let changed = || changes(&first, &unit_settings(names));

    for_each(&ctl, names, "adopt NAME --unit NAME");
    assert_eq!(changed(), [""; 4]);
    for_each(&ctl, names, "resize NAME --memory 100Mi --trial 0s --wait 2m");
    assert_eq!(changed(), ["MemoryMax=104857600"; 4]);
    for_each(&ctl, names, "resize NAME --cpu 300m");
    assert_eq!(changed(), ["CPUQuotaPerSecUSec=300ms CPUWeight=40 MemoryMax=104857600"; 4]);
    for_each(&ctl, names, "release NAME --restore");
    assert_eq!(changed(), [""; 4]);
    assert!(!fs::exists("/run/systemd/system/u0.service.d/zzzz-resizelet.conf").unwrap());

    shell(&format!("systemctl daemon-reload; systemctl stop {names}; systemctl start {names}"));
    for (first, now) in first.iter().zip(unit_settings(names)) {
        let is_kept =
            |key: &&String| ["CPU", "Memory", "ActiveState"].iter().any(|start| key.starts_with(start));
        for key in first.keys().filter(is_kept) {
            assert_eq!(first[key], now[key], "{key} of {}", first["Id"]);
        }
    }
}

#[test]
fn a_container_changes_only_in_what_is_named_or_must_follow_and_still_starts() {
    let ctl = ctl();
    let containers = [
        "--cpus 0.505 --cpu-shares 512 --memory 200m --memory-reservation 150m --restart on-failure:3 --pids-limit 50",
        "--cpu-period 30000 --cpu-quota 10000 --cpu-shares 2000 --memory 200000001 --memory-swap 200000001 \
         --cpuset-cpus 0",
        "--cpu-period 2000 --cpu-quota 1000 --cpu-shares 9 --memory 200m --memory-swap -1 --memory-reservation 20m \
         --restart unless-stopped",
        "--memory-reservation 150m",
    ];
    let names = "c0 c1 c2 c3";
    let _containers: Vec<Cleanup> =
        names.split(' ').zip(containers).map(|(name, flags)| docker_run(name, flags)).collect();
    let settings = || container_settings(&format!("docker inspect {names}"));
    let first = settings();
    for_each(&ctl, names, "adopt NAME --docker NAME");
    assert_eq!(changes(&first, &settings()), [""; 4]);

    for_each(&ctl, names, "resize NAME --memory 100Mi --trial 0s --wait 2m");
    let shrunk = settings();
    assert_eq!(
        changes(&first, &shrunk),
        [
            "Memory=104857600 MemoryReservation=104857600 MemorySwap=314572800",
            "Memory=104857600 MemorySwap=104857600",
            "Memory=104857600",
            "Memory=104857600 MemoryReservation=104857600 MemorySwap=-1",
        ]
    );

    // Without a request there is no weight to follow it. The kernel takes no quota under 1 ms.
    for_each(&ctl, names, "resize NAME --requests cpu=0 --limits cpu=250m --wait 2m");
    assert_eq!(
        changes(&shrunk, &settings()),
        ["NanoCpus=250000000", "CpuQuota=7500", "CpuPeriod=4000", "CpuQuota=25000"]
    );
    for_each(&ctl, names, "resize NAME --cpu 250m --wait 2m");
    shell(&format!("docker stop {names}; docker start {names}"));

    for name in names.split(' ') {
        restarted(&ctl, name, 1);
    }
    for_each(&ctl, names, "release NAME --restore");
    let mut restored = settings();
    for (restored, first) in restored.iter_mut().zip(&first) {
        restored.extend(["State", "NetworkSettings"].map(|key| (key.to_owned(), first[key].clone())));
    }
    // Docker can unset nothing. The shares that give the default weight depend on its runtime.
    assert_ne!(restored[3].insert("CpuShares".into(), "0".into()).unwrap(), "0");
    assert_eq!(
        changes(&first, &restored),
        ["", "", "", "CpuQuota=-1 Memory=9223372036854775807 MemorySwap=-1"]
    );
    shell("docker restart c3");
    assert_eq!(inspect("c3", "{{.State.Running}}"), "true");
}
