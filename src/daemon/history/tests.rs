use std::fs;

use super::*;
use crate::model::PerResource;

const DAY: i64 = 86_400;

fn minute(cpu_mean: u64) -> Bucket {
    let limits = PerResource { cpu: None, memory: Some(1 << 40) };
    Bucket {
        seconds: 60,
        cpu_mean,
        cpu_peak: cpu_mean,
        pinned_peak: 5,
        oom_kills: 1,
        limits,
        ..Bucket::default()
    }
}

fn add(recorder: &mut Recorder, target: &str, cpu_mean: u64, now: i64) {
    recorder.add(vec![(target.to_owned(), minute(cpu_mean))], now);
}

fn starts_and_means(recorder: &Recorder, target: &str) -> Vec<(i64, u64)> {
    recorder.read(target, 0).unwrap().iter().map(|bucket| (bucket.start, bucket.cpu_mean)).collect()
}

fn recorder() -> (Recorder, PathBuf, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("history.db");
    (Recorder::new(path.clone()), path, dir)
}

#[test]
fn a_bucket_that_spans_a_restart_has_the_samples_of_both_daemons() {
    let (mut first, path, _dir) = recorder();
    add(&mut first, "unit:a", 100, 10);
    add(&mut first, "unit:a", 200, 310);
    first.store();
    let mut second = Recorder::new(path);
    add(&mut second, "unit:a", 400, 400);
    assert_eq!(starts_and_means(&second, "unit:a"), [(0, 100), (300, 300)]);
    second.store();
    let merged = Bucket { start: 300, seconds: 120, cpu_peak: 400, oom_kills: 2, ..minute(300) };
    assert_eq!(second.read("unit:a", 301).unwrap(), [merged]);
    assert_eq!(second.file.oom_kills().unwrap(), [("unit:a".to_owned(), 3)].into());
}

#[test]
fn buckets_and_their_targets_go_after_two_weeks() {
    let (mut recorder, _, _dir) = recorder();
    add(&mut recorder, "unit:gone", 1, 0);
    for day in [0, 1, 15] {
        add(&mut recorder, "unit:a", 1, day * DAY);
    }
    recorder.store();
    assert_eq!(starts_and_means(&recorder, "unit:a"), [(DAY, 1), (15 * DAY, 1)]);
    assert_eq!(Vec::from_iter(recorder.file.oom_kills().unwrap().into_keys()), ["unit:a"]);
}

#[test]
fn at_the_most_bytes_the_oldest_buckets_go_early() {
    let (mut recorder, path, _dir) = recorder();
    recorder.file.max_bytes = 100_000;
    for day in 0..13 {
        recorder.add((0..500).map(|number| (format!("unit:{number}"), minute(1))).collect(), day * DAY);
    }
    recorder.store();
    let kept = starts_and_means(&recorder, "unit:7");
    assert!((1..6).contains(&kept.len()) && kept.last() == Some(&(12 * DAY, 1)), "{kept:?}");
    assert!(fs::metadata(path).unwrap().len() < 160_000);
}

#[test]
fn a_damaged_file_is_set_aside_and_a_new_history_begins() {
    let drop_table: fn(&PathBuf) =
        |path| rusqlite::Connection::open(path).unwrap().execute_batch("DROP TABLE buckets").unwrap();
    let overwrite: fn(&PathBuf) = |path| fs::write(path, [b'x'; 5000]).unwrap();
    let cut: fn(&PathBuf) = |path| fs::File::options().write(true).open(path).unwrap().set_len(5000).unwrap();
    for damage in [drop_table, overwrite, cut] {
        let (mut recorder, path, _dir) = recorder();
        add(&mut recorder, "unit:a", 1, 0);
        add(&mut recorder, "unit:a", 2, 300);
        damage(&path);
        let damaged = fs::read(&path).unwrap();
        add(&mut recorder, "unit:a", 3, 600);
        assert_eq!(starts_and_means(&recorder, "unit:a"), [(300, 2), (600, 3)]);
        assert_eq!(fs::read(path.with_added_extension("damaged")).unwrap(), damaged);
    }
}

#[test]
fn the_file_of_a_newer_version_is_left_untouched() {
    let (mut recorder, path, _dir) = recorder();
    rusqlite::Connection::open(&path).unwrap().execute_batch("PRAGMA user_version = 2").unwrap();
    let newer = fs::read(&path).unwrap();
    add(&mut recorder, "unit:a", 1, 0);
    recorder.store();
    assert!(matches!(recorder.read("unit:a", 0), Err(Error::TooNew { found: 2, .. })));
    assert_eq!(fs::read(&path).unwrap(), newer);
}
