//! Starts the daemon: locks the state folder, opens the store, claims the cgroup root and restores the node.

use std::collections::HashSet;
use std::error::Error;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use nix::fcntl::Flock;

use super::placement::place;
use super::trials;
use crate::config::Config;
use crate::daemon::event_loop::{self, Daemon, Handle, Host, LinuxHost, RootLimit, RootUpkeep};
use crate::daemon::store::{Contents, Store};
use crate::host::cgroup::{self, BrakeWatch, Cgroup, Dir, EditWatch, LeftoverWatch, Mount, Root};
use crate::host::clock;
use crate::host::launcher::Launcher;
use crate::host::runtime::service_process;
use crate::host::runtime::{self, Guard, KeeperHome, Link, LinkEvent, StateDir, systemd};
use crate::host::workload::{ImageStore, Owners, Runtime};
use crate::model::{Amounts, File as LimitFile, NodePolicy, Pod, Protection, Resource};
use crate::node::{Node, Stored, cpu_of_pod_weight};
use crate::transport::Socket;

const ROOT_SETTING: &str = "cgroup_root";

pub struct Started {
    pub daemon: Daemon,
    pub handle: Handle,
    pub host: Arc<dyn Host>,
    pub root: Arc<Root>,
    pub socket: Socket,
    pub upkeep: RootUpkeep,
    pub guard: Arc<Guard>,
    pub state_dir: Arc<StateDir>,
    /// This lock keeps other daemons out of the state folder.
    pub lock: Flock<File>,
}

pub fn start(config: &Config) -> Result<Started, Box<dyn Error>> {
    // The checks that change nothing come first, so that an unsuitable machine is left as it was.
    let mount = Mount::find()?;
    service_process::raise_descriptor_limit()?;
    let state_dir = Arc::new(StateDir::open(&config.state_dir)?);
    let lock = state_dir.lock_as_daemon()?;
    // An unfinished trial may be stalling a workload, so it is undone before the store or the root can fail.
    if let Err(error) =
        trials::undo_own(config.cgroup_root.as_deref().unwrap_or(mount.point()), state_dir.path())
    {
        tracing::error!("{error}");
    }
    // The socket is bound early, so that a client that starts at the same time waits instead of failing.
    let socket = Socket::bind(&config.socket, "--socket")?;
    socket.open_to_all(!config.access.groups.is_empty())?;
    let (store, Contents { pods, events, catalog }) = Store::open(&state_dir.database())?;

    if pods.iter().any(|pod| pod.status.adoption.is_some())
        && let Err(error) = trials::undo_adopted(mount.point(), |owner| owner == state_dir.path())
    {
        tracing::error!("{error}");
    }
    let placement = place(&mount, config.cgroup_root.as_deref())?;
    if matches!(placement.keeper, KeeperHome::Unit(_))
        && let Err(error) = systemd::protect_running_units()
    {
        tracing::warn!("a restart of {} would end every pod: {error}", systemd::WORKLOADS_UNIT);
    }
    check_root_is_unchanged(store.setting(ROOT_SETTING)?.as_deref().map(Path::new), &placement.root, &pods)?;
    let root = Arc::new(Root::claim(&placement.root, state_dir.path())?);
    let policy = policy(config, &root)?;
    store.set_setting(ROOT_SETTING, &root.path().to_string_lossy())?;
    let held_by_orphans = estimate_orphan_requests(&root, &pods)?;

    let root_limit = root_limit(config, &root, &policy)?;
    let (handle, inbox) = event_loop::channel();
    let listener = handle.clone();
    let keeper = Link::open(Arc::clone(&state_dir), placement.keeper, move |event| match event {
        LinkEvent::Report(report) => listener.notify_keeper_report(report),
        LinkEvent::Problem(problem) => listener.notify_keeper_problem(problem),
    })?;
    let listener = handle.clone();
    clock::watch(move || listener.notify_clock_set())?;
    tracing::info!(root = %root.path().display(), capacity = %policy.capacity, allocatable = %policy.allocatable, pods = pods.len(), "starting");
    let owners = Owners::new(config.owner_context(mount, root.path(), state_dir.path()));
    let leftovers_by_path = cgroup::leftovers_in(root.dir())?;
    let leftovers = leftovers_by_path.values().cloned().collect();
    let listener = handle.clone();
    let guard = Arc::new(Guard::new(state_dir.path()));
    let runtime = Runtime {
        root: Arc::clone(&root),
        root_ancestry: cgroup::OpenAncestry::of(root.path()),
        state_dir: Arc::clone(&state_dir),
        keeper,
        launcher: Launcher::of_this_program()?,
        images: ImageStore::new(config.podman_socket.clone(), state_dir.path()),
        edits: watch_for_edits(handle.clone()),
        brakes: watch_for_brakes(handle.clone()),
        guard: Arc::clone(&guard),
        leftovers: LeftoverWatch::start(leftovers_by_path, move |all| listener.notify_leftovers(all))?,
        may_swap: config.may_swap,
    };
    let host: Arc<dyn Host> = Arc::new(LinuxHost::new(runtime, owners));
    if policy.tiered_reservation {
        for protection in [Protection::Min, Protection::Low] {
            for warning in host.protection_warnings(protection) {
                tracing::warn!("{warning}");
            }
        }
    }
    let stored = Stored { pods, events, catalog, held_by_orphans, leftovers };
    let node = Node::restore(policy, runtime::boot_id()?.to_owned(), stored, event_loop::now());
    for resource in
        Resource::ALL.into_iter().filter(|&resource| node.charged()[resource] > policy.allocatable[resource])
    {
        let held = resource.quantity(node.charged()[resource]);
        tracing::warn!(
            "pods hold {held} {resource}, more than is allocatable; they keep it, and growth is deferred"
        );
    }
    let daemon = Daemon::new(node, store, Arc::clone(&host), inbox, tokio::runtime::Handle::current());
    let upkeep = RootUpkeep::start(Arc::clone(&host), root_limit)?;
    Ok(Started { daemon, handle, host, root, socket, upkeep, guard, state_dir, lock })
}

pub fn policy(config: &Config, root: &Root) -> Result<NodePolicy, Box<dyn Error>> {
    let policy = config.policy(root.capacity()?, procfs::page_size())?;
    let NodePolicy { capacity, allocatable, .. } = policy;
    for resource in Resource::ALL.into_iter().filter(|&resource| allocatable[resource] > capacity[resource]) {
        let [allocatable, capacity] =
            [allocatable, capacity].map(|amounts| resource.quantity(amounts[resource]).rounded_down());
        tracing::warn!(
            "allocatable {resource} ({allocatable}) is above the capacity ({capacity}), so pods may not get what they request"
        );
    }
    Ok(policy)
}

/// Estimates the requests of pods that have a cgroup but no record, as after the store was lost. Such pods
/// are left running, and their requests are inferred from their cgroup files.
fn estimate_orphan_requests(root: &Root, pods: &[Pod]) -> Result<Amounts, cgroup::Error> {
    let known: HashSet<_> = pods.iter().map(|pod| pod.uid).collect();
    let mut total = Amounts::default();
    for (_, orphan) in root.pods()?.iter().filter(|(uid, _)| !known.contains(uid)) {
        let mut requests = Amounts::default();
        if orphan.is_populated()? {
            requests.cpu = orphan.read(LimitFile::CpuWeight)?.number().map_or(0, cpu_of_pod_weight);
            requests.memory =
                orphan.read(LimitFile::MemoryMax)?.number().unwrap_or(orphan.memory_usage()?.pinned());
        }
        total = Amounts::from_fn(|resource| {
            total[resource].saturating_add(requests[resource]).min(resource.max_limit())
        });
        tracing::warn!(
            cgroup = %orphan.path().display(),
            "leaving alone a pod that the store does not know, and counting {requests} for it; to end it, \
             write 1 to {}/cgroup.kill, remove that cgroup, and start resizelet again",
            orphan.path().display()
        );
    }
    Ok(total)
}

fn root_limit(
    config: &Config,
    root: &Root,
    policy: &NodePolicy,
) -> Result<Option<RootLimit>, Box<dyn Error>> {
    if !root.owns_memory_limit() {
        return Ok(None);
    }
    let mut limit = RootLimit::new(
        Box::new(Dir::open(root.path())?),
        config.root_memory_limit(policy),
        policy.trial_window,
    );
    if root.pods()?.is_empty() {
        limit.set_on_empty_root();
    }
    Ok(Some(limit))
}

fn watch_for_edits(daemon: Handle) -> Option<EditWatch> {
    let warn = |cause: &_| tracing::warn!(%cause, "edits to cgroups will be noticed late; raise fs.inotify.max_user_instances");
    EditWatch::start(move |pod| daemon.notify_edited(pod)).inspect_err(warn).ok()
}

fn watch_for_brakes(daemon: Handle) -> Option<BrakeWatch> {
    let warn = |cause: &_| tracing::warn!(%cause, "memory will grow late under a ceiling; raise fs.inotify.max_user_instances");
    BrakeWatch::start(move |pod| daemon.notify_brake_reached(pod)).inspect_err(warn).ok()
}

/// Running processes stay in the cgroup root in which they started, so the root cannot change under them.
fn check_root_is_unchanged(stored: Option<&Path>, root: &Path, pods: &[Pod]) -> Result<(), String> {
    let Some(stored) = stored.filter(|&stored| stored != root) else { return Ok(()) };
    let still_there = |pod: &&Pod| cgroup::pod_path(stored, pod).exists();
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
