//! The events that a daemon fires on its master.

use salt_rs_model::Fields;

use super::MasterLink;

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
        let event = fields.with("tag", tag).with("pretag", ());
        drop(self.ask("_minion_event", move |_| event.clone()));
    }
}
