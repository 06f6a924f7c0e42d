//! Reading a cache whose driver only Python Salt has.

use std::path::PathBuf;

use salt_rs_cache::{Address, Bank, Location, Timestamp};
use salt_rs_model::{Config, Fields, MinionId, Value, View, python};
use salt_rs_python::{Call, HOW_TO_SET_UP, Host, Interpreter, Role};

use super::spool::Spool;
use crate::storage::layout::Layout;
use crate::{FleetError, FleetErrorKind, blocking};

/// All that a driver holds, and each record that it could not read, with the cause.
pub(super) struct Contents {
    pub(super) spool: Spool,
    pub(super) unreadable: Vec<(String, String)>,
}

/// Reads `bank`, or else every bank, of the driver `name`. Some drivers list no child banks, so those of
/// the minions `ids` are asked for by name.
pub(super) async fn read(
    config: &Config,
    name: &str,
    bank: Option<&Bank>,
    ids: &[MinionId],
) -> Result<Contents, FleetError> {
    let Some(interpreter) = Interpreter::from_config(config)? else {
        return Err(FleetErrorKind::Call.because(format!(
            "no backend is called '{name}', and Salt's own drivers need Python Salt; {HOW_TO_SET_UP}"
        )));
    };
    let location = Location::new(name, "the address that Python Salt uses");
    let unspooled =
        |error| FleetErrorKind::Operation.in_context("cannot use the temporary folder", error);
    let folder = tempfile::tempdir().map_err(unspooled)?;
    let role = Role::Master {
        modules: Vec::new(),
        socket: PathBuf::new(),
        switches_user: false,
    };
    let host = Host::new(interpreter, config, role, folder.path())?;
    let arguments = Fields::new()
        .with("name", name)
        .with("only", bank.map(Bank::as_str))
        .with("ids", ids);
    let mut contents = Contents {
        spool: Spool::new(location).map_err(unspooled)?,
        unreadable: Vec::new(),
    };
    let context = format!("cannot read the {name} cache");
    blocking(move || {
        let mut spooling = Ok(());
        let call = Call::new("drivers.read", arguments).within(host.timeout);
        let call = call.answering(|_, batch| {
            for record in batch.as_list().into_iter().flatten() {
                if spooling.is_ok() {
                    spooling = contents.add(record);
                }
            }
            Value::Null
        });
        let reading = host.start().and_then(|mut child| child.call(call));
        reading.map_err(|error| FleetErrorKind::Outage.in_context(context, error))?;
        spooling.map(|()| contents).map_err(unspooled)
    })
    .await
}

impl Contents {
    fn add(&mut self, record: View<'_>) -> std::io::Result<()> {
        let [bank, key] =
            ["bank", "key"].map(|part| record.get(part).map(python::str).unwrap_or_default());
        let mut fail = |cause: &dyn std::fmt::Display| {
            let cause = format!("its source is unreadable: {cause}");
            self.unreadable.push((format!("{bank}/{key}"), cause));
        };
        match (
            Address::new(&bank, &key),
            record.get("value").and_then(View::as_bytes),
        ) {
            (Err(error), _) => fail(&error),
            (_, None) => fail(&record.text("error").unwrap_or_default()),
            (Ok(address), Some(value)) => {
                let time = record.get("updated").and_then(View::as_int);
                let time = time.and_then(Timestamp::from_unix_seconds);
                // Outside the minions' banks, a record with no time would pass for another program's.
                let is_of_minion = [Layout::Salt3006, Layout::Salt3008]
                    .iter()
                    .any(|it| it.identify(&address).is_some());
                let time = time.or_else(|| (!is_of_minion).then(Timestamp::now));
                self.spool.add(address, value, time)?;
            }
        }
        Ok(())
    }
}
