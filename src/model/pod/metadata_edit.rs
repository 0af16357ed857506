//! A change of some of a pod's labels or annotations.

use std::collections::BTreeMap;

use crate::model::{Invalid, reject};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MapEdit {
    pub set: BTreeMap<String, String>,
    pub remove: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MetadataEdit {
    pub labels: MapEdit,
    pub annotations: MapEdit,
    /// Without this, a key that has another value is refused.
    pub overwrite: bool,
}

impl MapEdit {
    pub fn between(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) -> Self {
        let changed = after.iter().filter(|&(key, value)| before.get(key) != Some(value));
        Self {
            set: changed.map(|(key, value)| (key.clone(), value.clone())).collect(),
            remove: before.keys().filter(|&key| !after.contains_key(key)).cloned().collect(),
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.set.keys().chain(&self.remove)
    }

    pub fn applied_to(
        &self,
        map: &BTreeMap<String, String>,
        overwrite: bool,
    ) -> Result<BTreeMap<String, String>, Invalid> {
        let mut edited = map.clone();
        edited.retain(|key, _| !self.remove.contains(key));
        for (key, value) in &self.set {
            if self.remove.contains(key) {
                reject!("{key:?} cannot be both set and removed");
            } else if let Some(old) =
                edited.insert(key.clone(), value.clone()).filter(|old| old != value && !overwrite)
            {
                reject!("{key:?} has the value {old:?} already; to replace it, use --overwrite");
            }
        }
        Ok(edited)
    }
}
