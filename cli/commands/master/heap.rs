//! Returning freed memory to the system.
//!
//! glibc gives threads heaps of their own, and shrinks each only from its end. Work moves between
//! threads, so left alone every heap grows to its own peak, and the more cores the larger the master.

use std::ffi::c_int;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(10);

// SAFETY: this is the signature in glibc's `malloc.h`. Any thread may call it, with any `pad`.
#[expect(unsafe_code, reason = "the standard library has no such call")]
unsafe extern "C" {
    safe fn malloc_trim(pad: usize) -> c_int;
}

pub(super) async fn keep_trimmed() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        // It waits for each heap's lock in turn.
        _ = tokio::task::spawn_blocking(|| malloc_trim(0)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn anonymous_mib() -> usize {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let mut words = (status.split_whitespace()).skip_while(|word| *word != "RssAnon:");
        words.nth(1).unwrap().parse::<usize>().unwrap() >> 10
    }

    #[tokio::test(start_paused = true)]
    async fn memory_freed_between_live_blocks_goes_back() {
        let mut blocks: Vec<_> = (0..4096).map(|_| Some(vec![1_u8; 64 << 10])).collect();
        for run in blocks.chunks_mut(16) {
            run[1..].fill(None);
        }
        let before = anonymous_mib();
        _ = tokio::time::timeout(INTERVAL * 2, keep_trimmed()).await;
        let after = anonymous_mib();
        // 240 MiB were freed. The margin is for the tests that share this process.
        assert!(after + 120 < before, "from {before} to {after} MiB");
        std::hint::black_box(blocks);
    }
}
