//! Runs a command inside a container, as `docker exec` does.

use std::time::{Duration, Instant};

use hyper::Method;
use procfs::process::Process;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open, pidfd_send_signal};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Container, EngineClient};
use crate::host::workload::adopted::{Executor, OWNER_TIMEOUT};
use crate::model::{ContainerSpec, duration_text};

const SHOWN_CHARACTERS: usize = 200;
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Created {
    id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ExecState {
    running: bool,
    exit_code: Option<i32>,
    /// This is the pid on the host.
    pid: i32,
}

impl Executor for EngineClient {
    fn exec(
        &self,
        name: &str,
        spec: &ContainerSpec,
        command: &[String],
        timeout: Duration,
    ) -> Result<(), String> {
        let container = self.existing(name)?;
        let settings = json!({
            "Cmd": command,
            "Env": spec.env.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>(),
            "User": spec.run_as_user.map(|uid| uid.to_string()).unwrap_or_default(),
            "WorkingDir": spec.working_dir.as_deref().unwrap_or_default(),
            "AttachStdout": true,
            "AttachStderr": true,
        });
        let Created { id } = self.exec_request(
            Method::POST,
            &format!("/containers/{}/exec", container.id),
            settings.to_string(),
        )?;
        let began = Instant::now();
        let output = self.api.request(Method::POST, &format!("/exec/{id}/start"), "{}".to_owned(), timeout);
        loop {
            let state: ExecState =
                self.exec_request(Method::GET, &format!("/exec/{id}/json"), String::new())?;
            let is_late = began.elapsed() >= timeout;
            match (state.exit_code.filter(|_| !state.running), &output) {
                (Some(0), Ok(Some(_))) => return Ok(()),
                (Some(code), Ok(Some(output))) => {
                    return Err(format!("it exited with {code}{}", last_line(&output.body)));
                }
                // The output can end before the command does.
                (None, Ok(Some(_))) if !is_late => std::thread::sleep(EXIT_POLL_INTERVAL),
                _ => {
                    self.kill_exec(&container, &id)?;
                    return Err(match output {
                        _ if is_late => {
                            format!("it did not end within {}, and was killed", duration_text(timeout))
                        }
                        Err(why) => why,
                        Ok(_) => format!("the {} {name} has gone", self.kind.owner.noun),
                    });
                }
            }
        }
    }
}

impl EngineClient {
    fn exec_request<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        json: String,
    ) -> Result<T, String> {
        let response =
            self.api.request(method, path, json, OWNER_TIMEOUT)?.ok_or("the container has gone")?;
        self.api.parse(&response)
    }

    /// Docker has no call that ends an exec, and commands that hang would pile up in the container.
    fn kill_exec(&self, container: &Container, id: &str) -> Result<(), String> {
        let began = Instant::now();
        let state = loop {
            let state: ExecState =
                self.exec_request(Method::GET, &format!("/exec/{id}/json"), String::new())?;
            // An exec that is still starting has no pid yet.
            if !state.running || state.pid > 0 || began.elapsed() >= OWNER_TIMEOUT {
                break state;
            }
            std::thread::sleep(EXIT_POLL_INTERVAL);
        };
        let Some(pid) = Pid::from_raw(state.pid.max(0)).filter(|_| state.running) else { return Ok(()) };
        let (Ok(pidfd), Ok(process)) = (pidfd_open(pid, PidfdFlags::empty()), Process::new(state.pid)) else {
            return Ok(());
        };
        // The pid may have been reused, or be one of another pid namespace.
        let own = self.cgroup_of(container)?;
        if self.mount.cgroup_of(&process).is_ok_and(|cgroup| own.is_some_and(|own| cgroup.starts_with(own))) {
            // These fail only if the command has exited since, or leads no process group.
            let _ = kill_process_group(pid, Signal::KILL);
            let _ = pidfd_send_signal(pidfd, Signal::KILL);
        }
        Ok(())
    }
}

/// Docker sends the output in frames. Each has a header of eight bytes, which ends with its length.
fn last_line(mut frames: &[u8]) -> String {
    let mut output = Vec::new();
    while let Some((&[.., a, b, c, d], rest)) = frames.split_first_chunk::<8>() {
        let length = usize::try_from(u32::from_be_bytes([a, b, c, d])).unwrap_or(usize::MAX);
        let (frame, rest) = rest.split_at(length.min(rest.len()));
        output.extend_from_slice(frame);
        frames = rest;
    }
    let text = String::from_utf8_lossy(&output);
    text.trim().lines().last().map(|line| format!(": {line:.SHOWN_CHARACTERS$}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_line_is_joined_from_frames_even_if_they_are_cut_off() {
        assert_eq!(last_line(b"\x01\0\0\0\0\0\0\x04a\nno\x02\0\0\0\0\0\0\x09t up\n"), ": not up");
        assert_eq!(last_line(b"\x01\0\0"), "");
    }
}
