//! How old a record is.

use salt_rs_cache::Timestamp;

/// An age in seconds as people read it, such as `45s`, `12m`, `30h` or `9d`.
pub(crate) fn age_text(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// The seconds since `time`.
pub(crate) fn age_of(time: Timestamp) -> i64 {
    Timestamp::now().unix_seconds() - time.unix_seconds()
}
