//! Works out the `config.json` that crun runs. What the pod leaves open is as the image or Podman has it.

use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit};
use serde_json::{Value, json};

use super::user::User;
use super::{ImageConfig, ImageRequest};
use crate::host::runtime::DEFAULT_PATH;
use crate::model::ContainerSpec;

const MASKED_PATHS: [&str; 12] = [
    "/proc/acpi",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
    "/sys/fs/selinux",
];
const READ_ONLY_PATHS: [&str; 6] =
    ["/proc/asound", "/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

/// Where each file system goes, its type and its options.
const FILE_SYSTEMS: [(&str, &str, &str); 7] = [
    ("/proc", "proc", "nosuid,noexec,nodev"),
    ("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=64m"),
    ("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
    ("/dev/shm", "tmpfs", "nosuid,noexec,nodev,mode=1777,size=64m"),
    ("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
    ("/sys", "sysfs", "nosuid,noexec,nodev,ro"),
    ("/sys/fs/cgroup", "cgroup", "rprivate,nosuid,noexec,nodev,relatime,ro"),
];

pub struct Bind {
    pub source: PathBuf,
    pub destination: String,
    pub read_only: bool,
}

pub fn config(
    request: &ImageRequest,
    user: &User,
    mut binds: Vec<Bind>,
    seccomp: Option<Value>,
) -> Result<Value, String> {
    let ImageRequest { container, config, hostname, root, .. } = request;
    let security = &container.image_options.security;
    let capabilities = security.capabilities();
    // Any user but root has them only as the bound on what a setuid program can get.
    let held = if user.uid == 0 { &capabilities[..] } else { &[] };
    let dir = container.working_dir.as_deref().unwrap_or(&config.working_dir);
    let (_, open_files) = getrlimit(Resource::RLIMIT_NOFILE).map_err(|cause| cause.to_string())?;

    let file_systems = FILE_SYSTEMS.map(|(destination, kind, options)| {
        json!({"destination": destination, "type": kind, "source": kind, "options": Vec::from_iter(options.split(','))})
    });
    // A volume that lies within another must be mounted after it.
    binds.sort_by_key(|bind| Path::new(&bind.destination).components().count());
    let mut linux = json!({
        "namespaces": (["mount", "pid", "ipc", "uts", "cgroup"].map(|kind| json!({"type": kind}))),
        "maskedPaths": MASKED_PATHS,
        "readonlyPaths": READ_ONLY_PATHS,
    });
    if let Some(filter) = seccomp {
        linux["seccomp"] = filter;
    }
    Ok(json!({
        "ociVersion": "1.0.2",
        "hostname": hostname,
        "root": {"path": root.to_string_lossy(), "readonly": security.read_only_root},
        "process": {
            "args": argv(container, config)?,
            "env": environment(container, config, hostname),
            "cwd": Path::new("/").join(dir).to_string_lossy(),
            "user": {"uid": user.uid, "gid": user.gid, "additionalGids": user.groups, "umask": 0o022},
            "capabilities": {"bounding": capabilities, "effective": held, "permitted": held},
            "noNewPrivileges": security.no_new_privileges,
            "rlimits": [{"type": "RLIMIT_NOFILE", "soft": open_files, "hard": open_files}],
        },
        "mounts": file_systems.into_iter().chain(binds.iter().map(bind_mount)).collect::<Value>(),
        "linux": linux,
    }))
}

/// The options with a leading `r` cover the mounts below the source too.
fn bind_mount(bind: &Bind) -> Value {
    let read_only: &[&str] = if bind.read_only { &["ro", "rro"] } else { &[] };
    let options = [&["rbind", "rprivate", "nodev", "rnodev"], read_only].concat();
    json!({"destination": bind.destination, "type": "bind", "source": bind.source.to_string_lossy(), "options": options})
}

/// A `command` replaces the image's entry point and its arguments. `args` replace only the arguments.
fn argv(container: &ContainerSpec, image: &ImageConfig) -> Result<Vec<String>, String> {
    // An image clears the entry point of the one that it was built on with an empty word.
    let entry_point = image.entrypoint.as_deref().filter(|words| *words != [""]).unwrap_or_default();
    let argv = match (&container.command[..], &container.args[..]) {
        ([], []) => [entry_point, image.cmd.as_deref().unwrap_or_default()].concat(),
        ([], args) => [entry_point, args].concat(),
        (command, args) => [command, args].concat(),
    };
    if argv.is_empty() {
        Err("the image has no command of its own, so give it one".to_owned())
    } else {
        Ok(argv)
    }
}

/// crun adds `HOME` from the image's `/etc/passwd`.
fn environment(container: &ContainerSpec, image: &ImageConfig, hostname: &str) -> Vec<String> {
    let mut env = vec![format!("PATH={DEFAULT_PATH}"), format!("HOSTNAME={hostname}")];
    let own = container.env.iter().map(|(name, value)| format!("{name}={value}"));
    set_variables(&mut env, image.env.iter().flatten().cloned().chain(own));
    env
}

/// Each entry is `NAME=VALUE`, and replaces any earlier one of its name.
pub fn set_variables(env: &mut Vec<String>, entries: impl IntoIterator<Item = String>) {
    for entry in entries {
        env.retain(|earlier| earlier.split('=').next() != entry.split('=').next());
        env.push(entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn the_command_line_follows_the_table_of_kubernetes() {
        let image = ImageConfig {
            entrypoint: Some(words("entry")),
            cmd: Some(words("cmd")),
            ..ImageConfig::default()
        };
        for (command, args, expected) in
            [("", "", "entry cmd"), ("", "a", "entry a"), ("own", "", "own"), ("own", "a", "own a")]
        {
            let container =
                ContainerSpec { command: words(command), args: words(args), ..ContainerSpec::default() };
            assert_eq!(argv(&container, &image), Ok(words(expected)));
        }
        let cleared = ImageConfig { entrypoint: Some(vec![String::new()]), ..image };
        assert_eq!(argv(&ContainerSpec::default(), &cleared), Ok(words("cmd")));
        assert!(argv(&ContainerSpec::default(), &ImageConfig::default()).is_err());
    }

    #[test]
    fn the_pods_variables_replace_the_images_and_those_replace_the_defaults() {
        let image = ImageConfig { env: Some(words("PATH=/opt A=image AB=kept")), ..ImageConfig::default() };
        let container = ContainerSpec { env: vec![("A".into(), "x=y".into())], ..ContainerSpec::default() };
        assert_eq!(environment(&container, &image, "web"), words("HOSTNAME=web PATH=/opt AB=kept A=x=y"));
    }
}
