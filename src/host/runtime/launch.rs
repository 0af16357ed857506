//! Turns a container's spec into the command line, user and directory of its process.

use std::ffi::CString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::unistd::{self, User, getegid, geteuid, getgrouplist};
use serde::{Deserialize, Serialize};

use crate::model::{ContainerSpec, Credentials, Invalid, Pod, Resources, Uid, reject};

pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Launch {
    pub pod: Uid,
    pub container: String,
    pub number: u32,
    /// The keeper only copies this into the run's record.
    pub resources: Resources,
    pub cgroup: PathBuf,
    pub oom_score_adj: i32,
    pub program: Program,
    #[serde(default)]
    pub attached: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Program {
    pub argv: Vec<String>,
    /// If a name appears twice, the later entry wins.
    pub env: Vec<(String, String)>,
    pub dir: PathBuf,
    /// With `None`, the process runs as the keeper's user.
    pub identity: Option<Identity>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Identity {
    /// Makes this process, which must be root's, the user's for good.
    pub fn assume(&self) -> std::io::Result<()> {
        let groups: Vec<_> = self.groups.iter().copied().map(unistd::Gid::from_raw).collect();
        unistd::setgroups(&groups)?;
        unistd::setgid(self.gid.into())?;
        Ok(unistd::setuid(self.uid.into())?)
    }
}

impl Launch {
    /// The next run of one of the pod's containers.
    pub fn next(pod: &Pod, index: usize, program: Program, cgroup: PathBuf, oom_score_adj: i32) -> Self {
        let container = &pod.spec.containers[index];
        Self {
            pod: pod.uid,
            container: container.name.clone(),
            number: pod.status.containers[index].runs + 1,
            resources: pod.status.actuated.with_inherited_limits(index),
            cgroup,
            oom_score_adj,
            program,
            attached: pod.spec.attached,
        }
    }
}

/// Finds out, before anything is stored, whether a container could be started. With `files_must_exist`
/// it also looks for the command and the working directory.
pub fn check_container(
    container: &ContainerSpec,
    creator: Credentials,
    files_must_exist: bool,
) -> Result<(), Invalid> {
    let own = geteuid();
    if let Some(uid) = container.run_as_user.filter(|&uid| uid != own.as_raw() && !own.is_root()) {
        reject!("it cannot run as user {uid}, because resizelet runs as user {own} and not as root");
    }
    if files_must_exist {
        Program::of(container, creator).locate()?;
    }
    Ok(())
}

impl Program {
    /// What a container of `creator`'s runs, as this process would start it.
    pub fn of(container: &ContainerSpec, creator: Credentials) -> Self {
        let own = Credentials { uid: geteuid().as_raw(), gid: getegid().as_raw() };
        let uid = if own.uid == 0 { container.run_as_user.unwrap_or(creator.uid) } else { own.uid };
        let account = User::from_uid(unistd::Uid::from_raw(uid)).ok().flatten();
        let gid = match &account {
            _ if uid == creator.uid => creator.gid,
            Some(account) => account.gid.as_raw(),
            // A container runtime would give an unknown user root's group, which grants too much.
            None => uid,
        };
        let groups = || {
            let name = CString::new(account.as_ref()?.name.as_str()).ok()?;
            Some(getgrouplist(&name, gid.into()).ok()?.into_iter().map(unistd::Gid::as_raw).collect())
        };
        let changes_user = own.uid == 0 && (Credentials { uid, gid }) != own;
        Self {
            argv: container.argv(),
            env: default_environment(account.as_ref())
                .into_iter()
                .chain(container.env.iter().cloned())
                .collect(),
            dir: container.working_dir.as_deref().unwrap_or("/").into(),
            identity: changes_user.then(|| Identity { uid, gid, groups: groups().unwrap_or_default() }),
        }
    }

    /// The file that `argv` names, as a shell in `dir` would find it.
    pub fn locate(&self) -> Result<PathBuf, Invalid> {
        if !self.dir.is_dir() {
            reject!("its working directory {:?} does not exist", self.dir);
        }
        let name = self.argv.first().map_or("", String::as_str);
        let is_program = |path: &Path| {
            path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        if name.contains('/') {
            let path: PathBuf = self.dir.join(name).components().collect();
            if !path.exists() {
                reject!("command {name:?} not found: there is no file {path:?}");
            } else if !is_program(&path) {
                reject!("command {name:?} is not an executable file");
            }
            return Ok(path);
        }
        let search = self.env.iter().rfind(|(key, _)| key == "PATH").map_or("", |(_, value)| value);
        match search.split(':').map(|dir| self.dir.join(dir).join(name)).find(|path| is_program(path)) {
            Some(path) => Ok(path),
            None if is_program(&self.dir.join(name)) => {
                reject!("command {name:?} not found in PATH; did you mean ./{name}?")
            }
            None if name.contains(' ') => {
                reject!("command {name:?} not found; give the program and each argument as a word of its own")
            }
            None => reject!("command {name:?} not found in PATH ({search})"),
        }
    }
}

fn default_environment(account: Option<&User>) -> Vec<(String, String)> {
    let mut variables = vec![("PATH", DEFAULT_PATH.into())];
    match account {
        Some(account) => variables.extend([
            ("HOME", account.dir.to_string_lossy()),
            ("USER", account.name.as_str().into()),
            ("LOGNAME", account.name.as_str().into()),
        ]),
        None => variables.push(("HOME", "/".into())),
    }
    variables.into_iter().map(|(name, value)| (name.to_owned(), value.into_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_found_as_a_shell_finds_them() {
        let dir = tempfile::tempdir().unwrap();
        for (name, mode) in [("server", 0o755), ("notes", 0o644)] {
            std::fs::write(dir.path().join(name), "").unwrap();
            std::fs::set_permissions(dir.path().join(name), PermissionsExt::from_mode(mode)).unwrap();
        }
        let locate = |command: &str, path: &str| {
            let container = ContainerSpec {
                command: vec![command.into()],
                env: vec![("PATH".into(), path.into())],
                working_dir: dir.path().to_str().map(str::to_owned),
                ..ContainerSpec::default()
            };
            Program::of(&container, Credentials { uid: 0, gid: 0 }).locate()
        };
        assert_eq!(locate("./server", "/none"), Ok(dir.path().join("server")));
        assert_eq!(
            locate("server", &format!("/none:{}", dir.path().display())),
            Ok(dir.path().join("server"))
        );
        for (command, cause) in [
            ("server", "did you mean ./server?"),
            ("./notes", "not an executable file"),
            ("./missing", "there is no file"),
            ("sleep 5", "a word of its own"),
            ("missing", "not found in PATH (/none)"),
        ] {
            let error = locate(command, "/none").unwrap_err().0;
            assert!(error.contains(cause), "{error}");
        }
    }
}
