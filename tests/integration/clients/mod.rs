//! Salt's own clients, and users other than root.

mod credentials;
mod python;
mod retries;
mod users;

use salt_rs_model::{Packed, python::repr};
use salt_rs_wire::Role;

use crate::support::{Connection, Master, packed};

impl Master {
    /// The key of the user who runs the tests.
    fn client_key(&self) -> String {
        std::fs::read_to_string(self.path("cache/.root_key")).unwrap()
    }

    /// Sends a command in the clear, and gives the answer as Python would print it.
    fn clear(&self, load: &str) -> String {
        let answer = Connection::open(self, Role::Requester).exchange(envelope(load).as_bytes());
        repr(answer.unwrap().view())
    }
}

/// `load` is the entries of a map, in YAML.
fn envelope(load: &str) -> Packed {
    packed(&format!("{{enc: clear, version: 3, load: {{{load}}}}}"))
}
