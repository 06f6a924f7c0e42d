//! Asking new subscriptions whose they are, no faster than the master can take the answers.

use std::sync::Arc;

use crate::auth::SignIns;
use crate::delivery::Publisher;

const PROBES_PER_TURN: usize = 16;

/// After a restart, a probe makes a 3006 minion sign in. So probes wait in the queue for sign-ins, and
/// slow down as soon as that grows.
pub(crate) async fn keep_probing(publisher: Arc<Publisher>, sign_ins: Arc<SignIns>) {
    loop {
        publisher.subscribers().wait_for_probes().await;
        sign_ins.wait_in_queue().await;
        publisher.send_probes(PROBES_PER_TURN).await;
    }
}
