use std::fs;

use super::*;
use crate::model::fixtures::{MI, definition};
use crate::model::{Obstacle, Phase};
use crate::sim::Sim;

/// A store as format 1 wrote it. Every later version must open it, so never edit it.
const FORMAT_1: &str = include_str!("../../tests/fixtures/store-format-1.sql");

fn sample() -> (Vec<Pod>, Vec<Event>) {
    let mut sim = Sim::new("cpu=2");
    sim.create(definition("held", &["1 1Gi", "0/- -"]));
    sim.kernel.state().cgroup("held/c0").anonymous = 900 * MI;
    sim.resize("held/c0", "= 100M");
    sim.create(definition("waits", &["1 -"]));
    sim.resize("waits", "2 =");
    sim.exit("waits", 0, 1);
    (sim.node.pods().map(|pod| Pod::clone(pod)).collect(), sim.node.events().cloned().collect())
}

fn store_with_sample(path: &Path) -> Store {
    let (pods, events) = sample();
    let store = Store::open(path).unwrap();
    let pods = pods.iter().map(|pod| (pod.uid, Some(pod))).collect();
    store.commit(&Batch { pods, events: events.iter().collect(), ..Batch::default() }).unwrap();
    store
}

#[test]
fn what_is_committed_comes_back_whole() {
    let dir = tempfile::tempdir().unwrap();
    drop(store_with_sample(&dir.path().join("db")));
    let store = Store::open(&dir.path().join("db")).unwrap();
    let (pods, events) = sample();
    assert_eq!((store.pods().unwrap(), store.events().unwrap()), (pods.clone(), events.clone()));

    store.commit(&Batch { pods: vec![(pods[0].uid, None)], oldest_event: 3, ..Batch::default() }).unwrap();
    assert_eq!((store.pods().unwrap(), store.events().unwrap()), (pods[1..].to_vec(), events[2..].to_vec()));
}

#[test]
fn format_1_opens() {
    let dir = tempfile::tempdir().unwrap();
    Connection::open(dir.path().join("db")).unwrap().execute_batch(FORMAT_1).unwrap();
    let store = Store::open(&dir.path().join("db")).unwrap();
    let pods = store.pods().unwrap();
    let pod = |name: &str| pods.iter().find(|pod| pod.key.name == name).unwrap();
    assert!(matches!(pod("held").obstacle(), Some(Obstacle::Held(holds)) if holds[0].limit == 32 * MI));
    assert!(pod("waits").pending.as_ref().unwrap().misfit.is_deferred());
    assert_eq!((pod("done").phase(), pod("done").containers[0].final_exit_code()), (Phase::Failed, Some(3)));
    assert_eq!((pod("whole").spec.containers.len(), pod("whole").spec.priority), (3, 7));
    assert!(store.events().unwrap().len() > 10 && store.setting("cgroup_root").unwrap().is_some());
}

#[test]
fn a_store_that_cannot_be_read_is_left_untouched() {
    let spoil =
        |sql: &'static str| move |path: &Path| Connection::open(path).unwrap().execute_batch(sql).unwrap();
    let cases = [
        (&spoil("PRAGMA user_version = 99") as &dyn Fn(&Path), "has format 99"),
        (&spoil("UPDATE pods SET record = '{}'"), "is damaged"),
        (&spoil("UPDATE pods SET record = json_remove(record, '$.containers[0]')"), "lacks a container"),
        (&|path: &Path| fs::write(path, &fs::read(path).unwrap()[..5000]).unwrap(), "is damaged"),
    ];
    for (spoil, cause) in cases {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("db");
        drop(store_with_sample(&path));
        spoil(&path);
        let before = fs::read(&path).unwrap();
        let error = Store::open(&path).and_then(|store| store.pods()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert!(fs::read(&path).unwrap() == before, "{cause}");
    }
}
