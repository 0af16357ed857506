use std::fs;

use super::*;
use crate::model::fixtures::{MI, definition};
use crate::model::{EventReason, Obstacle, Phase};
use crate::sim::Sim;

/// These are stores as each format wrote them. Every later version must open them, so never edit them.
const FORMAT_1: &str = include_str!("../../../tests/fixtures/store-format-1.sql");
const FORMAT_2: &str = include_str!("../../../tests/fixtures/store-format-2.sql");
const FORMAT_3: &str = include_str!("../../../tests/fixtures/store-format-3.sql");
const FORMAT_4: &str = include_str!("../../../tests/fixtures/store-format-4.sql");

pub(super) fn sample() -> (Vec<Pod>, Vec<Event>) {
    let mut sim = Sim::new("cpu=2");
    sim.create(definition("held", &["1 1Gi", "0/- -"]));
    sim.kernel.state().cgroup("held/c0").anonymous = 900 * MI;
    sim.resize("held/c0", "= 100M");
    sim.create(definition("waits", &["1 -"]));
    sim.resize("waits", "2 =");
    sim.exit("waits", 0, 1);
    (
        sim.node().pods().map(|pod| Pod::clone(pod)).collect(),
        sim.node().events().map(|event| Event::clone(event)).collect(),
    )
}

pub(super) fn store_with_sample(path: &Path) -> Store {
    let (pods, events) = sample();
    let (mut store, _) = Store::open(path).unwrap();
    let pods = pods.iter().map(|pod| (pod.uid, Some(pod))).collect();
    store.commit(&Batch { pods, events: events.iter().collect(), ..Batch::default() }).unwrap();
    store
}

#[test]
fn what_is_committed_comes_back_whole() {
    let dir = tempfile::tempdir().unwrap();
    drop(store_with_sample(&dir.path().join("db")));
    let (mut store, _) = Store::open(&dir.path().join("db")).unwrap();
    let (pods, events) = sample();
    assert_eq!((store.pods().unwrap(), store.events().unwrap()), (pods.clone(), events.clone()));

    store
        .commit(&Batch { pods: vec![(pods[0].uid, None)], removed_events: &[1, 2], ..Batch::default() })
        .unwrap();
    assert_eq!((store.pods().unwrap(), store.events().unwrap()), (pods[1..].to_vec(), events[2..].to_vec()));
}

#[test]
fn format_1_opens() {
    let dir = tempfile::tempdir().unwrap();
    Connection::open(dir.path().join("db")).unwrap().execute_batch(FORMAT_1).unwrap();
    let (store, _) = Store::open(&dir.path().join("db")).unwrap();
    let pods = store.pods().unwrap();
    let pod = |name: &str| pods.iter().find(|pod| pod.key.name == name).unwrap();
    assert!(matches!(pod("held").obstacle(), Some(Obstacle::Held(holds)) if holds[0].limit == 32 * MI));
    assert!(pod("waits").admission.pending.as_ref().unwrap().failure.is_deferred());
    assert_eq!(
        (pod("done").phase(), pod("done").status.containers[0].final_exit_code()),
        (Phase::Failed, Some(3))
    );
    assert_eq!((pod("whole").spec.containers.len(), pod("whole").spec.priority), (3, 7));
    assert!(store.events().unwrap().len() > 10 && store.setting("cgroup_root").unwrap().is_some());
}

#[test]
fn format_2_opens() {
    let dir = tempfile::tempdir().unwrap();
    Connection::open(dir.path().join("db")).unwrap().execute_batch(FORMAT_2).unwrap();
    let (_, Contents { pods, events, catalog }) = Store::open(&dir.path().join("db")).unwrap();
    let [gone, low, high] = &pods[..] else { panic!("{pods:?}") };
    assert_eq!(
        [gone, low].map(|pod| (pod.admission.eviction.is_some(), pod.phase())),
        [(true, Phase::Failed), (true, Phase::Running)]
    );
    assert_eq!(
        (high.reservation().unwrap().place, catalog.node.preemption_disabled_by),
        (1, vec!["ops".to_owned()])
    );
    assert_eq!(events.iter().filter(|event| event.reason == EventReason::Preempted).count(), 2);
}

#[test]
fn format_3_opens() {
    let dir = tempfile::tempdir().unwrap();
    Connection::open(dir.path().join("db")).unwrap().execute_batch(FORMAT_3).unwrap();
    let (_, Contents { pods, events, .. }) = Store::open(&dir.path().join("db")).unwrap();
    let adopted = |name: &str| {
        let adoption = pods.iter().find(|pod| pod.key.name == name).unwrap().status.adoption.as_ref()?;
        Some((adoption.owner.reference(), adoption.first_limits().memory))
    };
    assert_eq!(adopted("db"), Some(("unit:postgresql@17-main.service".to_owned(), None)));
    assert_eq!(adopted("echo"), Some(("docker:echo".to_owned(), Some(256 * MI))));
    assert_eq!(adopted("own"), None);
    assert!(events.iter().any(|event| event.reason == EventReason::Released));
}

#[test]
fn format_4_opens() {
    let dir = tempfile::tempdir().unwrap();
    Connection::open(dir.path().join("db")).unwrap().execute_batch(FORMAT_4).unwrap();
    let (_, Contents { pods, events, catalog }) = Store::open(&dir.path().join("db")).unwrap();
    let [boosted, borrower, lender, parked] = &pods[..] else { panic!("{pods:?}") };
    assert!(
        boosted.boosted_until(0).is_some()
            && boosted.readiness_probe(0).is_some()
            && boosted.has_live_hook(0)
    );
    assert_eq!(
        (
            borrower.awaited_handover().unwrap().giver,
            borrower.overrides.timed.as_ref().unwrap().lasts.as_secs()
        ),
        (lender.uid, 60)
    );
    assert_eq!(lender.overrides.lent[0].amounts.memory, 512 * MI);
    assert!(parked.parked().unwrap().by_controller && parked.intent.recommendation.as_ref().unwrap().warning);
    assert!(events.iter().any(|event| event.author.as_ref().is_some_and(|author| author.reason == "idle")));
    assert_eq!(
        (catalog.limit_ranges.of("team").count(), catalog.quotas.of("team").next().unwrap().hard[0]),
        (1, Some(4000))
    );
}

#[test]
fn a_pod_is_written_back_as_format_4_wrote_it() {
    let db = Connection::open_in_memory().unwrap();
    db.execute_batch(FORMAT_4).unwrap();
    let mut query = db.prepare("SELECT record FROM pods").unwrap();
    let stored: Vec<String> = query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    assert_eq!(stored.len(), 4);
    for text in stored {
        let pod = Pod::from(serde_json::from_str::<PodRecord>(&text).unwrap());
        assert_eq!(to_json(&PodRecord::from(&pod)).unwrap(), text);
    }
}

fn corrupt(sql: &'static str) -> impl Fn(&Path) {
    move |path| Connection::open(path).unwrap().execute_batch(sql).unwrap()
}

fn edit_bytes(edit: fn(&mut Vec<u8>)) -> impl Fn(&Path) {
    move |path| {
        let mut bytes = fs::read(path).unwrap();
        edit(&mut bytes);
        fs::write(path, bytes).unwrap();
    }
}

/// Returns the bytes of the file and of its write-ahead log.
fn bytes_of(path: &Path) -> [Vec<u8>; 2] {
    ["", "-wal"].map(|suffix| fs::read(file::with_suffix(path, suffix)).unwrap_or_default())
}

/// Runs `sql` and leaves it in the log, as a daemon that is killed does.
fn leave_in_log(path: &Path, sql: &str) {
    let db = Connection::open(path).unwrap();
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    db.execute_batch(sql).unwrap();
}

#[test]
fn a_newer_store_is_refused_untouched() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    drop(store_with_sample(&path));
    leave_in_log(&path, "PRAGMA user_version = 99");
    let before = bytes_of(&path);
    assert!(Store::open(&path).err().unwrap().to_string().contains("has format 99"));
    assert!(bytes_of(&path) == before && !before[1].is_empty());
}

#[test]
fn a_damaged_store_is_set_aside_as_it_is_and_never_overwritten() {
    let cases = [
        (&corrupt("UPDATE pods SET record = '{}'") as &dyn Fn(&Path), "a record is unreadable"),
        (&corrupt("UPDATE pods SET record = CAST(x'ff' AS TEXT)"), "a record is unreadable"),
        (&corrupt("ALTER TABLE pods RENAME record TO rec0rd"), "a record is unreadable"),
        (&corrupt("UPDATE pods SET record = json_remove(record, '$.containers[0]')"), "lacks a container"),
        (&corrupt("PRAGMA user_version = 0"), "no format number"),
        (&edit_bytes(|bytes| bytes.truncate(5000)), "malformed"),
        (&edit_bytes(|bytes| bytes.truncate(1)), "damaged"),
        (&edit_bytes(|bytes| bytes[..16].fill(b'x')), "not a database"),
        (&edit_bytes(|bytes| bytes[4096..8192].fill(0)), "damaged"),
        (&edit_bytes(Vec::clear), "it is empty"),
        (&|path: &Path| fs::remove_file(path).unwrap(), "its log is still there"),
    ];
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    let mut all_aside = Vec::new();
    for (number, (corrupt, cause)) in cases.into_iter().enumerate() {
        drop(store_with_sample(&path));
        if cause.contains("empty") || cause.contains("log") {
            leave_in_log(&path, "DELETE FROM events");
        }
        corrupt(&path);
        let before = bytes_of(&path);
        let aside = dir.path().join(format!("db.damaged-{}", number + 1));
        let error = Store::open(&path).err().unwrap().to_string();
        assert!(error.contains(cause) && error.contains(aside.to_str().unwrap()), "{cause}: {error}");
        assert_eq!(Store::open(&path).unwrap().1.pods, []);
        all_aside.push((aside, before));
    }
    assert!(all_aside.iter().all(|(aside, before)| bytes_of(aside) == *before));
}

#[test]
fn a_log_that_has_lost_commits_is_damage_and_a_copy_that_is_then_put_back_is_not() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    drop(store_with_sample(&path));
    let copy = fs::read(&path).unwrap();
    let (mut store, Contents { mut events, .. }) = Store::open(&path).unwrap();
    events[0].sequence = 1000;
    store.commit(&Batch { events: vec![&events[0]], ..Batch::default() }).unwrap();
    store.note_latest_event(1000);
    store.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    drop(store);

    edit_bytes(|log| log[200] ^= 1)(&file::with_suffix(&path, "-wal"));
    assert!(Store::open(&path).err().unwrap().to_string().contains("lacks the latest changes"));
    fs::write(&path, copy).unwrap();
    assert_eq!(Store::open(&path).unwrap().1.pods, sample().0);
}

#[test]
fn only_a_batch_that_asks_for_it_skips_the_sync_and_its_loss_is_no_damage() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    drop(store_with_sample(&path));
    let (mut store, Contents { mut events, .. }) = Store::open(&path).unwrap();
    for (skips_sync, expected) in [(true, "1"), (false, "2"), (true, "1")] {
        events[0].sequence += 1000;
        store.commit(&Batch { events: vec![&events[0]], skips_sync, ..Batch::default() }).unwrap();
        store.note_latest_event(events[0].sequence);
        assert_eq!(store.rows::<u8>("PRAGMA synchronous").unwrap()[0].to_string(), expected);
    }
    assert_eq!(Watermark::read(&path), i64::try_from(events[0].sequence - 1000).ok());
}

#[test]
fn commits_overwrite_the_log_and_do_not_make_it_longer() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    let (mut store, _) = Store::open(&path).unwrap();
    let log_bytes = || file::with_suffix(&path, "-wal").metadata().unwrap().len();
    let (at_start, mut event) = (log_bytes(), sample().1.remove(0));
    for sequence in 0..1000 {
        event.sequence = sequence;
        store.commit(&Batch { events: vec![&event], skips_sync: true, ..Batch::default() }).unwrap();
    }
    assert_eq!(log_bytes(), at_start);
}

#[test]
fn an_unreadable_event_costs_only_itself() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    drop(store_with_sample(&path));
    corrupt("UPDATE events SET record = CAST(x'ff' AS TEXT) WHERE sequence = 1")(&path);
    let (_, contents) = Store::open(&path).unwrap();
    let (pods, events) = sample();
    assert_eq!((contents.pods, &contents.events[..]), (pods, &events[1..]));
}

#[test]
fn a_migration_happens_whole_or_not_at_all() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    Connection::open(&path).unwrap().execute_batch(FORMAT_1).unwrap();
    let contents = Store::open(&path).unwrap().1;
    let open_after = |steps: &[&str]| Store::open_with(&path, &[&MIGRATIONS[..], steps].concat());
    let adds_table = "CREATE TABLE later (x);";
    for failing in ["DROP TABLE none;", "UPDATE pods SET record = '';"] {
        assert!(open_after(&[adds_table, failing]).is_err());
        assert_eq!(Store::open(&path).unwrap().1, contents);
    }
    for _ in 0..2 {
        assert_eq!(open_after(&[adds_table]).unwrap().1, contents);
    }
    assert!(
        matches!(Store::open(&path), Err(Error::TooNew { found, .. }) if found as usize == MIGRATIONS.len() + 1)
    );
}
