//! Sets a unit's limits as runtime properties.

use zbus::zvariant;

use super::bus::{Bus, Properties};
use super::drop_in::{self, DropIn};
use super::settings::UnitSettings;
use crate::host::paths;
use crate::host::workload::adopted::Original;
use crate::model::{File, Value};

pub fn drop_in_of(unit: &str) -> DropIn {
    DropIn::of(&paths::runtime_units(), unit)
}

pub fn set(
    bus: &Bus,
    unit: &Properties,
    limits: &[(File, Value)],
    original: &Original,
) -> Result<(), String> {
    let name = unit.text("Id");
    let assignments = UnitSettings::of(unit)?.assignments(limits, original);
    let drop_ins: Vec<String> = unit.get("DropInPaths").unwrap_or_default();
    drop_in_of(&name)
        .set(&assignments, drop_ins.iter().any(|path| drop_in::may_override_limits(path.as_ref())))?;
    let properties: Vec<(&str, zvariant::Value<'_>)> =
        assignments.into_iter().map(|(property, number)| (property, number.into())).collect();
    let is_runtime = true;
    bus.call_manager("SetUnitProperties", &(name, is_runtime, properties))
}
