//! From a config to a daemon that is ready to serve.

use std::collections::HashSet;
use std::error::Error;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nix::fcntl::Flock;

use super::config::Config;
use super::placement::place;
use crate::actuate;
use crate::api::Socket;
use crate::cgroup::{Dir, Mount, Root};
use crate::daemon::{self, Daemon, Handle, Host, LinuxHost};
use crate::model::{Pod, Protection, Resource, Value, approximate_bytes};
use crate::node::{Node, NodePolicy, Stored};
use crate::runtime::{self, Link, StateDir};
use crate::store::Store;

const ROOT_SETTING: &str = "cgroup_root";

pub struct Started {
    pub daemon: Daemon,
    pub handle: Handle,
    pub host: Arc<dyn Host>,
    pub socket: Socket,
    /// Keeps other instances out of the state folder.
    pub lock: Flock<File>,
}

pub fn start(config: &Config) -> Result<Started, Box<dyn Error>> {
    // First what changes nothing, so that an unfit machine is left as it was.
    let mount = Mount::find()?;
    let state_dir = Arc::new(StateDir::open(&config.state_dir)?);
    let lock = state_dir.lock_as_daemon()?;
    // Early, so that a client that starts in the same breath waits for us instead of failing.
    let socket = Socket::bind(&config.socket)?;
    let store = Store::open(&state_dir.database()?)?;
    let stored = Stored { pods: store.pods()?, events: store.events()?, catalog: store.catalog()? };
    let pods = &stored.pods;

    let placement = place(&mount, config.cgroup_root.as_deref())?;
    refuse_move(store.setting(ROOT_SETTING)?.as_deref().map(Path::new), &placement.root, pods)?;
    let root = Root::claim(&placement.root, state_dir.path())?;
    let policy = policy(config, &root)?;
    store.set_setting(ROOT_SETTING, &root.path().to_string_lossy())?;
    let known: HashSet<_> = pods.iter().map(|pod| pod.uid).collect();
    for (_, stray) in root.pods()?.iter().filter(|(uid, _)| !known.contains(uid)) {
        tracing::warn!(cgroup = %stray.path().display(), "leaving alone a pod that the store does not know, and not counting its room; to end it, write 1 to its cgroup.kill and remove it");
    }

    if root.owns_memory_limit() {
        limit_root(&root, config.root_memory_limit(&policy))?;
    }
    runtime::raise_descriptor_limit()?;
    let (handle, inbox) = daemon::channel();
    let listener = handle.clone();
    let keeper = Link::open(Arc::clone(&state_dir), placement.keeper, move |report| listener.hear(report))?;
    tracing::info!(root = %root.path().display(), capacity = %policy.capacity, allocatable = %policy.allocatable, pods = pods.len(), "starting");
    let host: Arc<dyn Host> = Arc::new(LinuxHost::new(root, state_dir, keeper)?);
    if policy.tiered_reservation {
        for warning in
            [Protection::Min, Protection::Low].into_iter().flat_map(|protection| host.warnings(protection))
        {
            tracing::warn!("{warning}");
        }
    }
    let node = Node::restore(policy, runtime::boot_id()?.to_owned(), stored, daemon::now());
    for resource in
        Resource::ALL.into_iter().filter(|&resource| node.charged()[resource] > policy.allocatable[resource])
    {
        let held = resource.quantity(node.charged()[resource]);
        tracing::warn!(
            "pods hold {held} {resource}, more than is allocatable; they keep it, and growth is deferred"
        );
    }
    let daemon = Daemon::new(node, store, Arc::clone(&host), inbox, tokio::runtime::Handle::current());
    Ok(Started { daemon, handle, host, socket, lock })
}

fn policy(config: &Config, root: &Root) -> Result<NodePolicy, Box<dyn Error>> {
    let policy = config.policy(root.capacity()?, procfs::page_size())?;
    let NodePolicy { capacity, allocatable, .. } = policy;
    for resource in Resource::ALL.into_iter().filter(|&resource| allocatable[resource] > capacity[resource]) {
        let [allocatable, capacity] =
            [allocatable, capacity].map(|amounts| resource.quantity(amounts[resource]));
        tracing::warn!(
            "allocatable {resource} ({allocatable}) is above the capacity ({capacity}), so pods may not get what they request"
        );
    }
    Ok(policy)
}

/// On a thread of its own, because a lower limit may need reclaim, or be held for long.
fn limit_root(root: &Root, limit: Value) -> Result<(), Box<dyn Error>> {
    const RETRY: Duration = Duration::from_secs(10);
    let dir = Dir::open(root.path())?;
    let keep_trying = move || {
        for attempt in 0_u64.. {
            let obstacle = match actuate::limit_root(&dir, limit) {
                Ok(None) => return,
                Ok(Some(usage)) => format!("pods use {}", approximate_bytes(usage.total)),
                Err(error) => error.to_string(),
            };
            if attempt == 0 {
                tracing::warn!("the root's memory.max cannot be {limit} yet, and is retried: {obstacle}");
            }
            std::thread::sleep(RETRY);
        }
    };
    std::thread::Builder::new().name("root-limit".into()).spawn(keep_trying)?;
    Ok(())
}

/// Running processes stay in the root where they started, so the root cannot move under them.
fn refuse_move(stored: Option<&Path>, root: &Path, pods: &[Pod]) -> Result<(), String> {
    let Some(stored) = stored.filter(|&stored| stored != root) else { return Ok(()) };
    let still_there = |pod: &&Pod| crate::cgroup::pod_path(stored, pod).exists();
    match pods.iter().find(still_there) {
        Some(pod) => Err(format!(
            "{} of this state folder is in the cgroup root {stored}, not in {}. Start with --cgroup-root {stored}, \
             and delete the pods before you change the root",
            pod.key,
            root.display(),
            stored = stored.display(),
        )),
        None => Ok(()),
    }
}
