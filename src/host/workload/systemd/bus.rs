//! Calls to systemd over D-Bus.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_io::Timer;
use futures_lite::{FutureExt, StreamExt};
use nix::unistd::geteuid;
use serde::Serialize;
use serde::de::DeserializeOwned;
use zbus::zvariant::{DynamicType, OwnedObjectPath, OwnedValue, Type};
use zbus::{Connection, MatchRule, MessageStream};

use crate::host::workload::adopted::{OWNER_TIMEOUT, OnChange};

const JOB_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A unit may have no timeout of its own. Its job goes on after this, and the next attempt waits for it again.
const JOB_TIMEOUT: Duration = Duration::from_mins(5);
const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";

/// It connects at the first call, and again after a failure.
#[derive(Default)]
pub struct Bus {
    connection: Mutex<Option<Connection>>,
}

pub struct Properties(HashMap<String, OwnedValue>);

impl Properties {
    pub fn get<T: TryFrom<OwnedValue>>(&self, name: &str) -> Option<T> {
        self.0.get(name)?.try_clone().ok()?.try_into().ok()
    }

    pub fn text(&self, name: &str) -> String {
        self.get(name).unwrap_or_default()
    }
}

/// Whether a unit with this `ActiveState` runs, or is about to.
pub fn is_up(active_state: &str) -> bool {
    !["inactive", "failed", "deactivating"].contains(&active_state)
}

impl Bus {
    /// Returns `None` if there is no such unit.
    pub fn properties(&self, unit: &str) -> Result<Option<Properties>, String> {
        // An empty interface stands for all of them, whatever the kind of unit.
        let properties = Properties(self.call(&self.path_of(unit)?, PROPERTIES, "GetAll", &"")?);
        Ok((properties.text("LoadState") != "not-found").then_some(properties))
    }

    pub fn path_of(&self, unit: &str) -> Result<OwnedObjectPath, String> {
        self.call_manager("LoadUnit", &unit)
    }

    /// Reads one property, which costs systemd far less than all of them. `interface` is a word such as "Unit".
    pub fn property<T: TryFrom<OwnedValue>>(
        &self,
        path: &str,
        interface: &str,
        name: &str,
    ) -> Result<T, String> {
        let interface = format!("org.freedesktop.systemd1.{interface}");
        let value: OwnedValue = self.call(path, PROPERTIES, "Get", &(interface, name))?;
        value.try_into().map_err(|_| format!("cannot make sense of systemd's {name}"))
    }

    pub fn queue_job(&self, method: &str, unit: &str) -> Result<(), String> {
        self.call_manager::<OwnedObjectPath>(method, &(unit, "replace")).map(drop)
    }

    /// Returns the unit's state once the job is done.
    pub fn run_job(&self, method: &str, unit: &str) -> Result<String, String> {
        self.queue_job(method, unit)?;
        self.await_job(unit)
    }

    pub fn await_job(&self, unit: &str) -> Result<String, String> {
        let began = Instant::now();
        while began.elapsed() < JOB_TIMEOUT {
            let Some(properties) = self.properties(unit)? else { return Ok("inactive".to_owned()) };
            if properties.get::<(u32, OwnedObjectPath)>("Job").is_none_or(|(id, _)| id == 0) {
                return Ok(properties.text("ActiveState"));
            }
            std::thread::sleep(JOB_POLL_INTERVAL);
        }
        Err(format!("systemd has not finished its job for {unit}; see: systemctl list-jobs"))
    }

    pub fn call_manager<R: DeserializeOwned + Type>(
        &self,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<R, String> {
        self.call(MANAGER_PATH, MANAGER, method, body)
    }

    fn call<R: DeserializeOwned + Type>(
        &self,
        path: &str,
        interface: &str,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<R, String> {
        let cached = || self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let known = cached().clone();
        let call = async {
            let connection = match known {
                Some(connection) => connection,
                None => connect().await?,
            };
            *cached() = Some(connection.clone());
            let reply = connection.call_method(Some(SYSTEMD), path, Some(interface), method, body);
            reply.await?.body().deserialize()
        };
        let timeout = async {
            Timer::after(OWNER_TIMEOUT).await;
            Err(zbus::Error::Failure(format!("it gave no answer within {} s", OWNER_TIMEOUT.as_secs())))
        };
        async_io::block_on(call.or(timeout)).map_err(|error| match error {
            zbus::Error::MethodError(name, message, _) => {
                format!("systemd refuses {method}: {}", message.unwrap_or(name.to_string()))
            }
            other => {
                *cached() = None;
                unreachable(other)
            }
        })
    }
}

/// Every start and stop that is asked of systemd is a job, and systemd reports the end of each.
pub async fn follow_jobs(on_change: OnChange) -> zbus::Result<()> {
    let connection = connect().await?;
    let rule =
        MatchRule::builder().msg_type(zbus::message::Type::Signal).sender(SYSTEMD)?.interface(MANAGER)?;
    let mut jobs =
        MessageStream::for_match_rule(rule.member("JobRemoved")?.build(), &connection, None).await?;
    connection.call_method(Some(SYSTEMD), MANAGER_PATH, Some(MANAGER), "Subscribe", &()).await?;
    on_change();
    while jobs.next().await.transpose()?.is_some() {
        on_change();
    }
    Ok(())
}

async fn connect() -> zbus::Result<Connection> {
    if geteuid().is_root() { Connection::system().await } else { Connection::session().await }
}

pub fn unreachable(cause: zbus::Error) -> String {
    format!("cannot reach systemd over D-Bus: {cause}")
}
