//! Where cgroup v2 is mounted, and where this process is in it.

use std::path::{Path, PathBuf};

use procfs::process::Process;

use super::SetupError;

#[derive(Debug, PartialEq, Eq)]
pub struct Mount {
    point: PathBuf,
    /// The cgroup that is mounted at `point`. In a container it may lie below the top of the hierarchy.
    root: PathBuf,
    own_cgroup: PathBuf,
}

impl Mount {
    pub fn find() -> Result<Self, SetupError> {
        let process = Process::myself()?;
        let mounts = process.mountinfo()?.0.into_iter().filter(|mount| mount.fs_type == "cgroup2");
        let memberships = process.cgroups()?.0.into_iter().map(|entry| (entry.controllers, entry.pathname));
        Self::choose(
            mounts.map(|mount| (mount.mount_point, mount.root.into())).collect(),
            memberships.collect(),
        )
    }

    /// `mounts` holds each cgroup2 mount point with its root. `memberships` holds the controllers and
    /// the path from each line of `/proc/self/cgroup`.
    fn choose(
        mounts: Vec<(PathBuf, PathBuf)>,
        memberships: Vec<(Vec<String>, String)>,
    ) -> Result<Self, SetupError> {
        let on_v1 =
            |name| memberships.iter().any(|(controllers, _)| controllers.iter().any(|bound| bound == name));
        if on_v1("cpu") || on_v1("memory") {
            return Err(SetupError::CgroupV1);
        }
        // Of several mounts on one point, the last hides the others.
        let usual = mounts.iter().rfind(|(point, _)| point == Path::new("/sys/fs/cgroup"));
        let (point, root) = usual.or(mounts.first()).cloned().ok_or(SetupError::NotMounted)?;
        let (_, own) = memberships
            .iter()
            .find(|(controllers, _)| controllers.is_empty())
            .ok_or(SetupError::NotMounted)?;
        Ok(Self { point, root, own_cgroup: own.into() })
    }

    #[cfg(test)]
    pub fn at(point: &Path) -> Self {
        Self { point: point.to_owned(), root: "/".into(), own_cgroup: "/".into() }
    }

    pub fn point(&self) -> &Path {
        &self.point
    }

    /// The full path of a cgroup that is named as `/proc` and systemd name them.
    pub fn path_of(&self, cgroup: &Path) -> Result<PathBuf, SetupError> {
        match cgroup.strip_prefix(&self.root) {
            Ok(below) if !below.starts_with("..") => Ok(self.point.join(below).components().collect()),
            _ => Err(SetupError::OutOfSight { cgroup: cgroup.to_owned(), mount: self.point.clone() }),
        }
    }

    pub fn cgroup_of(&self, process: &Process) -> Result<PathBuf, SetupError> {
        let entry = process.cgroups()?.0.into_iter().find(|entry| entry.controllers.is_empty());
        self.path_of(entry.ok_or(SetupError::NotMounted)?.pathname.as_ref())
    }

    /// The cgroup below which this user's workloads run: the top for root, and else that of the user's systemd.
    pub fn top_of_this_user(&self) -> Result<PathBuf, SetupError> {
        match nix::unistd::geteuid().as_raw() {
            0 => Ok(self.point.clone()),
            uid => self.path_of(format!("/user.slice/user-{uid}.slice/user@{uid}.service").as_ref()),
        }
    }

    pub fn own_path(&self) -> Result<PathBuf, SetupError> {
        self.path_of(&self.own_cgroup)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own_path(mounts: &[(&str, &str)], memberships: &[(&[&str], &str)]) -> Result<PathBuf, SetupError> {
        let mounts = mounts.iter().map(|(point, root)| (point.into(), root.into()));
        let memberships = (memberships.iter()).map(|(controllers, path)| {
            (controllers.iter().map(|&name| name.into()).collect(), (*path).into())
        });
        Mount::choose(mounts.collect(), memberships.collect())?.own_path()
    }

    #[test]
    fn finds_its_own_cgroup_under_any_mount() {
        for (root, own, expected) in [
            ("/", "/a/b", "/sys/fs/cgroup/a/b"),
            ("/", "/", "/sys/fs/cgroup"),
            ("/docker/x", "/docker/x/leaf", "/sys/fs/cgroup/leaf"),
        ] {
            let path = own_path(&[("/mnt/other", "/"), ("/sys/fs/cgroup", root)], &[(&[], own)]).unwrap();
            assert_eq!(path.to_str(), Some(expected));
        }
    }

    #[test]
    fn refuses_what_it_cannot_use() {
        let hybrid = own_path(&[("/sys/fs/cgroup/unified", "/")], &[(&["cpu", "cpuacct"], "/"), (&[], "/")]);
        assert!(matches!(hybrid, Err(SetupError::CgroupV1)));
        assert!(matches!(own_path(&[], &[(&[], "/")]), Err(SetupError::NotMounted)));
        let outside = own_path(&[("/sys/fs/cgroup", "/")], &[(&[], "/../elsewhere")]);
        assert!(matches!(outside, Err(SetupError::OutOfSight { .. })));
    }
}
