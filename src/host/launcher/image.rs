//! Becomes crun, which runs an image and stays as the parent of its first process.

use std::convert::Infallible;
use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::statvfs::{FsFlags, statvfs};

use super::host_program::take_stdin;
use super::oci::{self, Bind};
use super::{ImageRequest, RunFolder, failed, seccomp, user, volumes};

/// crun's records of the running containers, and its cache of compiled seccomp filters, last until a reboot.
const CRUN_STATE: &str = "/run/resizelet/crun";

pub fn exec(request: &ImageRequest, folder: &RunFolder) -> Result<Infallible, String> {
    take_stdin(request.stdin)?;
    volumes::create(request)?;
    // Whatever is mounted from here on goes away with crun.
    own_mount_namespace().map_err(failed("make a mount namespace"))?;
    forbid_devices(&request.root).map_err(failed(format_args!("use the root folder {:?}", request.root)))?;
    let mut binds =
        network_files(&request.hostname, folder.path()).map_err(failed("write its /etc/hosts"))?;
    binds.extend(volumes::binds(request, folder.path())?);

    let security = &request.container.image_options.security;
    let filter =
        (!security.without_seccomp).then(|| seccomp::default_filter(&security.capabilities())).transpose()?;
    let config = oci::config(request, &user::of(request)?, binds, filter)?;
    fs::write(folder.oci_config(), config.to_string()).map_err(failed("write its config"))?;

    forget_container(&request.id);
    let mut command = crun(&request.crun);
    command.arg("--log-format=json").arg("--log").arg(folder.log_file());
    command
        .arg("run")
        .arg("--bundle")
        .arg(folder.path())
        .arg("--pid-file")
        .arg(folder.pid_file())
        .arg(&request.id);
    Err(format!("cannot run {}: {}", request.crun.display(), command.exec()))
}

/// With its own cgroup handling off, crun leaves the container in the cgroup that it is in itself.
pub fn crun(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().args(["--root", CRUN_STATE, "--cgroup-manager=disabled"]);
    command
}

/// Removes crun's record of a container that has no process left. crun does so itself, unless it is killed.
pub fn forget_container(id: &str) {
    let _ = fs::remove_dir_all(Path::new(CRUN_STATE).join(id));
}

fn own_mount_namespace() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_SLAVE, None::<&str>)
}

/// An image can hold a device node for the host's disk, and no device filter would keep it closed.
fn forbid_devices(root: &Path) -> nix::Result<()> {
    let mut flags = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_NODEV;
    flags.set(MsFlags::MS_NOSUID, statvfs(root)?.flags().contains(FsFlags::ST_NOSUID));
    mount(Some(root), root, None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
    mount(None::<&str>, root, None::<&str>, flags, None::<&str>)
}

/// The container finds names as the host does, and also finds its own.
fn network_files(hostname: &str, folder: &Path) -> io::Result<Vec<Bind>> {
    let mut hosts =
        fs::read("/etc/hosts").unwrap_or_else(|_| b"127.0.0.1 localhost\n::1 localhost\n".to_vec());
    hosts.extend(format!("\n127.0.0.1 {hostname}\n").bytes());
    let mut binds = Vec::new();
    for (name, text) in [("hosts", hosts), ("hostname", format!("{hostname}\n").into_bytes())] {
        fs::write(folder.join(name), text)?;
        binds.push(Bind { source: folder.join(name), destination: format!("/etc/{name}"), read_only: true });
    }
    if let Ok(source) = fs::canonicalize("/etc/resolv.conf") {
        binds.push(Bind { source, destination: "/etc/resolv.conf".to_owned(), read_only: true });
    }
    Ok(binds)
}
