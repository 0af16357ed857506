//! Finds out whether connecting to a socket would make systemd start a service.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use zbus::zvariant::OwnedObjectPath;

use super::bus::{Bus, is_up};
use crate::host::workload::adopted::OWNER_TIMEOUT;

/// A systemd that has given no answer is not asked again for this long, or it would delay every request to the socket.
const PAUSE_AFTER_SILENCE: Duration = Duration::from_mins(1);

/// An entry of `ListUnitsByPatterns`. Its seventh field is the unit's path.
type ListedUnit =
    (String, String, String, String, String, String, OwnedObjectPath, u32, String, OwnedObjectPath);

/// It serves one socket, and remembers which units belong to that.
#[derive(Default)]
pub struct SocketActivation {
    bus: Bus,
    known: Mutex<Option<Known>>,
    paused_until: Mutex<Option<Instant>>,
}

#[derive(Clone)]
struct Known {
    file: FileId,
    /// `None` if no socket unit listens on the file.
    units: Option<Units>,
    would_start: bool,
}

#[derive(Clone)]
struct Units {
    socket_path: OwnedObjectPath,
    service_path: OwnedObjectPath,
    service: String,
}

/// A socket that is made again may get the same inode, so the time counts too.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FileId {
    device: u64,
    inode: u64,
    changed: (i64, i64),
}

impl FileId {
    fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self { device: file.dev(), inode: file.ino(), changed: (file.ctime(), file.ctime_nsec()) })
    }
}

impl SocketActivation {
    /// The service that a connection to `socket` would start. A service that is stopping counts, because the
    /// connection would wait in the socket's queue. While systemd does not answer, its last answer stands.
    pub fn service_to_be_started(&self, socket: &Path) -> Option<String> {
        let lock = || self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let file = FileId::of(socket)?;
        let remembered = lock().clone().filter(|known| known.file == file);
        let mut known = match remembered {
            Some(known) => known,
            None => Known { file, units: self.ask(|| self.find_units(file))?, would_start: false },
        };
        if let Some(units) = &known.units {
            known.would_start = self.ask(|| self.would_start(units)).unwrap_or(known.would_start);
        }
        *lock() = Some(known.clone());
        known.units.filter(|_| known.would_start).map(|units| units.service)
    }

    fn ask<T>(&self, question: impl FnOnce() -> Result<T, String>) -> Option<T> {
        let paused_until = || self.paused_until.lock().unwrap_or_else(PoisonError::into_inner);
        let began = Instant::now();
        if paused_until().is_some_and(|until| began < until) {
            return None;
        }
        let answer = question().ok();
        if answer.is_none() && began.elapsed() >= OWNER_TIMEOUT {
            *paused_until() = Some(Instant::now() + PAUSE_AFTER_SILENCE);
        }
        answer
    }

    fn find_units(&self, file: FileId) -> Result<Option<Units>, String> {
        let any_state: &[&str] = &[];
        let sockets: Vec<ListedUnit> =
            self.bus.call_manager("ListUnitsByPatterns", &(any_state, ["*.socket"].as_slice()))?;
        for (.., socket_path, _, _, _) in sockets {
            let addresses: Vec<(String, String)> = self.bus.property(&socket_path, "Socket", "Listen")?;
            if !addresses.iter().any(|(_, address)| FileId::of(address.as_ref()) == Some(file)) {
                continue;
            }
            let services: Vec<String> = self.bus.property(&socket_path, "Unit", "Triggers")?;
            if let Some(service) = services.into_iter().next() {
                return Ok(Some(Units { socket_path, service_path: self.bus.path_of(&service)?, service }));
            }
        }
        Ok(None)
    }

    /// If the socket unit is stopped, someone else may be listening on its path.
    fn would_start(&self, units: &Units) -> Result<bool, String> {
        let runs = |path| self.bus.property(path, "Unit", "ActiveState").map(|state: String| is_up(&state));
        Ok(!runs(&units.service_path)? && runs(&units.socket_path)?)
    }
}
