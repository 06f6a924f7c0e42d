//! The events that a daemon fires on its master.

use salt_rs_model::Fields;

use tracing::warn;

use super::MasterLink;

pub(super) const MOST_QUEUED_EVENTS: usize = 10_000;

impl MasterLink {
    pub(super) fn announce_start(&self) {
        let minion = &self.authenticator.minion;
        let settings = self.settings();
        let id = minion.id();
        let time = jiff::Timestamp::now().strftime("%a %b %e %H:%M:%S %Y");
        let grains = minion.grains();
        let names = &settings.start_event_grains;
        let shown = Fields::from_iter(
            names
                .iter()
                .filter_map(|name| Some((name, grains.view().get(name)?))),
        );
        let event = Fields::new()
            .with("data", format!("Minion {id} started at {time}"))
            .with_some("grains", (!names.is_empty()).then_some(shown));
        if settings.fires_legacy_start_event {
            self.fire("minion_start", event.clone());
        }
        self.fire(&format!("salt/minion/{id}/start"), event);
    }

    /// Queues an event. `fields` has its `data`.
    pub(crate) fn fire(&self, tag: &str, fields: Fields) {
        self.queue_request("_minion_event", fields.with("tag", tag).with("pretag", ()));
    }

    /// Queues an event from Python Salt, unless so many wait that the master must be down.
    pub(crate) fn queue_event(&self, load: Fields) {
        let Ok(place) = self.room_for_events.clone().try_acquire_owned() else {
            return warn!("dropped an event: {MOST_QUEUED_EVENTS} are waiting for the master");
        };
        drop(self.ask("_minion_event", move |_| {
            let _until_sent = &place;
            load.clone()
        }));
    }

    /// Queues a request whose answer nobody waits for.
    pub(crate) fn queue_request(&self, command: &'static str, load: Fields) {
        drop(self.ask(command, move |_| load.clone()));
    }
}
