//! Starts Podman's service, which ends by itself.

use std::error::Error;
use std::process::{Command, Stdio};

use super::systemd;

/// The daemon's unit forbids the mounts and namespaces that Podman needs, so systemd starts it where it can.
pub fn start_podman_service(command: &[&str; 5]) -> Result<(), Box<dyn Error>> {
    if systemd::is_running() {
        return Ok(systemd::start_podman_unit(command)?);
    }
    let [program, arguments @ ..] = command;
    let mut service =
        Command::new(program).args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).spawn()?;
    std::thread::Builder::new().name("podman".into()).spawn(move || service.wait())?;
    Ok(())
}
