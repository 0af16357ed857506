//! Checks of what the kernel offers.

use std::fs;

use procfs::KernelVersion;

use super::finding::{Finding, bad, good, warning};

pub(super) fn version() -> Finding {
    let version = KernelVersion::current().map(|version| (version.major, version.minor));
    version.map_or_else(|why| warning(format!("its version cannot be read: {why}")), kernel)
}

fn kernel((major, minor): (u8, u8)) -> Finding {
    let name = format!("Linux {major}.{minor}");
    match (major, minor) {
        old if old < (5, 14) => bad(format!("{name} has no cgroup.kill. Upgrade to 5.14 or later")),
        old if old < (5, 19) => warning(format!(
            "{name} cannot reclaim cache on request, so cache can block a memory decrease. Upgrade to 5.19 or later"
        )),
        old if old < (6, 12) => {
            warning(format!("on {name} a trial can miss a very short spike. 6.12 and later catch it"))
        }
        _ => good(name),
    }
}

pub(super) fn pressure() -> Finding {
    match fs::read("/proc/pressure/memory") {
        Ok(_) => good("the kernel reports it"),
        Err(_) => warning(
            "the kernel reports none, so top shows none and a trial judges thrashing by faults alone. Boot with psi=1",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::render::style::Tone;

    #[test]
    fn an_old_kernel_is_judged_by_what_it_lacks() {
        let tones = [(4, 19), (5, 14), (6, 1), (6, 12), (7, 0)].map(|version| kernel(version).tone);
        assert!(tones == [Tone::Bad, Tone::Warning, Tone::Warning, Tone::Good, Tone::Good]);
    }
}
