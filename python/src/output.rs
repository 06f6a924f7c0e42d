//! What a child prints, which goes to the log.

use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{error, info, warn};

/// A longer line is cut.
const MAX_LINE_BYTES: u64 = 8 << 10;
/// It stands on both sides of the level, in a line of Salt's log.
const MARK: char = '\x1f';
const LONGEST_WAIT_FOR_END: Duration = Duration::from_millis(200);

pub(crate) struct Output {
    pub(crate) pipe: Arc<PipeReader>,
    last_line: Arc<Mutex<String>>,
    reader: JoinHandle<io::Result<()>>,
}

impl Output {
    pub(crate) fn log(pipe: PipeReader) -> io::Result<Self> {
        let pipe = Arc::new(pipe);
        let last_line = Arc::<Mutex<String>>::default();
        let read = {
            let pipe = pipe.clone();
            let last_line = last_line.clone();
            move || log_lines(&pipe, &last_line)
        };
        Ok(Self {
            reader: Builder::new().spawn(read)?,
            pipe,
            last_line,
        })
    }

    /// The last thing that a child printed before it died, which is often the cause.
    pub(crate) fn last_words(&self) -> String {
        let start = Instant::now();
        while !self.reader.is_finished() && start.elapsed() < LONGEST_WAIT_FOR_END {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.last_line.lock().clone()
    }

    pub(crate) fn forget(&self) {
        self.last_line.lock().clear();
    }
}

fn log_lines(pipe: &PipeReader, last_line: &Mutex<String>) -> io::Result<()> {
    let mut pipe = BufReader::new(pipe);
    let mut bytes = Vec::new();
    while (&mut pipe)
        .take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut bytes)?
        > 0
    {
        if bytes.last() != Some(&b'\n') {
            pipe.skip_until(b'\n')?;
        }
        let line = String::from_utf8_lossy(&bytes);
        let record = line
            .split_once(MARK)
            .and_then(|(_, rest)| rest.split_once(MARK));
        match record.map(|(level, text)| (level.parse().unwrap_or(0), text.trim_end())) {
            Some((40.., text)) => error!("Python: {text}"),
            Some((30.., text)) => warn!("Python: {text}"),
            Some((_, text)) => info!("Python: {text}"),
            None if line.trim().is_empty() => {}
            None => {
                info!("Python printed: {}", line.trim_end());
                *last_line.lock() = line.trim().into();
            }
        }
        bytes.clear();
    }
    Ok(())
}
