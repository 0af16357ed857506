//! Writes the store anew if its files are removed or replaced while it is open. SQLite would go on committing
//! to the files that it holds, which no later daemon could open.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rusqlite::config::DbConfig;

use super::{Error, MIGRATIONS, Store, file};

#[derive(Clone, Copy, PartialEq, Eq)]
struct FileId {
    device: u64,
    inode: u64,
}

/// The files that have the names of the store and of its write-ahead log.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Files {
    database: Option<FileId>,
    log: Option<FileId>,
}

impl Files {
    pub fn at(path: &Path) -> Result<Self, Error> {
        let id_of = |file: &Path| match file.metadata() {
            Ok(metadata) => Ok(Some(FileId { device: metadata.dev(), inode: metadata.ino() })),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(Error::Io { action: "look at", path: path.to_owned(), cause }),
        };
        Ok(Self { database: id_of(path)?, log: id_of(&file::with_suffix(path, "-wal"))? })
    }
}

impl Store {
    /// If this fails, the store still has all its data, and the next call tries again.
    pub(super) fn rewrite_if_lost(&mut self) -> Result<(), Error> {
        let path = self.path.clone();
        let found = Files::at(&path)?;
        if found == self.files {
            return Ok(());
        }
        let io_error = |cause| Error::Lost { path: path.clone(), cause };
        let draft = file::draft(&path).map_err(io_error)?;
        let draft_name = draft.as_os_str().as_encoded_bytes();
        self.with_db(|db| db.execute("VACUUM INTO CAST(?1 AS TEXT)", [draft_name]))?;
        File::open(&draft).and_then(|file| file.sync_all()).map_err(io_error)?;

        // Closing the old connection would remove the log by its name, which the new log will have.
        self.with_db(|db| db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true))?;
        let is_replaced = found.database.is_some() && found.database != self.files.database;
        if !is_replaced || found.log == self.files.log {
            file::remove_log(&path).map_err(io_error)?;
        }
        if is_replaced {
            let aside = file::set_aside(&path).map_err(io_error)?;
            tracing::warn!("another file had taken the state file's place; it is now {}", aside.display());
        }
        // If the copy cannot be opened, the next attempt must not take it for someone else's file.
        self.files.database = Files::at(&draft)?.database;
        file::publish(&draft, &path).map_err(io_error)?;
        *self = Self::open_with(&path, &MIGRATIONS)?.0;
        tracing::warn!(
            "the state file {} was removed or replaced, and has been written anew",
            path.display()
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use crate::daemon::store::tests::{sample, store_with_sample};
    use crate::daemon::store::{Batch, Store};

    #[test]
    fn a_store_whose_files_are_removed_is_written_anew() {
        let (pods, events) = sample();
        for names in [&["db", "db-wal", "db-shm", "db-latest"][..], &["db"], &["db-wal"]] {
            let dir = tempfile::tempdir().unwrap();
            let path = dir.path().join("db");
            let mut store = store_with_sample(&path);
            store.set_setting("cgroup_root", "/root").unwrap();
            for name in names {
                fs::remove_file(dir.path().join(name)).unwrap();
            }
            store.commit(&Batch { pods: vec![(pods[0].uid, None)], ..Batch::default() }).unwrap();

            // A copy of the files is what a daemon that is killed now would leave.
            let copy = tempfile::tempdir().unwrap();
            for file in fs::read_dir(dir.path()).unwrap().map(Result::unwrap) {
                fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
            }
            let (reopened, contents) = Store::open(&copy.path().join("db")).unwrap();
            assert_eq!((&contents.pods[..], &contents.events), (&pods[1..], &events), "{names:?}");
            assert_eq!(reopened.setting("cgroup_root").unwrap().unwrap(), "/root");
        }
    }

    #[test]
    fn a_file_that_takes_the_stores_place_is_set_aside() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("db");
        let mut store = store_with_sample(&path);
        fs::write(dir.path().join("backup"), "a backup").unwrap();
        fs::rename(dir.path().join("backup"), &path).unwrap();
        store.commit(&Batch::default()).unwrap();
        drop(store);
        assert_eq!(Store::open(&path).unwrap().1.pods, sample().0);
        assert_eq!(fs::read(dir.path().join("db.damaged-1")).unwrap(), b"a backup");
    }

    #[test]
    fn a_commit_is_refused_while_the_folder_is_gone() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("db");
        let (mut store, (pods, _)) = (store_with_sample(&path), sample());
        fs::remove_dir_all(dir.path()).unwrap();
        let refusal = store.commit(&Batch { pods: vec![(pods[0].uid, None)], ..Batch::default() });
        assert!(refusal.unwrap_err().to_string().contains("was removed"));

        fs::create_dir(dir.path()).unwrap();
        store.commit(&Batch::default()).unwrap();
        drop(store);
        assert_eq!(Store::open(&path).unwrap().1.pods, pods);
    }
}
