//! Ctrl-C, which must work while the command is stuck writing to a pipe that nobody reads.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_model::Jid;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use crate::console::Console;
use crate::exit::Exit;

/// How long the command gets to end by itself, and then the note on stderr to be written.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Interrupt {
    pressed: Notify,
    jids: Mutex<Vec<Jid>>,
}

impl Interrupt {
    /// From now on, Ctrl-C ends the process: through [`pressed`](Self::pressed), or else by force.
    pub(super) fn listen() -> io::Result<Arc<Self>> {
        let interrupt = Arc::new(Self::default());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()?;
        let mut presses = {
            let _inside = runtime.enter();
            signal(SignalKind::interrupt())?
        };
        let shared = interrupt.clone();
        std::thread::Builder::new().spawn(move || {
            runtime.block_on(presses.recv());
            shared.pressed.notify_one();
            std::thread::sleep(GRACE);
            shared.exit_by_force();
        })?;
        Ok(interrupt)
    }

    pub(super) async fn pressed(&self) {
        self.pressed.notified().await;
    }

    /// A job to name, if the command cannot do that itself.
    pub(super) fn remember(&self, jid: &Jid) {
        self.jids.lock().push(jid.clone());
    }

    fn exit_by_force(&self) -> ! {
        // Stderr may be the same full pipe.
        let _ = std::thread::Builder::new().spawn(|| {
            std::thread::sleep(GRACE);
            std::process::exit(Exit::Failed.code().into());
        });
        let console = Console::default();
        for jid in self.jids.lock().iter() {
            console.line(&format!("This job's jid is: {jid}"));
        }
        console.error("interrupted");
        std::process::exit(Exit::Failed.code().into());
    }
}
