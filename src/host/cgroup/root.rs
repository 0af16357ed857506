//! The tree that resizelet owns: `ROOT/[burstable|besteffort/]pod<uid>/<container>`.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg, OFlag};

use super::{Cgroup, Dir, Error, optional};
use crate::model::{self, PerLevel, Pod, QosClass, Uid, Value};

const BURSTABLE: &str = "burstable";
const BEST_EFFORT: &str = "besteffort";
/// Holds the path of the state folder that knows the root's pods.
const OWNER_ATTRIBUTE: &str = "user.resizelet.state-dir";
/// Holds the name of a pod that has ended, on its cgroup, which stays because of the memory that it has left.
pub(super) const LEFTOVER_ATTRIBUTE: &str = "user.resizelet.left-by";

/// Why resizelet cannot run here. Each message ends with the remedy.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(
        "this machine has the cpu or memory controller on cgroup v1, and resizelet needs cgroup v2. \
         Boot with systemd.unified_cgroup_hierarchy=1 (without systemd: cgroup_no_v1=all) on the \
         kernel command line"
    )]
    CgroupV1,
    #[error("cgroup v2 is not mounted. Mount it: mount -t cgroup2 none /sys/fs/cgroup")]
    NotMounted,
    #[error("the cgroup {} is not visible under {}. Name a root with --cgroup-root", cgroup.display(), mount.display())]
    OutOfSight { cgroup: PathBuf, mount: PathBuf },
    #[error(
        "the {} controller is not available in {}. Enable it in cgroup.subtree_control of each cgroup \
         above. Under systemd, give the unit Delegate=cpu memory; for an ordinary user that unit is \
         user@.service (systemctl edit user@.service, then log in again). If the top cgroup lacks it \
         too, take cgroup_disable= off the kernel command line",
        controllers.join(" and the "), path.display()
    )]
    MissingControllers { controllers: Vec<&'static str>, path: PathBuf },
    #[error(
        "{0}. Run resizelet as root (in a container, a privileged one with a writable \
         /sys/fs/cgroup), or name a cgroup that is delegated to you with --cgroup-root"
    )]
    NoPermission(Error),
    #[error(
        "{} holds processes, so the kernel lets it pass no controller on. Move them to a cgroup \
         below it, or name another place with --cgroup-root", .0.display()
    )]
    HoldsProcesses(PathBuf),
    #[error("{} has no cgroup.kill. Name a cgroup below the top one. If none has that file, upgrade the kernel", .0.display())]
    NoKillFile(PathBuf),
    #[error("another resizelet is using the cgroup root {}. Stop it, or name a separate root with --cgroup-root", .0.display())]
    InUse(PathBuf),
    #[error(
        "the cgroup root {} holds pods of the state folder {}. Use that folder with --state-dir, or \
         name a separate root with --cgroup-root", root.display(), owner.display()
    )]
    OtherOwner { root: PathBuf, owner: PathBuf },
    #[error(transparent)]
    Cgroup(Error),
    #[error("cannot read /proc: {0}")]
    Proc(#[from] procfs::ProcError),
}

impl From<Error> for SetupError {
    fn from(error: Error) -> Self {
        match error.errno() {
            Some(Errno::EACCES | Errno::EPERM | Errno::EROFS) => Self::NoPermission(error),
            _ => Self::Cgroup(error),
        }
    }
}

pub fn pod_path(root: &Path, pod: &Pod) -> PathBuf {
    let mut path = root.to_owned();
    path.extend(tier_name(pod.qos));
    path.join(pod_name(pod.uid))
}

pub fn container_path(root: &Path, pod: &Pod, index: usize) -> PathBuf {
    pod_path(root, pod).join(&pod.spec.containers[index].name)
}

fn tier_name(qos: QosClass) -> Option<&'static str> {
    match qos {
        QosClass::Guaranteed => None,
        QosClass::Burstable => Some(BURSTABLE),
        QosClass::BestEffort => Some(BEST_EFFORT),
    }
}

fn pod_name(uid: Uid) -> String {
    format!("pod{uid}")
}

/// The cgroup root, locked against other daemons for as long as this value lives.
#[derive(Debug)]
pub struct Root {
    dir: Dir,
    owns_memory_limit: bool,
    _lock: Flock<File>,
}

impl Root {
    /// Makes `parent` able to have a root as its child, by moving its processes into `leaf`.
    /// `parent` must be delegated to resizelet.
    pub fn prepare_parent(parent: &Path, leaf: &str) -> Result<(), SetupError> {
        let parent = Dir::open(parent)?;
        require_controllers(&parent)?;
        // The top of the hierarchy has no `cgroup.type`, and may hold processes.
        if optional(parent.open_file("cgroup.type", OFlag::O_RDONLY))?.is_some() {
            parent.move_processes_to(leaf)?;
        }
        enable_subtree_controllers(&parent)
    }

    /// Takes `path` as the root of the pods that `state_dir` knows, making it if its parent exists.
    pub fn claim(path: &Path, state_dir: &Path) -> Result<Self, SetupError> {
        for above in path.ancestors().skip(1).map_while(|path| Dir::open(path).ok()) {
            refuse_if_root(&above)?;
        }
        let dir = match optional(Dir::open(path))? {
            Some(dir) => dir,
            None => create(path)?,
        };
        require_controllers(&dir)?;
        let lock = lock(&dir, FlockArg::LockExclusiveNonblock)?;
        let mut root = Self { dir, owns_memory_limit: false, _lock: lock };
        refuse_roots_below(&root.dir)?;
        root.mark_owner(state_dir)?;
        enable_subtree_controllers(&root.dir)?;
        for tier in [BURSTABLE, BEST_EFFORT] {
            root.dir.ensure_child(tier)?.enable_controllers()?;
        }
        root.owns_memory_limit = take_memory_limit(&root.dir)?;
        Ok(root)
    }

    /// Whether the root's `memory.max` is ours to set. Otherwise it is the operator's, and bounds
    /// the capacity.
    pub fn owns_memory_limit(&self) -> bool {
        self.owns_memory_limit
    }

    fn mark_owner(&self, state_dir: &Path) -> Result<(), SetupError> {
        match owner(&self.dir) {
            Some(owner) if owner == state_dir => Ok(()),
            Some(owner) if !self.pods()?.is_empty() => {
                Err(SetupError::OtherOwner { root: self.path().to_owned(), owner })
            }
            _ => Ok(self.dir.set_attribute(OWNER_ATTRIBUTE, state_dir.as_os_str().as_bytes())?),
        }
    }

    pub fn dir(&self) -> &Dir {
        &self.dir
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Whether someone has removed the root while the daemon runs.
    pub fn is_gone(&self) -> bool {
        self.dir.is_populated().is_err_and(|error| error.is_absent())
    }

    /// The root, the Burstable tier and the BestEffort tier, which are made if they are missing.
    pub fn tiers(&self) -> Result<[Dir; 3], Error> {
        Ok([Dir::open(self.path())?, self.dir.ensure_child(BURSTABLE)?, self.dir.ensure_child(BEST_EFFORT)?])
    }

    /// Every pod cgroup that exists, but for those that only hold what an ended pod has left.
    pub fn pods(&self) -> Result<Vec<(Uid, Dir)>, Error> {
        let mut pods = pod_cgroups(&self.dir)?;
        pods.retain(|(_, dir)| mark(dir, LEFTOVER_ATTRIBUTE).is_none());
        Ok(pods)
    }

    /// Opens a pod's cgroups, making those that are missing. It writes nothing to ones that exist.
    pub fn ensure_pod(&self, pod: &Pod, may_swap: bool) -> Result<PerLevel<Dir>, Error> {
        let tier = tier_name(pod.qos).map(|name| self.dir.ensure_child(name)).transpose()?;
        let parent = tier.as_ref().unwrap_or(&self.dir);
        parent.enable_controllers()?;
        let dir = parent.ensure_child(&pod_name(pod.uid))?;
        dir.enable_controllers()?;
        let mut containers = Vec::new();
        for container in &pod.spec.containers {
            let leaf = dir.ensure_child(&container.name)?;
            leaf.configure_as_container(may_swap)?;
            containers.push(leaf);
        }
        Ok(PerLevel { pod: dir, containers })
    }
}

pub(super) fn pod_cgroups(root: &Dir) -> Result<Vec<(Uid, Dir)>, Error> {
    let mut dirs = root.children()?;
    for tier in [BURSTABLE, BEST_EFFORT] {
        if let Some(tier) = optional(root.child(tier))? {
            dirs.extend(tier.children()?);
        }
    }
    let uid_of = |dir: &Dir| dir.path().file_name()?.to_str()?.strip_prefix("pod")?.parse().ok();
    Ok(dirs.into_iter().filter_map(|dir| Some((uid_of(&dir)?, dir))).collect())
}

/// The state folder of the daemon that has this root.
pub fn state_dir_of_root(root: &Path) -> Option<PathBuf> {
    owner(&Dir::open(root).ok()?)
}

/// This user's roots at or below `top`, each with its state folder. It changes nothing.
pub fn roots_in(top: &Path) -> Vec<(Dir, PathBuf)> {
    let mut found = Vec::new();
    if let Ok(top) = Dir::open(top) {
        top.visit_subtree(&mut |dir| {
            let state_dir = owner(dir).filter(|_| dir.is_ours());
            found.extend(state_dir.and_then(|state_dir| Some((Dir::open(dir.path()).ok()?, state_dir))));
        });
    }
    found
}

/// Locks a root against daemons. Returns `None` if a daemon is using it.
pub fn lock_if_unused(root: &Dir) -> Result<Option<Flock<File>>, SetupError> {
    match lock(root, FlockArg::LockSharedNonblock) {
        Err(SetupError::InUse(_)) => Ok(None),
        other => other.map(Some),
    }
}

fn create(path: &Path) -> Result<Dir, SetupError> {
    let parent = Dir::open(path.parent().unwrap_or(path))?;
    require_controllers(&parent)?;
    enable_subtree_controllers(&parent)?;
    Ok(parent.ensure_child(&path.file_name().unwrap_or_default().to_string_lossy())?)
}

/// resizelet sets the root's `memory.max` only if there was none when it first claimed the root. An extended
/// attribute remembers that.
fn take_memory_limit(root: &Dir) -> Result<bool, Error> {
    const MARK: &str = "user.resizelet.sets-memory-max";
    if root.attribute(MARK)?.is_none() {
        if root.read(model::File::MemoryMax)? != Value::Max {
            return Ok(false);
        }
        root.set_attribute(MARK, b"1")?;
    }
    Ok(true)
}

pub fn require_controllers(dir: &Dir) -> Result<(), SetupError> {
    match dir.missing_controllers("cgroup.controllers")? {
        controllers if controllers.is_empty() => Ok(()),
        controllers => Err(SetupError::MissingControllers { controllers, path: dir.path().to_owned() }),
    }
}

fn enable_subtree_controllers(dir: &Dir) -> Result<(), SetupError> {
    dir.enable_controllers().map_err(|error| match error.errno() {
        Some(Errno::EBUSY) => SetupError::HoldsProcesses(dir.path().to_owned()),
        _ => error.into(),
    })
}

/// The lock is on `cgroup.kill`, the one file that only the cgroup's owner can open. Anyone could
/// lock the directory, and so keep the daemon from starting.
fn lock(dir: &Dir, how: FlockArg) -> Result<Flock<File>, SetupError> {
    let file = optional(dir.open_file("cgroup.kill", OFlag::O_WRONLY))?;
    let file = file.ok_or_else(|| SetupError::NoKillFile(dir.path().to_owned()))?;
    Flock::lock(file, how).map_err(|(_, errno)| match errno {
        Errno::EWOULDBLOCK => SetupError::InUse(dir.path().to_owned()),
        _ => dir.error("lock", "cgroup.kill", errno).into(),
    })
}

fn owner(dir: &Dir) -> Option<PathBuf> {
    mark(dir, OWNER_ATTRIBUTE)
}

fn mark(dir: &Dir, attribute: &str) -> Option<PathBuf> {
    Some(std::ffi::OsStr::from_bytes(&dir.attribute(attribute).ok()??).into())
}

fn refuse_if_root(dir: &Dir) -> Result<(), SetupError> {
    if owner(dir).is_some() {
        lock(dir, FlockArg::LockSharedNonblock)?;
    }
    Ok(())
}

/// Two roots may not lie one inside the other, or both would allocate the same resources.
fn refuse_roots_below(dir: &Dir) -> Result<(), SetupError> {
    for child in dir.children()? {
        refuse_if_root(&child)?;
        refuse_roots_below(&child)?;
    }
    Ok(())
}
