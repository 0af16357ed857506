//! Hides cgroup files from the programs under test, as if the kernel lacked them.
//!
//! A symbolic link that leads nowhere is mounted on each file, so opening it gives ENOENT. The mounts are in a
//! namespace of the test's own, and end with it.

use std::ffi::CString;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::libc;

use super::{Cgroup, shell};

const OPEN_TREE_CLONE: libc::c_int = 1;
const MOVE_MOUNT_F_EMPTY_PATH: libc::c_int = 4;

/// Only [`with_own_mounts`] makes one, so nothing is hidden from the rest of the machine.
pub struct OwnMounts(());

/// Runs `test` on a thread that has its own mount namespace. The programs that it starts share that namespace.
pub fn with_own_mounts(test: impl FnOnce(&OwnMounts) + Send + 'static) {
    let thread = std::thread::spawn(|| {
        // SAFETY: the call takes no pointer, and changes only this thread.
        Errno::result(unsafe { libc::unshare(libc::CLONE_NEWNS) }).unwrap();
        shell("mount --make-rprivate /");
        test(&OwnMounts(()));
    });
    thread.join().unwrap();
}

/// A file that the kernel really lacks is left as it is.
pub fn hide(_: &OwnMounts, cgroup: &Cgroup, files: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("link");
    std::os::unix::fs::symlink("no-such-file", &link).unwrap();
    for file in files.iter().map(|name| cgroup.0.join(name)).filter(|file| file.exists()) {
        mount_link(&link, &file);
        assert_eq!(std::fs::metadata(&file).unwrap_err().kind(), std::io::ErrorKind::NotFound);
    }
}

/// `mount --bind` would follow the link.
fn mount_link(link: &Path, onto: &Path) {
    let [link, onto] = [link, onto].map(|path| CString::new(path.as_os_str().as_bytes()).unwrap());
    let flags = OPEN_TREE_CLONE | libc::AT_SYMLINK_NOFOLLOW | libc::O_CLOEXEC;
    // SAFETY: the path is a C string that outlives the call.
    let tree = unsafe { libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, link.as_ptr(), flags) };
    let tree = RawFd::try_from(Errno::result(tree).unwrap()).unwrap();
    // SAFETY: the kernel has just opened this descriptor, and nothing else owns it.
    let tree = unsafe { OwnedFd::from_raw_fd(tree) };
    // SAFETY: both paths are C strings that outlive the call.
    let moved = unsafe {
        libc::syscall(
            libc::SYS_move_mount,
            tree.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_FDCWD,
            onto.as_ptr(),
            MOVE_MOUNT_F_EMPTY_PATH,
        )
    };
    Errno::result(moved).unwrap();
}
