//! A pod as the store keeps it: one flat JSON object.
//!
//! Released versions have written these names. Give a new field a default, and never rename one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::host::workload::ADOPTED_KINDS;
use crate::model::{
    Admission, Adoption, Amounts, Boost, BrakeStatus, ContainerStatus, Creation, Credentials, Deletion,
    Eviction, File, FileValues, Grown, Handover, InProgress, Intent, LastChange, Loan, OomKills, Overrides,
    Owner, OwnerSettings, Parking, Pending, Pod, PodKey, PodSpec, QosClass, Recommendation, Sizing, Status,
    Timed, Uid,
};

#[derive(Serialize, Deserialize)]
pub struct PodRecord {
    uid: Uid,
    key: PodKey,
    labels: Arc<BTreeMap<String, String>>,
    annotations: Arc<BTreeMap<String, String>>,
    spec: Arc<PodSpec>,
    qos: QosClass,
    creator: Credentials,
    request_id: Option<String>,
    created_at: Timestamp,
    generation: u64,
    desired: Sizing,
    allocated: Sizing,
    actuated: Sizing,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    observed: Option<Box<Sizing>>,
    charged: Amounts,
    pending: Option<Pending>,
    in_progress: Option<InProgress>,
    containers: Vec<ContainerStatus>,
    boot_id: String,
    started_at: Option<Timestamp>,
    finished_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    deadline_exceeded_at: Option<Timestamp>,
    deletion: Option<Deletion>,
    #[serde(default)]
    eviction: Option<Eviction>,
    #[serde(default)]
    adoption: Option<AdoptionRecord>,
    #[serde(default)]
    unthrottled: bool,
    #[serde(default)]
    trial_window: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_change: Option<LastChange>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    timed: Option<Box<Timed>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lenders: Vec<Uid>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lent: Vec<Loan>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    handover: Option<Box<Handover>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    parking: Option<Box<Parking>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    boost: Option<Box<Boost>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    grown: Option<Box<Grown>>,
    #[serde(default, skip_serializing_if = "is_zero")]
    generations_by_ceiling: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    ceiling_set_by_controller: bool,
    #[serde(default, skip_serializing_if = "BrakeStatus::is_empty")]
    brakes: BrakeStatus,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    own_size: Option<Box<Sizing>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    recommendation: Option<Arc<Recommendation>>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl From<&Pod> for PodRecord {
    /// Each group is taken apart in full, so that the compiler points out a field that is not stored.
    fn from(pod: &Pod) -> Self {
        let Pod { uid, key, spec, qos, creation, intent, admission, overrides, status } = pod.clone();
        let Creation { creator, request_id, at: created_at } = creation;
        let Intent {
            labels,
            annotations,
            generation,
            generations_by_ceiling,
            ceiling_set_by_controller,
            desired,
            trial_window,
            last_change,
            recommendation,
            deletion,
        } = intent;
        let Admission { allocated, charged, pending, handover, eviction } = admission;
        let Overrides { timed, lenders, lent, parking, boost, grown, own_size } = overrides;
        let Status {
            actuated,
            observed,
            in_progress,
            containers,
            boot_id,
            started_at,
            finished_at,
            deadline_exceeded_at,
            unthrottled,
            brakes,
            adoption,
        } = status;
        Self {
            uid,
            key,
            labels,
            annotations,
            spec,
            qos,
            creator,
            request_id,
            created_at,
            generation,
            generations_by_ceiling,
            ceiling_set_by_controller,
            desired,
            allocated,
            actuated,
            observed,
            charged,
            pending,
            in_progress,
            containers,
            boot_id,
            started_at,
            finished_at,
            deadline_exceeded_at,
            deletion,
            eviction,
            adoption: adoption.map(AdoptionRecord::from),
            unthrottled,
            brakes,
            trial_window,
            last_change,
            timed,
            lenders,
            lent,
            handover,
            parking,
            boost,
            grown,
            own_size,
            recommendation,
        }
    }
}

impl From<PodRecord> for Pod {
    fn from(record: PodRecord) -> Self {
        Self {
            uid: record.uid,
            key: record.key,
            spec: record.spec,
            qos: record.qos,
            creation: Creation {
                creator: record.creator,
                request_id: record.request_id,
                at: record.created_at,
            },
            intent: Intent {
                labels: record.labels,
                annotations: record.annotations,
                generation: record.generation,
                generations_by_ceiling: record.generations_by_ceiling,
                ceiling_set_by_controller: record.ceiling_set_by_controller,
                desired: record.desired,
                trial_window: record.trial_window,
                last_change: record.last_change,
                recommendation: record.recommendation,
                deletion: record.deletion,
            },
            admission: Admission {
                allocated: record.allocated,
                charged: record.charged,
                pending: record.pending,
                handover: record.handover,
                eviction: record.eviction,
            },
            overrides: Overrides {
                timed: record.timed,
                lenders: record.lenders,
                lent: record.lent,
                parking: record.parking,
                boost: record.boost,
                grown: record.grown,
                own_size: record.own_size,
            },
            status: Status {
                actuated: record.actuated,
                observed: record.observed,
                in_progress: record.in_progress,
                containers: record.containers,
                boot_id: record.boot_id,
                started_at: record.started_at,
                finished_at: record.finished_at,
                deadline_exceeded_at: record.deadline_exceeded_at,
                unthrottled: record.unthrottled,
                brakes: record.brakes,
                adoption: record.adoption.map(Adoption::from),
            },
        }
    }
}

#[derive(Serialize, Deserialize)]
struct AdoptionRecord {
    #[serde(serialize_with = "serialize_owner", deserialize_with = "deserialize_owner")]
    owner: Owner,
    path: PathBuf,
    incarnation: Option<String>,
    first: FileValues,
    #[serde(default, skip_serializing_if = "OwnerSettings::is_empty")]
    first_settings: OwnerSettings,
    left_alone: FileValues,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    untouched: Vec<File>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    cpu_request_is_copied: bool,
    unrestartable: Option<String>,
    drifted: bool,
    restoring: bool,
    #[serde(default)]
    oom_kills: OomKills,
}

impl From<Adoption> for AdoptionRecord {
    fn from(adoption: Adoption) -> Self {
        let Adoption {
            owner,
            path,
            incarnation,
            first,
            first_settings,
            left_alone,
            untouched,
            cpu_request_is_copied,
            unrestartable,
            drifted,
            restoring,
            oom_kills,
        } = adoption;
        Self {
            owner,
            path,
            incarnation,
            first,
            first_settings,
            left_alone,
            untouched,
            cpu_request_is_copied,
            unrestartable,
            drifted,
            restoring,
            oom_kills,
        }
    }
}

impl From<AdoptionRecord> for Adoption {
    fn from(record: AdoptionRecord) -> Self {
        let AdoptionRecord {
            owner,
            path,
            incarnation,
            first,
            first_settings,
            left_alone,
            untouched,
            cpu_request_is_copied,
            unrestartable,
            drifted,
            restoring,
            oom_kills,
        } = record;
        Self {
            owner,
            path,
            incarnation,
            first,
            first_settings,
            left_alone,
            untouched,
            cpu_request_is_copied,
            unrestartable,
            drifted,
            restoring,
            oom_kills,
        }
    }
}

/// An owner is stored as an object with one entry, such as `{"Unit": "db.service"}`.
fn serialize_owner<S: Serializer>(owner: &Owner, serializer: S) -> Result<S::Ok, S::Error> {
    match ADOPTED_KINDS.iter().find(|kind| kind.owner == *owner.kind) {
        Some(kind) => serializer.collect_map([(kind.stored_name, &owner.name)]),
        None => Err(ser::Error::custom(format!("{owner} is of no known kind"))),
    }
}

fn deserialize_owner<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Owner, D::Error> {
    let mut entries = BTreeMap::<String, String>::deserialize(deserializer)?;
    let Some((stored_name, name)) = entries.pop_first().filter(|_| entries.is_empty()) else {
        return Err(de::Error::custom("an owner must have exactly one kind"));
    };
    match ADOPTED_KINDS.iter().find(|kind| kind.stored_name == stored_name) {
        Some(kind) => Ok(Owner { kind: &kind.owner, name }),
        None => Err(de::Error::custom(format!("unknown kind of owner {stored_name:?}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Result<Owner, serde_json::Error> {
        deserialize_owner(&mut serde_json::Deserializer::from_str(json))
    }

    #[test]
    fn an_owner_is_stored_under_its_released_name() {
        for (json, reference) in [
            (r#"{"Unit":"db.service"}"#, "unit:db.service"),
            (r#"{"Docker":"db"}"#, "docker:db"),
            (r#"{"Cgroup":"/sys/fs/cgroup/db"}"#, "cgroup:/sys/fs/cgroup/db"),
        ] {
            let owner = read(json).unwrap();
            assert_eq!(owner.reference(), reference);
            assert_eq!(serialize_owner(&owner, serde_json::value::Serializer).unwrap().to_string(), json);
        }
        for damaged in ["{}", r#"{"Other":"db"}"#, r#"{"Docker":"db","Unit":"db"}"#] {
            assert!(read(damaged).is_err(), "{damaged}");
        }
    }
}
