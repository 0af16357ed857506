//! Brings back the units that systemd stops along with one that resizelet restarts.
//!
//! `systemctl restart` restarts them too, but leaves no moment in which to lower a limit. So resizelet stops
//! and starts the unit, and meanwhile a transient unit `Wants=` its dependents. That list outlives a crash of
//! the daemon, keeps transient dependents loaded, and also starts those that refuse a manual start.

use std::collections::BTreeSet;

use zbus::zvariant::{OwnedObjectPath, Value};

use super::bus::{Bus, is_up};

/// The dependencies along which a stop spreads.
const STOPPED_WITH_IT: [&str; 5] = ["RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "PropagatesStopTo"];

type Settings<'a> = Vec<(&'a str, Value<'a>)>;

fn holder_of(service: &str) -> String {
    format!("resizelet-restart-{service}")
}

/// Notes the running dependents of `service`, unless an earlier attempt to stop it has done so.
pub fn remember(bus: &Bus, service: &str) -> Result<(), String> {
    let holder = holder_of(service);
    let dependents = running_dependents(bus, service)?;
    if dependents.is_empty() || bus.properties(&holder)?.is_some() {
        return Ok(());
    }
    let ignores_failure = true;
    let settings: Settings<'_> = vec![
        ("Description", format!("Units to start again after resizelet has restarted {service}").into()),
        ("Wants", dependents.into()),
        ("DefaultDependencies", false.into()),
        ("CollectMode", "inactive-or-failed".into()),
        ("Type", "oneshot".into()),
        ("RemainAfterExit", true.into()),
        ("ExecStart", vec![("true", vec!["true"], ignores_failure)].into()),
    ];
    let other_units: Vec<(&str, Settings<'_>)> = Vec::new();
    let _job: OwnedObjectPath =
        bus.call_manager("StartTransientUnit", &(&holder, "fail", settings, other_units))?;
    bus.await_job(&holder).map(drop)
}

/// Starts what [`remember`] has noted, if anything. Like `systemctl restart`, it does not wait for them.
pub fn start(bus: &Bus, service: &str) -> Result<(), String> {
    let holder = holder_of(service);
    if bus.properties(&holder)?.is_some() {
        // A start of an active unit still starts all that it wants.
        bus.queue_job("StartUnit", &holder)?;
        bus.run_job("StopUnit", &holder)?;
    }
    Ok(())
}

pub fn forget(bus: &Bus, service: &str) -> Result<(), String> {
    let holder = holder_of(service);
    if bus.properties(&holder)?.is_some() { bus.queue_job("StopUnit", &holder) } else { Ok(()) }
}

/// A stop also spreads through a unit that is not running.
fn running_dependents(bus: &Bus, service: &str) -> Result<Vec<String>, String> {
    let mut seen = BTreeSet::from([service.to_owned()]);
    let mut to_visit = vec![service.to_owned()];
    let mut running = Vec::new();
    while let Some(name) = to_visit.pop() {
        let Some(unit) = bus.properties(&name)? else { continue };
        let next = STOPPED_WITH_IT.iter().filter_map(|property| unit.get::<Vec<String>>(property)).flatten();
        to_visit.extend(next.filter(|other| seen.insert(other.clone())));
        if name != service && is_up(&unit.text("ActiveState")) {
            running.push(name);
        }
    }
    Ok(running)
}
