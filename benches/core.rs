//! The pure core and the store, on this machine itself: `integration/run bench-core`.

#![allow(clippy::unwrap_used, reason = "criterion takes no errors")]

#[path = "../src/bin/resizelet/sync.rs"]
mod sync;

use std::fs::File;
use std::io::Write;

use criterion::{Criterion, criterion_group, criterion_main};
use resizelet::BenchNode;
use tempfile::TempDir;

/// The folder is not in `/tmp`, which may be in memory.
fn folder_on_disk() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn decisions(criterion: &mut Criterion) {
    for (pods, deferred) in [(10, 0), (1000, 500)] {
        let mut node = BenchNode::new(pods, deferred, None).unwrap();
        let name = format!("decide a resize/{pods} pods, {deferred} deferred");
        criterion.bench_function(&name, |bencher| bencher.iter(|| node.resize(1).unwrap()));
    }
}

fn commits(criterion: &mut Criterion) {
    let folder = folder_on_disk();
    let mut file = File::create(folder.path().join("appended")).unwrap();
    criterion.bench_function("a bare synced append", |bencher| {
        bencher.iter(|| file.write_all(&[b'x'; 1024]).and_then(|()| file.sync_data()).unwrap())
    });
    let mut node = BenchNode::new(1000, 500, Some(&folder.path().join("db"))).unwrap();
    for pods in [1, 64] {
        let name = format!("decide and commit/{pods} together");
        criterion.bench_function(&name, |bencher| bencher.iter(|| node.resize(pods).unwrap()));
    }
}

fn starts(criterion: &mut Criterion) {
    for pods in [250, 1000] {
        let folder = folder_on_disk();
        let database = folder.path().join("db");
        drop(BenchNode::new(pods, 0, Some(&database)).unwrap());
        criterion.bench_function(&format!("read the store/{pods} pods"), |bencher| {
            bencher.iter(|| assert_eq!(BenchNode::restore(&database).unwrap(), pods))
        });
    }
}

criterion_group!(all, decisions, commits, starts);
criterion_main!(all);
