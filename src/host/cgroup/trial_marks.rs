//! The extended attributes by which a trial is undone without the store.
//!
//! They are on `memory.high` itself, so only someone who may write that file can set them. The cgroup's
//! directory would not do: systemd gives it to the `User=` of a unit with `Delegate=`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;
use rustix::fs::{XattrFlags, getxattr, removexattr, setxattr};
use rustix::io::Errno;

use super::{Dir, Error, TrialMark, optional, parse};
use crate::model::File;

const HOLDER: &str = File::MemoryHigh.name();
const TRIAL: &str = "user.resizelet.trial";
/// Holds the state folder of the daemon that has adopted the cgroup.
const ADOPTER: &str = "user.resizelet.adopted-by";

pub fn trial_mark(dir: &Dir) -> Result<Option<TrialMark>, Error> {
    let parse = |text: Vec<u8>| {
        parse::trial_mark(&String::from_utf8_lossy(&text)).map_err(|why| dir.malformed(TRIAL, why))
    };
    read(dir, TRIAL)?.map(parse).transpose()
}

pub fn set_trial_mark(dir: &Dir, mark: Option<TrialMark>) -> Result<(), Error> {
    match mark {
        Some(TrialMark { before, limit }) => {
            dir.keep_memory_high_open(true)?;
            write(dir, TRIAL, format!("{before} {limit}").as_bytes())
        }
        None => remove(dir, TRIAL).and_then(|()| dir.keep_memory_high_open(false)),
    }
}

impl Dir {
    /// Records which daemon has adopted this cgroup. `None` removes the mark. A cgroup without the memory
    /// controller can have no trial, and gets no mark.
    pub fn mark_adopted(&self, state_dir: Option<&Path>) -> Result<(), Error> {
        match state_dir {
            Some(_) if adopter(self).as_deref() == state_dir => Ok(()),
            Some(state_dir) => optional(write(self, ADOPTER, state_dir.as_os_str().as_bytes())).map(drop),
            None => remove(self, ADOPTER),
        }
    }
}

/// The cgroups at or below `top` that a daemon of this user has adopted, each with that daemon's state folder.
pub fn adopted_in(top: &Path) -> Vec<(Dir, PathBuf)> {
    let is_ours = |path: &Path| path.metadata().is_ok_and(|file| file.uid() == geteuid().as_raw());
    let mut found = Vec::new();
    if let Ok(top) = Dir::open(top) {
        top.visit_subtree(&mut |dir| {
            // Root can also adopt a cgroup that belongs to a user, limits and all.
            let state_dir = adopter(dir).filter(|state_dir| {
                is_ours(&dir.path().join(HOLDER)) || (geteuid().is_root() && is_ours(state_dir))
            });
            found.extend(state_dir.and_then(|state_dir| Some((Dir::open(dir.path()).ok()?, state_dir))));
        });
    }
    found
}

fn adopter(dir: &Dir) -> Option<PathBuf> {
    Some(OsStr::from_bytes(&read(dir, ADOPTER).ok()??).into())
}

/// A path needs no descriptor, and a trial must be undone even when none is left.
fn holder(dir: &Dir) -> PathBuf {
    dir.fd_path().join(HOLDER)
}

/// Version 0.1.0 put its marks on the directory. They count if no other user could have set them.
pub(super) fn read(dir: &Dir, name: &str) -> Result<Option<Vec<u8>>, Error> {
    let mut buffer = [0; 4096];
    match getxattr(holder(dir), name, &mut buffer[..]) {
        Ok(length) => Ok(Some(buffer[..length].to_vec())),
        Err(Errno::NOENT) => Ok(None),
        Err(Errno::NODATA) => Ok(dir.attribute(name)?.filter(|_| dir.is_ours())),
        Err(errno) => Err(dir.error("read an attribute of", HOLDER, errno)),
    }
}

pub(super) fn write(dir: &Dir, name: &str, value: &[u8]) -> Result<(), Error> {
    setxattr(holder(dir), name, value, XattrFlags::empty())
        .map_err(|errno| dir.error("set an attribute on", HOLDER, errno))
}

pub(super) fn remove(dir: &Dir, name: &str) -> Result<(), Error> {
    if dir.attribute(name)?.is_some() {
        dir.remove_attribute(name)?;
    }
    if read(dir, name)?.is_none() {
        return Ok(());
    }
    match removexattr(holder(dir), name) {
        Ok(()) | Err(Errno::NODATA | Errno::NOENT) => Ok(()),
        Err(errno) => Err(dir.error("remove an attribute of", HOLDER, errno)),
    }
}
