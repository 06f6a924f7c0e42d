//! Waiting for a lock on a file, but not for ever: a frozen holder must not collect all our threads.

use std::fs::{File, TryLockError};
use std::io;
use std::time::{Duration, Instant};

/// The lock is held until the file is dropped. Giving up is the error `WouldBlock`.
pub(crate) fn acquire(
    file: File,
    attempt: fn(&File) -> Result<(), TryLockError>,
    timeout: Duration,
) -> io::Result<File> {
    let deadline = Instant::now() + timeout;
    loop {
        match attempt(&file) {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(1))
            }
            Err(error) => return Err(error.into()),
            Ok(()) => return Ok(file),
        }
    }
}
