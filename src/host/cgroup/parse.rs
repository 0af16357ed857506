//! The text formats of cgroup files.

use super::TrialMark;
use crate::model::{CpuBandwidth, MemoryUsage, Value};

pub fn number(text: &str) -> Result<u64, String> {
    text.trim().parse().map_err(|_| format!("{:?} is not a number", text.trim()))
}

pub fn value(text: &str) -> Result<Value, String> {
    if text.trim() == "max" { Ok(Value::Max) } else { number(text).map(Value::Number) }
}

/// `cpu.max` as the quota that would give the same share of a period of `period` microseconds.
pub fn cpu_quota(text: &str, period: u64) -> Result<Value, String> {
    let malformed = || format!("{:?} is not a quota and a period", text.trim());
    let (quota, own_period) = text.trim().split_once(' ').ok_or_else(malformed)?;
    let own_period = number(own_period)?;
    match value(quota)? {
        Value::Max => Ok(Value::Max),
        Value::Number(quota) => CpuBandwidth { quota, period: own_period }
            .quota_per(period)
            .map(Value::Number)
            .ok_or_else(malformed),
    }
}

/// One entry of a file of `key value` lines. Other keys are ignored.
pub fn optional_key(text: &str, key: &str) -> Result<Option<u64>, String> {
    let entry = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
    entry.map(|text| number(text).map_err(|why| format!("{key}: {why}"))).transpose()
}

pub fn key(text: &str, key: &str) -> Result<u64, String> {
    optional_key(text, key)?.ok_or_else(|| format!("it has no line for {key}"))
}

/// The parts of usage that `memory.stat` gives. `total` and `swapped` are in other files.
pub fn memory_stat(text: &str) -> Result<MemoryUsage, String> {
    let (anonymous, shared) = (key(text, "anon")?, key(text, "shmem")?);
    let lazily_freed = lazily_freed(text)?.min(anonymous);
    let anonymous = anonymous - lazily_freed;
    let kernel = match optional_key(text, "kernel")? {
        Some(all) => all.saturating_sub(key(text, "slab_reclaimable")?),
        // Linux before 5.18 has no `kernel` line, so its parts are added up.
        None => sum(text, &["kernel_stack", "pagetables", "percpu", "slab_unreclaimable"])?,
    };
    // Locked anonymous and shared pages leave the anon lists, and are counted already.
    let on_anon_lists = key(text, "active_anon")?.saturating_add(key(text, "inactive_anon")?);
    let locked_and_counted = anonymous.saturating_add(shared).saturating_sub(on_anon_lists);
    Ok(MemoryUsage {
        anonymous,
        shared,
        locked: key(text, "unevictable")?.saturating_sub(locked_and_counted),
        kernel: kernel.saturating_add(key(text, "sock")?),
        dirty: key(text, "file_dirty")?.saturating_add(key(text, "file_writeback")?),
        huge_pages: optional_key(text, "hugetlb")?.unwrap_or(0),
        lazily_freed,
        ..MemoryUsage::default()
    })
}

/// `MADV_FREE` moves a page from the anon lists to the file lists, and it still counts in `anon`. A page that
/// the kernel is working on is on no list, so only what is missing from one side and extra on the other counts.
fn lazily_freed(text: &str) -> Result<u64, String> {
    let missing = sum(text, &["anon", "shmem"])?
        .saturating_sub(sum(text, &["active_anon", "inactive_anon", "unevictable"])?);
    let extra = sum(text, &["active_file", "inactive_file", "shmem"])?.saturating_sub(key(text, "file")?);
    Ok(missing.min(extra))
}

/// The part of `memory.current` that `memory.stat` explains. It is `None` if the file has a line for huge pages,
/// since then nothing large is left out.
pub fn total_without_huge_pages(text: &str) -> Result<Option<u64>, String> {
    if optional_key(text, "hugetlb")?.is_some() {
        return Ok(None);
    }
    // A kernel without the line `kernel` is too old to charge huge pages.
    let Some(kernel) = optional_key(text, "kernel")? else { return Ok(None) };
    Ok(Some(sum(text, &["anon", "file", "sock"])?.saturating_add(kernel)))
}

fn sum(text: &str, keys: &[&str]) -> Result<u64, String> {
    keys.iter().try_fold(0_u64, |sum, name| key(text, name).map(|bytes| sum.saturating_add(bytes)))
}

/// From `memory.stat`: the bytes that have a place in swap and also count as anonymous or shared.
pub fn mapped_and_swapped(text: &str) -> Result<u64, String> {
    // A kernel without swap has no such line.
    let Some(in_both) = optional_key(text, "swapcached")?.filter(|&bytes| bytes > 0) else { return Ok(0) };
    let on_anon_lists = key(text, "active_anon")?.saturating_add(key(text, "inactive_anon")?);
    let unmapped = on_anon_lists.saturating_sub(key(text, "anon")?.saturating_add(key(text, "shmem")?));
    Ok(in_both.saturating_sub(unmapped))
}

/// From a pressure file: the microseconds in which no process could run.
pub fn full_stall(text: &str) -> Result<u64, String> {
    let line = text.lines().find_map(|line| line.strip_prefix("full ")).ok_or("it has no line for full")?;
    number(
        line.split(' ')
            .find_map(|field| field.strip_prefix("total="))
            .ok_or("its line for full has no total")?,
    )
}

/// The text holds the `memory.high` from before a trial, and then the one during it.
pub fn trial_mark(text: &str) -> Result<TrialMark, String> {
    let (before, limit) = text.split_once(' ').ok_or_else(|| format!("{text:?} is not two values"))?;
    Ok(TrialMark { before: value(before)?, limit: number(limit)? })
}

/// How many CPUs a list such as `0-3,8` names.
pub fn cpu_count(text: &str) -> Result<u64, String> {
    text.trim().split(',').try_fold(0_u64, |count, range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let span =
            number(last)?.checked_sub(number(first)?).ok_or_else(|| format!("{range:?} runs backwards"))?;
        Ok(count.saturating_add(span).saturating_add(1))
    })
}

/// Parses `cgroup.procs`. A process in another pid namespace shows as 0, which to `kill` and to
/// `cgroup.procs` would mean the caller, so it is left out.
pub fn pids(text: &str) -> Result<Vec<i32>, String> {
    let parse = |line: &str| line.parse::<i32>().map_err(|_| format!("{line:?} is not a pid"));
    text.lines().map(parse).filter(|pid| !matches!(pid, Ok(..=0))).collect()
}

/// From a pressure file: `avg10` of the line `some`.
pub fn recent_pressure(text: &str) -> Result<f32, String> {
    let average =
        text.lines().find_map(|line| line.strip_prefix("some avg10=")?.split(' ').next()?.parse().ok());
    average.ok_or_else(|| "it has no average of ten seconds".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAT: &str = "anon 1000\nfile 9000\nkernel 700\nkernel_stack 10\npagetables 20\npercpu 30\nsock 5\n\
        shmem 200\nanon_thp 7\ninactive_anon 600\nactive_anon 500\nunevictable 130\ninactive_file 8000\nactive_file 770\n\
        slab_reclaimable 400\nslab_unreclaimable 40\nfile_dirty 8\nfile_writeback 1\nfrom_a_later_kernel x\n";

    #[test]
    fn pinned_memory_counts_each_page_once() {
        let usage = memory_stat(STAT).unwrap();
        assert_eq!(
            usage,
            MemoryUsage {
                anonymous: 1000,
                shared: 200,
                locked: 30,
                kernel: 305,
                dirty: 9,
                ..Default::default()
            }
        );
        assert_eq!(memory_stat(&STAT.replace("kernel 700\n", "")).unwrap().kernel, 105);
    }

    #[test]
    fn lazily_freed_pages_are_not_pinned_and_pages_on_no_list_are() {
        let on_no_list = STAT.replace("inactive_anon 600", "inactive_anon 100");
        let freed = on_no_list.replace("inactive_file 8000", "inactive_file 8500");
        let [before, on_no_list, freed] = [STAT, &on_no_list, &freed].map(|text| memory_stat(text).unwrap());
        assert_eq!((on_no_list.anonymous, on_no_list.lazily_freed), (1000, 0));
        assert_eq!(freed.pinned(), before.pinned() - 500);
    }

    #[test]
    fn huge_pages_are_pinned() {
        let with_line = format!("{STAT}hugetlb 4000\n");
        assert_eq!(memory_stat(&with_line).unwrap().pinned(), memory_stat(STAT).unwrap().pinned() + 4000);
        assert_eq!([STAT, &with_line].map(total_without_huge_pages), [Ok(Some(10_705)), Ok(None)]);
    }

    #[test]
    fn a_page_that_is_in_memory_and_in_swap_counts_once() {
        let stat =
            |on_lists| format!("anon 100\nshmem 0\nswapcached 30\ninactive_anon {on_lists}\nactive_anon 0\n");
        assert_eq!([100, 110, 140].map(|bytes| mapped_and_swapped(&stat(bytes))), [Ok(30), Ok(20), Ok(0)]);
        assert_eq!(mapped_and_swapped(STAT), Ok(0));
    }

    #[test]
    fn pressure_is_the_total_of_the_full_line() {
        assert_eq!(full_stall("some avg10=9.00 total=70\nfull avg10=1.00 avg60=0.10 total=12\n"), Ok(12));
        assert!(full_stall("some avg10=9.00 total=70\n").is_err());
    }

    #[test]
    fn a_missing_or_damaged_figure_is_never_zero() {
        assert_eq!(memory_stat("").unwrap_err(), "it has no line for anon");
        assert_eq!(
            memory_stat(&STAT.replace("shmem 200", "shmem -1")).unwrap_err(),
            "shmem: \"-1\" is not a number"
        );
        for text in ["", "\n", "12x", "18446744073709551616"] {
            assert!(value(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_quota_is_read_against_its_own_period() {
        assert_eq!(cpu_quota("25000 50000\n", 100_000), Ok(Value::Number(50_000)));
        assert_eq!(cpu_quota("17592186044415 100000\n", 100_000), Ok(Value::Number(17_592_186_044_415)));
        assert_eq!(cpu_quota("max 100000\n", 100_000), Ok(Value::Max));
        for text in ["max", "1000 0", "1000 max"] {
            assert!(cpu_quota(text, 100_000).is_err(), "{text}");
        }
    }

    #[test]
    fn lists_are_read_whole() {
        assert_eq!(cpu_count("0-3,8\n"), Ok(5));
        assert!(cpu_count("3-0").is_err());
        assert_eq!(pids("7\n0\n9\n"), Ok(vec![7, 9]));
        assert!(pids("7\nx\n").is_err());
    }
}
