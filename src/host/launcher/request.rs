//! What the daemon asks of the launcher. A later version reads the request of a run that is still going on, so give a
//! new field a default, and never rename one.

use std::path::PathBuf;

use nix::libc;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use crate::host::runtime::Program;
use crate::model::{CallerPipe, ContainerSpec, PodImages};

#[derive(Serialize, Deserialize)]
pub enum Request {
    Host(Box<HostRequest>),
    Image(Box<ImageRequest>),
}

#[derive(Serialize, Deserialize)]
pub struct HostRequest {
    pub program: Program,
    pub stdin: Option<CallerPipe>,
    /// The program runs as the pod's creator, who is no admin.
    pub is_confined: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ImageRequest {
    pub crun: PathBuf,
    /// The container's name for crun.
    pub id: String,
    pub hostname: String,
    /// Where Podman has mounted the image.
    pub root: PathBuf,
    pub config: ImageConfig,
    /// Its variables are expanded.
    pub container: ContainerSpec,
    pub images: PodImages,
    /// The folder of the pod's `emptyDir` volumes.
    pub volumes: PathBuf,
    pub stdin: Option<CallerPipe>,
}

/// How an image says that it is run. The names are those of the OCI image format.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ImageConfig {
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub env: Option<Vec<String>>,
    pub user: String,
    pub working_dir: String,
    pub stop_signal: String,
}

impl ImageConfig {
    /// An image gives it as a number, or as a name such as `SIGQUIT`, `quit` or `SIGRTMIN+3`.
    pub fn stop_signal(&self) -> Result<i32, String> {
        let upper = self.stop_signal.to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        let offset_from = |base: i32, offset: &str| {
            if offset.is_empty() { Some(base) } else { base.checked_add(offset.parse().ok()?) }
        };
        let number = if name.is_empty() {
            Some(libc::SIGTERM)
        } else if let Some(offset) = name.strip_prefix("RTMIN") {
            offset_from(libc::SIGRTMIN(), offset)
        } else if let Some(offset) = name.strip_prefix("RTMAX") {
            offset_from(libc::SIGRTMAX(), offset)
        } else {
            name.parse().ok().or_else(|| Some(format!("SIG{name}").parse::<Signal>().ok()? as i32))
        };
        number
            .filter(|number| (1..=libc::SIGRTMAX()).contains(number))
            .ok_or_else(|| format!("the image's stop signal {:?} is not known", self.stop_signal))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_signal_is_read_in_each_spelling() {
        let read =
            |text: &str| ImageConfig { stop_signal: text.to_owned(), ..ImageConfig::default() }.stop_signal();
        for (text, number) in
            [("", 15), ("SIGQUIT", 3), ("int", 2), ("10", 10), ("SIGRTMIN+3", 37), ("RTMAX-1", 63)]
        {
            assert_eq!(read(text), Ok(number), "{text}");
        }
        for text in ["0", "65", "SIGNONE", "RTMIN+99"] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
