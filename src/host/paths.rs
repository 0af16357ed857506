//! Where things are by default: system paths for root, XDG paths for anyone else.

use std::env;
use std::path::PathBuf;

use nix::unistd::{User, geteuid};

pub const SYSTEM_SOCKET: &str = "/run/resizelet/resizelet.sock";

/// Where the brakes that systemd keeps are recorded. Like those, the folder lasts until a reboot.
pub fn unit_brakes() -> PathBuf {
    socket().with_file_name("brakes")
}

pub fn socket() -> PathBuf {
    if geteuid().is_root() {
        SYSTEM_SOCKET.into()
    } else {
        users_runtime_dir().join("resizelet/resizelet.sock")
    }
}

/// The socket that a client connects to: the user's own daemon, or else the system's if that exists.
pub fn socket_to_dial() -> PathBuf {
    let (own, system) = (socket(), PathBuf::from(SYSTEM_SOCKET));
    if !own.exists() && system.exists() { system } else { own }
}

/// Where this user's systemd manager looks for units that last until a reboot.
pub fn runtime_units() -> PathBuf {
    if geteuid().is_root() { "/run/systemd/system".into() } else { users_runtime_dir().join("systemd/user") }
}

/// Where `podman.socket` listens for this user.
pub fn podman_socket() -> PathBuf {
    if geteuid().is_root() {
        "/run/podman/podman.sock".into()
    } else {
        users_runtime_dir().join("podman/podman.sock")
    }
}

/// Looks for a program in the folders of `PATH`.
pub fn find_program(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_absolute() && path.is_file())
}

fn users_runtime_dir() -> PathBuf {
    full_path_in("XDG_RUNTIME_DIR").unwrap_or_else(|| format!("/run/user/{}", geteuid()).into())
}

pub fn state_dir() -> PathBuf {
    by_user("/var/lib", "XDG_STATE_HOME", ".local/state").join("resizelet")
}

pub fn autoscaler_state_dir() -> PathBuf {
    state_dir().with_file_name("resizelet-autoscaler")
}

pub fn config() -> PathBuf {
    by_user("/etc", "XDG_CONFIG_HOME", ".config").join("resizelet/config.yaml")
}

fn by_user(for_root: &str, variable: &str, under_home: &str) -> PathBuf {
    if geteuid().is_root() {
        return for_root.into();
    }
    let home = || {
        full_path_in("HOME")
            .or_else(|| Some(User::from_uid(geteuid()).ok()??.dir))
            .unwrap_or_else(|| "/".into())
    };
    full_path_in(variable).unwrap_or_else(|| home().join(under_home))
}

/// The XDG rules say to ignore a relative path.
fn full_path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}
