//! Write times as Salt's Consul and Redis drivers store them: a msgpack integer of seconds.

use salt_rs_cache::Timestamp;

pub(crate) fn encode(time: Timestamp) -> Vec<u8> {
    rmp_serde::to_vec(&time.unix_seconds()).expect("an integer always encodes")
}

/// A damaged time is an unknown one. It does not make the value any less readable.
pub(crate) fn decode(bytes: &[u8]) -> Option<Timestamp> {
    Timestamp::from_unix_seconds(rmp_serde::from_slice(bytes).ok()?)
}
