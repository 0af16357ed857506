//! One open cgroup directory.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, fstatfs};
use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};

use super::open_files::OpenFiles;
use super::walk::is_link_count_of_leaf;
use super::{Error, optional};

/// Files are opened relative to the directory, so they belong to this cgroup even if another
/// takes its path. No write ever creates a file.
#[derive(Debug)]
pub struct Dir {
    fd: OwnedFd,
    path: PathBuf,
    pub(super) open_files: OpenFiles,
    charges_huge_pages: OnceLock<bool>,
}

const DIRECTORY: OFlag = OFlag::O_RDONLY.union(OFlag::O_DIRECTORY).union(OFlag::O_CLOEXEC);

impl Dir {
    /// Refuses a directory that is not on a cgroup v2 file system.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let fail = |cause: io::Error| Error::Io { action: "open".into(), path: path.to_owned(), cause };
        let fd = open(path, DIRECTORY, Mode::empty()).map_err(|errno| fail(errno.into()))?;
        if fstatfs(&fd).map_err(|errno| fail(errno.into()))?.filesystem_type() != CGROUP2_SUPER_MAGIC {
            return Err(fail(io::Error::other("it is not on a cgroup v2 file system")));
        }
        Ok(Self {
            fd,
            path: path.to_owned(),
            open_files: OpenFiles::default(),
            charges_huge_pages: OnceLock::new(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The inode number, which is the kernel's id for the cgroup.
    pub fn inode(&self) -> Result<u64, Error> {
        nix::sys::stat::fstat(&self.fd).map(|stat| stat.st_ino).map_err(|errno| self.error("stat", "", errno))
    }

    pub fn has_limit_files(&self) -> Result<bool, Error> {
        Ok(self.missing_controllers("cgroup.controllers")?.is_empty())
    }

    /// Whether cgroup v2 was mounted with `memory_hugetlb_accounting` when this was first asked.
    pub(super) fn charges_huge_pages(&self) -> Result<bool, Error> {
        if let Some(&known) = self.charges_huge_pages.get() {
            return Ok(known);
        }
        let mounts = procfs::process::Process::myself().and_then(|own| own.mountinfo());
        let mounts =
            mounts.map_err(|why| self.error("find the mount options of", "", io::Error::other(why)))?;
        let charges =
            mounts.iter().any(|mount| mount.super_options.contains_key("memory_hugetlb_accounting"));
        Ok(*self.charges_huge_pages.get_or_init(|| charges))
    }

    /// A path that leads to this open directory even if another takes its name, for a library that
    /// takes only paths.
    pub(super) fn fd_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.fd.as_raw_fd()).into()
    }

    pub(super) fn error(&self, action: impl Into<String>, name: &str, cause: impl Into<io::Error>) -> Error {
        Error::Io { action: action.into(), path: self.path.join(name), cause: cause.into() }
    }

    pub(super) fn malformed(&self, name: &str, why: String) -> Error {
        Error::Malformed { path: self.path.join(name), why }
    }

    pub fn child(&self, name: &str) -> Result<Self, Error> {
        let fd = openat(&self.fd, name, DIRECTORY, Mode::empty())
            .map_err(|errno| self.error("open", name, errno))?;
        Ok(Self {
            fd,
            path: self.path.join(name),
            open_files: OpenFiles::default(),
            charges_huge_pages: OnceLock::new(),
        })
    }

    /// Opens a child, making it first if need be.
    pub fn ensure_child(&self, name: &str) -> Result<Self, Error> {
        match mkdirat(&self.fd, name, Mode::from_bits_truncate(0o755)) {
            Ok(()) | Err(Errno::EEXIST) => self.child(name),
            Err(errno) => Err(self.error("create", name, errno)),
        }
    }

    pub fn children(&self) -> Result<Vec<Self>, Error> {
        self.child_paths()?.iter().filter_map(|path| optional(Self::open(path)).transpose()).collect()
    }

    /// Visits this cgroup and each one below it that can be opened.
    pub fn visit_subtree(&self, visit: &mut impl FnMut(&Self)) {
        visit(self);
        for child in self.child_paths().into_iter().flatten().filter_map(|path| Self::open(&path).ok()) {
            child.visit_subtree(visit);
        }
    }

    pub(super) fn child_paths(&self) -> Result<Vec<PathBuf>, Error> {
        Ok(self.child_entries()?.iter().map(fs::DirEntry::path).collect())
    }

    pub(super) fn child_entries(&self) -> Result<Vec<fs::DirEntry>, Error> {
        let mut entries = Vec::new();
        if nix::sys::stat::fstat(&self.fd).is_ok_and(|stat| is_link_count_of_leaf(stat.st_nlink)) {
            return Ok(entries);
        }
        for entry in fs::read_dir(&self.path).map_err(|cause| self.error("list", "", cause))? {
            let entry = entry.map_err(|cause| self.error("list", "", cause))?;
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                entries.push(entry);
            }
        }
        Ok(entries)
    }

    /// This cgroup's ancestors, nearest first, up to the top of what is mounted.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        self.path.ancestors().skip(1).map_while(|path| Self::open(path).ok())
    }

    /// Removes this cgroup and those below it, deepest first. None may hold a process.
    pub fn remove(self) -> Result<(), Error> {
        for child in self.children()? {
            child.remove()?;
        }
        optional(fs::remove_dir(&self.path).map_err(|cause| self.error("remove", "", cause))).map(drop)
    }

    pub(super) fn open_file(&self, name: &str, access: OFlag) -> Result<File, Error> {
        self.open_at(name, access).map_err(|cause| self.error("open", name, cause))
    }

    pub(super) fn open_at(&self, name: &str, access: OFlag) -> io::Result<File> {
        Ok(openat(&self.fd, name, access | OFlag::O_CLOEXEC, Mode::empty())?.into())
    }

    pub(super) fn read_with<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, Error> {
        let mut text = String::with_capacity(4096);
        // `take` avoids the two system calls that `File` makes for a size hint.
        let mut file = self.open_file(name, OFlag::O_RDONLY)?.take(u64::MAX);
        file.read_to_string(&mut text).map_err(|cause| self.error("read", name, cause))?;
        parse(&text).map_err(|why| self.malformed(name, why))
    }

    pub(super) fn write_text(&self, name: &str, text: &str) -> Result<(), Error> {
        let mut file = self.open_file(name, OFlag::O_WRONLY)?;
        file.write_all(text.as_bytes()).map_err(|cause| self.error(format!("write {text:?} to"), name, cause))
    }

    /// An extended attribute, which lives as long as the cgroup.
    pub(super) fn attribute(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let mut buffer = [0; 4096];
        match fgetxattr(&self.fd, name, &mut buffer[..]) {
            Ok(length) => Ok(Some(buffer[..length].to_vec())),
            Err(rustix::io::Errno::NODATA) => Ok(None),
            Err(errno) => Err(self.error("read an attribute of", "", errno)),
        }
    }

    pub(super) fn remove_attribute(&self, name: &str) -> Result<(), Error> {
        match fremovexattr(&self.fd, name) {
            Ok(()) | Err(rustix::io::Errno::NODATA) => Ok(()),
            Err(errno) => Err(self.error("remove an attribute of", "", errno)),
        }
    }

    /// Whoever owns a cgroup can set its attributes, so they are trusted only on cgroups that this user owns.
    pub(super) fn is_ours(&self) -> bool {
        nix::sys::stat::fstat(&self.fd).is_ok_and(|stat| stat.st_uid == nix::unistd::geteuid().as_raw())
    }

    pub(super) fn set_attribute(&self, name: &str, value: &[u8]) -> Result<(), Error> {
        fsetxattr(&self.fd, name, value, XattrFlags::empty())
            .map_err(|errno| self.error("set an attribute on", "", errno))
    }

    /// Returns those of `cpu` and `memory` that `file` does not list.
    pub(super) fn missing_controllers(&self, file: &str) -> Result<Vec<&'static str>, Error> {
        self.read_with(file, |text| {
            Ok(["cpu", "memory"]
                .into_iter()
                .filter(|name| !text.split_whitespace().any(|word| word == *name))
                .collect())
        })
    }

    /// Gives this cgroup's children the cpu and memory files. It must hold no process itself.
    pub fn enable_controllers(&self) -> Result<(), Error> {
        if self.missing_controllers("cgroup.subtree_control")?.is_empty() {
            return Ok(());
        }
        // Both go in one write, because with only `cpu` enabled, a cgroup that has processes turns threaded.
        self.write_text("cgroup.subtree_control", "+cpu +memory")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ordinary_directory_is_no_cgroup() {
        let dir = tempfile::tempdir().unwrap();
        let error = Dir::open(dir.path()).unwrap_err();
        assert!(error.to_string().contains("not on a cgroup v2 file system"), "{error}");
        assert!(!error.is_absent());
        assert!(Dir::open(&dir.path().join("none")).unwrap_err().is_absent());
    }
}
