//! Fits the process to the threads of many pipelines: one for each driver, and ten or more in its clients.

/// A few pipelines keep huge pages, which make a busy one faster.
const FEW_PIPELINES: usize = 4;

/// Linux may refuse either setting, which costs only memory or time.
pub fn expect_pipelines(count: usize) {
    if count > FEW_PIPELINES {
        // Each thread touches a little of many pages. As huge pages, those take over 10 MB for each pipeline.
        forgo_huge_pages();
        #[cfg(target_os = "linux")]
        linux::widen_futex_table();
    }
}

pub fn forgo_huge_pages() {
    #[cfg(target_os = "linux")]
    linux::disable_huge_pages();
}

#[cfg(target_os = "linux")]
mod linux {
    use libc::{PR_SET_THP_DISABLE, c_int, c_ulong, prctl};

    const PR_FUTEX_HASH: c_int = 78;
    const SET_SLOTS: c_ulong = 1;
    const FUTEX_SLOTS: c_ulong = 4096;
    const YES: c_ulong = 1;
    const UNUSED: c_ulong = 0;

    pub fn disable_huge_pages() {
        // SAFETY: it takes only numbers.
        unsafe { prctl(PR_SET_THP_DISABLE, YES, UNUSED, UNUSED, UNUSED) };
    }

    /// Newer kernels size a process's table of sleeping threads by its cores, and search it at each wake-up.
    pub fn widen_futex_table() {
        // SAFETY: it takes only numbers.
        unsafe { prctl(PR_FUTEX_HASH, SET_SLOTS, FUTEX_SLOTS, UNUSED, UNUSED) };
    }
}
