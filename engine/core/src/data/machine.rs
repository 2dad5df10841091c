//! How much memory this process may have, and how much of that an engine takes by default.

use std::sync::LazyLock;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// What a process needs before it has any rows, mostly for the stacks of its threads.
const RESERVE: u64 = 24 << 20;

/// The rest is for a transaction as it is read and applied, for readers, and for the allocator's own gaps.
const PERCENT: u64 = 55;

/// The default of the limit `memory_bytes`.
pub(super) static SAFE_SHARE: LazyLock<usize> = LazyLock::new(|| {
    let limits = system_limits().into_iter().chain(process_limits()).flatten();
    let least = limits.filter(|limit| *limit > 0).min().unwrap_or(u64::MAX);
    let share = (least - RESERVE.min(least / 2)) / 100 * PERCENT;
    usize::try_from(share).unwrap_or(usize::MAX / 2)
});

/// The machine's memory, and the limit of this process's cgroup.
fn system_limits() -> [Option<u64>; 2] {
    let Ok(mut system) = System::new() else { return [None, None] };
    system.refresh_memory();
    let cgroup = sysinfo::get_current_pid().ok().and_then(|id| {
        let this = ProcessesToUpdate::Some(&[id]);
        system.refresh_processes_specifics(this, false, ProcessRefreshKind::nothing());
        system.process(id)?.cgroup_limits()
    });
    [Some(system.total_memory()), cgroup.map(|limits| limits.total_memory)]
}

/// The limits on its data and on its addresses.
#[cfg(unix)]
fn process_limits() -> [Option<u64>; 2] {
    [rlimit::Resource::DATA, rlimit::Resource::AS].map(|resource| resource.get_soft().ok())
}

#[cfg(not(unix))]
fn process_limits() -> [Option<u64>; 2] {
    [None, None]
}
