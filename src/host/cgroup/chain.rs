//! Reads the limits of the cgroups above, on and below a container's.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::capacity::online_cpus;
use super::{Cgroup, Dir, Error, optional, parse};
use crate::model::{CPU_PERIOD_MICROS, CgroupLimit, File, LimitChain, LimitFile, Subtree, Value};

/// A workload may make any number of cgroups. Those past this count are taken to have no limits.
const MAX_CGROUPS_BELOW: usize = 256;

const CPUSET: &str = "cpuset.cpus.effective";

/// A cgroup that lasts as long as the daemon, and those above it. Their limit files stay open.
#[derive(Debug)]
pub struct OpenAncestry {
    path: PathBuf,
    /// This is `None` if one of them could not be opened, and they are then opened for each reading.
    dirs: Option<Vec<Dir>>,
}

impl OpenAncestry {
    pub fn of(cgroup: &Path) -> Self {
        let names = [File::CpuMax.name(), CPUSET, File::MemoryMax.name(), File::MemoryHigh.name()];
        let opened =
            cgroup.ancestors().map(Dir::open).take_while(|dir| !dir.as_ref().is_err_and(is_no_cgroup));
        let dirs = opened.map(|dir| Some(dir.ok()?.with_polled_files(&names))).collect();
        Self { path: cgroup.to_owned(), dirs }
    }
}

fn is_no_cgroup(open_error: &Error) -> bool {
    open_error.errno().is_none()
}

/// It reads each ancestor once for all the containers below it, so it serves for one reply only.
#[derive(Default)]
pub struct ChainReader {
    ancestors: HashMap<PathBuf, Inherited>,
}

/// What a cgroup and those above it impose on the cgroups below.
#[derive(Clone)]
struct Inherited {
    limits: Vec<CgroupLimit>,
    cpus: u64,
}

impl Inherited {
    fn above_the_top() -> Result<Self, Error> {
        Ok(Self { limits: Vec::new(), cpus: online_cpus()? })
    }

    fn with_limits_of(mut self, child: &Dir) -> Result<Self, Error> {
        self.limits.extend(limits_of(child, &mut self.cpus)?);
        Ok(self)
    }
}

impl ChainReader {
    /// Reads the chain of `cgroup`, which need not exist.
    pub fn read(&mut self, cgroup: &Path) -> Result<LimitChain, Error> {
        let Inherited { limits: above, cpus } = self.inherited_from(cgroup.parent())?;
        let mut budget = MAX_CGROUPS_BELOW;
        let own = optional(Dir::open(cgroup).and_then(|dir| subtree(&dir, cpus, &mut budget)))?;
        Ok(LimitChain { above, own: own.unwrap_or_default() })
    }

    /// Is like [`ChainReader::read`], and leaves out the cgroups from below `root` down to `cgroup`, whose
    /// limits are all resizelet's.
    pub fn read_in_root(&mut self, root: &OpenAncestry, cgroup: &Path) -> Result<LimitChain, Error> {
        if let Some(dirs) = root.dirs.as_ref().filter(|_| !self.ancestors.contains_key(&root.path)) {
            let inherited = dirs.iter().try_rfold(Inherited::above_the_top()?, Inherited::with_limits_of)?;
            self.ancestors.insert(root.path.clone(), inherited);
        }
        let Inherited { limits: above, cpus } = self.inherited_from(Some(&root.path))?;
        let mut budget = MAX_CGROUPS_BELOW;
        let own = optional(Dir::open(cgroup).and_then(|dir| children_of(&dir, cpus, &mut budget)))?;
        Ok(LimitChain { above, own: own.unwrap_or_default() })
    }

    fn inherited_from(&mut self, cgroup: Option<&Path>) -> Result<Inherited, Error> {
        let Some(path) = cgroup else { return Inherited::above_the_top() };
        if let Some(known) = self.ancestors.get(path) {
            return Ok(known.clone());
        }
        let inherited = match Dir::open(path) {
            Ok(dir) => self.inherited_from(path.parent())?.with_limits_of(&dir)?,
            // The slice of a stopped unit may be gone too.
            Err(error) if error.is_absent() => self.inherited_from(path.parent())?,
            Err(error) if is_no_cgroup(&error) => Inherited::above_the_top()?,
            Err(error) => return Err(error),
        };
        self.ancestors.insert(path.to_owned(), inherited.clone());
        Ok(inherited)
    }
}

fn subtree(dir: &Dir, mut cpus: u64, budget: &mut usize) -> Result<Subtree, Error> {
    let limits = limits_of(dir, &mut cpus)?;
    Ok(Subtree { limits, ..children_of(dir, cpus, budget)? })
}

fn children_of(dir: &Dir, cpus: u64, budget: &mut usize) -> Result<Subtree, Error> {
    let mut tree = Subtree::default();
    for path in dir.child_paths()? {
        let Some(left) = budget.checked_sub(1) else {
            tree.has_other_processes = true;
            break;
        };
        *budget = left;
        let child = Dir::open(&path)
            .and_then(|child| child.is_populated()?.then(|| subtree(&child, cpus, budget)).transpose());
        tree.children.extend(optional(child)?.flatten());
    }
    // Unlike `cgroup.procs`, this file can be read in a threaded cgroup too.
    tree.has_other_processes |=
        tree.children.is_empty() || dir.read_with("cgroup.threads", |text| Ok(!text.is_empty()))?;
    Ok(tree)
}

/// `cpus` is the number of CPUs that the parent may use, and becomes that of this cgroup. A file is
/// missing at the top of the hierarchy, and where its controller is not enabled.
fn limits_of(dir: &Dir, cpus: &mut u64) -> Result<Vec<CgroupLimit>, Error> {
    let number = |value| Ok::<_, Error>(optional(value)?.and_then(Value::number));
    let quota = number(dir.read(File::CpuMax))?;
    // A cgroup that has given all its CPUs to partitions lists none.
    let count = |text: &str| (!text.trim().is_empty()).then(|| parse::cpu_count(text)).transpose();
    let cpuset = optional(dir.read_polled(CPUSET, count))?.flatten();
    let narrower = cpuset.filter(|count| count < cpus);
    *cpus = narrower.unwrap_or(*cpus);
    let amounts = [
        (LimitFile::CpuMax, quota.map(|quota| quota.div_ceil(CPU_PERIOD_MICROS / 1000))),
        (LimitFile::Cpuset, narrower.map(|count| count.saturating_mul(1000))),
        (LimitFile::MemoryMax, number(dir.read(File::MemoryMax))?),
        (LimitFile::MemoryHigh, number(lasting_memory_high(dir))?),
    ];
    let limit = |(file, amount): (_, Option<u64>)| {
        Some(CgroupLimit { cgroup: dir.path().to_owned(), file, amount: amount? })
    };
    Ok(amounts.into_iter().filter_map(limit).collect())
}

/// The `memory.high` of a trial or a brake is no limit of the workload's.
fn lasting_memory_high(dir: &Dir) -> Result<Value, Error> {
    if dir.read(File::MemoryHigh)? == Value::Max {
        return Ok(Value::Max);
    }
    if let Some(lifted) = dir.brake_mark()? {
        return Ok(lifted);
    }
    match dir.trial_mark()? {
        Some(mark) => Ok(mark.before),
        // A trial may have ended since the first read.
        None => dir.read(File::MemoryHigh),
    }
}
