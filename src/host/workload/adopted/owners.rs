//! Finds adopted workloads through their owners, and checks that their cgroups may be managed.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use super::cgroups::{self, Managed, Running, Stopped};
use super::manager::{Manager, Original, OwnerContext};
use super::oom::OomWatch;
use crate::host::actuate::{self, PodCgroups};
use crate::host::cgroup::{Cgroup, Dir, optional};
use crate::host::runtime;
use crate::host::workload::{ADOPTED_KINDS, Found, NewPodError};
use crate::model::{Adoption, File, FileValues, Invalid, Owner, OwnerKind, RunEnd};
use crate::node::RunReport;

/// One manager for each kind of adopted workload.
pub struct Owners {
    context: OwnerContext,
    managers: Vec<(&'static OwnerKind, Arc<dyn Manager>)>,
    oom_watch: OomWatch,
}

enum State {
    Running(Incarnation),
    /// It has stopped, and processes that it has left keep its cgroup, as under `KillMode=process`.
    Leftovers(Incarnation),
    /// With the limits in the owner's record.
    Stopped(FileValues),
    Missing,
}

/// One cgroup, as distinct from earlier and later ones with the same path.
struct Incarnation {
    dir: Dir,
    id: String,
}

impl Incarnation {
    /// Returns `None` if there is no cgroup at `path`.
    fn open(path: &Path) -> Result<Option<Self>, String> {
        let opened = Dir::open(path).and_then(|dir| Ok((dir.inode()?, dir)));
        let Some((inode, dir)) = optional(opened).map_err(|why| why.to_string())? else { return Ok(None) };
        // The kernel never gives a cgroup's inode number to another within one boot.
        let boot = runtime::boot_id().map_err(|why| why.to_string())?;
        Ok(Some(Self { dir, id: format!("{boot}/{inode}") }))
    }
}

impl Owners {
    pub fn new(context: OwnerContext) -> Self {
        let managers = ADOPTED_KINDS.iter().map(|kind| (&kind.owner, (kind.new_manager)(&context))).collect();
        Self { context, managers, oom_watch: OomWatch::default() }
    }

    pub(super) fn context(&self) -> &OwnerContext {
        &self.context
    }

    pub(super) fn managers(&self) -> &[(&'static OwnerKind, Arc<dyn Manager>)] {
        &self.managers
    }

    pub(super) fn manager(&self, owner: &Owner) -> Result<&Arc<dyn Manager>, String> {
        match self.managers.iter().find(|(kind, _)| *kind == owner.kind) {
            Some((_, manager)) => Ok(manager),
            None => Err(format!("{owner} is of no known kind")),
        }
    }

    pub(super) fn managed(&self, adoption: &Adoption) -> Result<Managed, String> {
        Ok(Managed {
            manager: Arc::clone(self.manager(&adoption.owner)?),
            name: adoption.owner.name.clone(),
            original: Original { values: adoption.first, settings: adoption.first_settings.clone() },
            untouched: adoption.untouched.clone(),
        })
    }

    /// Checks that a workload can be adopted, and reads its limits. It changes nothing.
    pub fn inspect(&self, given: &Owner) -> Result<Adoption, NewPodError> {
        let manager = self.manager(given).map_err(Invalid)?;
        let record = manager.resolve_name(&given.name).and_then(|name| manager.look_up(&name));
        let Some(record) = record.map_err(NewPodError::OwnerUnreachable)? else {
            return Err(NewPodError::not_found(given));
        };
        let Some(path) = record.cgroup else {
            if record.parts.is_empty() {
                return Err(NewPodError::not_running(given));
            }
            let parts = record.parts.join(", ");
            return Err(
                Invalid(format!("{given} runs nothing itself; adopt one of its parts: {parts}")).into()
            );
        };

        let owner = Owner { kind: given.kind, name: record.name };
        let refused = |why: &dyn Display| Invalid(format!("{owner} cannot be adopted: {why}"));
        let Some(Incarnation { dir, id }) = Incarnation::open(&path).map_err(|why| refused(&why))? else {
            return Err(NewPodError::not_found(&owner));
        };
        self.check_cgroup(&owner, &dir).map_err(|why| refused(&why))?;
        let mut adoption = Adoption {
            path,
            incarnation: Some(id),
            first_settings: record.settings,
            unrestartable: record.unrestartable.map(str::to_owned),
            ..Adoption::awaiting(owner.clone())
        };
        let running = Running::new(dir, self.managed(&adoption).map_err(Invalid)?);
        for file in File::ALL {
            adoption.first[file] = running.read(file).map_err(|why| refused(&why))?;
        }
        adoption.left_alone = adoption.first;
        Ok(adoption)
    }

    fn check_cgroup(&self, owner: &Owner, dir: &Dir) -> Result<(), String> {
        let OwnerContext { mount, root, .. } = &self.context;
        let daemon_cgroup = mount.own_path().map_err(|why| why.to_string())?;
        let path = dir.path();
        let name = path.file_name().unwrap_or_default();
        if !path.canonicalize().is_ok_and(|real| real == path) || !path.starts_with(mount.point()) {
            Err(format!("name it by its own path under {}", mount.point().display()))
        } else if daemon_cgroup.starts_with(path)
            || root.starts_with(path)
            || runtime::systemd::is_own_unit(&name.to_string_lossy())
        {
            Err("it holds resizelet itself, or its pods".to_owned())
        } else if path.starts_with(root) {
            Err("it lies in resizelet's own cgroup root".to_owned())
        } else if name == "init.scope" {
            Err("it holds systemd itself".to_owned())
        } else {
            self.manager(owner)?.check_cgroup(dir)
        }
    }

    /// Finds what exists under the workload's name now. With `is_resizing`, the owner is also told of any
    /// limit that an interrupted plan wrote only to the kernel.
    pub fn find(&self, adoption: &Adoption, is_resizing: bool) -> Found {
        let state = self.state_of(adoption);
        let runs = self.report_runs(adoption, state.as_ref().ok());
        let (cgroup, cgroups) = match state {
            Ok(State::Running(incarnation)) => (
                Some((incarnation.dir.path().to_owned(), incarnation.id.clone())),
                self.note_if_new(adoption, &incarnation)
                    .and_then(|()| self.manage(adoption, incarnation, is_resizing))
                    .map(Some),
            ),
            // A lower limit could kill those processes, so it gets the usual check.
            Ok(State::Leftovers(incarnation)) => {
                (None, self.manage(adoption, incarnation, is_resizing).map(Some))
            }
            Ok(State::Stopped(limits)) => {
                let stopped = self.managed(adoption).map(|managed| Stopped::new(managed, limits));
                (None, stopped.map(cgroups::as_pod).map(Some))
            }
            Ok(State::Missing) => (None, Ok(None)),
            Err(why) => (None, Err(why)),
        };
        Found { cgroup, cgroups, runs }
    }

    /// What cannot be found out is left out, since it must not keep the limits from being set.
    fn report_runs(&self, adoption: &Adoption, state: Option<&State>) -> RunReport {
        let running = if let Some(State::Running(found)) = state { Some(found) } else { None };
        let mut report = RunReport::default();
        let known = adoption.incarnation.as_ref();
        if known.is_some() && known != running.map(|found| &found.id) {
            let left_over =
                Incarnation::open(&adoption.path).ok().flatten().filter(|old| Some(&old.id) == known);
            let counted = left_over.and_then(|old| old.dir.oom_kills().ok());
            let manager =
                self.manager(&adoption.owner).ok().filter(|_| matches!(state, Some(State::Stopped(_))));
            report.end = RunEnd {
                killed_processes: counted.or_else(|| self.oom_watch.last_count(adoption)),
                exit: manager.and_then(|manager| manager.last_exit(&adoption.owner.name).ok()?),
            };
        }
        if let Some(Incarnation { dir, id }) = running {
            self.oom_watch.sample(adoption, id, dir);
            report.killed_processes = dir.oom_kills().ok();
        }
        report
    }

    /// The owner is not asked while the known cgroup exists and holds a process.
    fn state_of(&self, adoption: &Adoption) -> Result<State, String> {
        if let Some(found) = Incarnation::open(&adoption.path)?
            && adoption.incarnation.as_ref() == Some(&found.id)
            && found.dir.is_populated().unwrap_or(false)
        {
            return Ok(State::Running(found));
        }
        let manager = self.manager(&adoption.owner)?;
        let Some(record) = manager.look_up(&adoption.owner.name)? else { return Ok(State::Missing) };
        if let Some(path) = &record.cgroup
            && let Some(found) = Incarnation::open(path)?
        {
            return Ok(if record.has_only_leftovers {
                State::Leftovers(found)
            } else {
                State::Running(found)
            });
        }
        Ok(if manager.records_limits() { State::Stopped(record.limits) } else { State::Missing })
    }

    /// Checks a cgroup that is new, and tells its manager of the start.
    fn note_if_new(&self, adoption: &Adoption, found: &Incarnation) -> Result<(), String> {
        let owner = &adoption.owner;
        if adoption.incarnation.as_ref() == Some(&found.id) {
            return Ok(());
        }
        self.check_cgroup(owner, &found.dir).map_err(|why| format!("{owner} cannot be managed: {why}"))?;
        let manager = self.manager(owner)?;
        if let Some(lifted) = manager.brake_mark(&owner.name) {
            found.dir.set_brake_mark(Some(lifted)).map_err(|why| why.to_string())?;
        }
        manager.note_started(&owner.name)
    }

    /// Marks a cgroup as adopted, and brings its owner up to date.
    fn manage(
        &self,
        adoption: &Adoption,
        found: Incarnation,
        is_resizing: bool,
    ) -> Result<PodCgroups, String> {
        found.dir.mark_adopted(Some(&self.context.state_dir)).map_err(|why| why.to_string())?;
        let running = Running::new(found.dir, self.managed(adoption)?);
        running.report_memory_limit().map_err(|why| why.to_string())?;
        // The owner may have set another `memory.high` since the brake was marked.
        let owners_high = adoption.left_alone[File::MemoryHigh];
        if running.brake_mark().map_err(|why| why.to_string())?.is_some_and(|lifted| lifted != owners_high) {
            running.set_brake_mark(Some(owners_high)).map_err(|why| why.to_string())?;
        }
        if is_resizing {
            running.update_owner(None).map_err(|why| why.to_string())?;
        }
        Ok(cgroups::as_pod(running))
    }

    /// Ends any trial, lifts any brake, and removes resizelet's marks from the cgroup and the owner. The limits
    /// stay.
    pub fn release(&self, adoption: &Adoption) -> Result<(), String> {
        self.oom_watch.forget(&adoption.owner);
        let Managed { manager, name, original, .. } = self.managed(adoption)?;
        // The cgroup comes first, since the owner may not answer.
        let dir = optional(Dir::open(&adoption.path)).map_err(|why| why.to_string())?;
        dir.iter()
            .try_for_each(|dir| actuate::undo_trial_and_brake(dir).map(drop))
            .map_err(|why| why.to_string())?;
        manager.release(&name, &original)?;
        dir.iter()
            .try_for_each(|dir| optional(dir.mark_adopted(None)).map(drop))
            .map_err(|why| why.to_string())
    }
}
