//! The name of a job.

use std::fmt;
use std::sync::atomic::{AtomicI64, Ordering};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::Pack;

const DIGITS: usize = 20;

/// A job's id: when it was sent, in UTC, as `YYYYMMDDhhmmssffffff`. Under Salt's `unique_jid` that is
/// followed by `_` and a process id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Jid(String);

/// The text is not a jid.
#[derive(Debug, thiserror::Error)]
#[error("a jid is 20 digits, such as 20261225080714615476")]
pub struct InvalidJid;

impl Jid {
    /// Checks the form of `text`.
    pub fn new(text: &str) -> Result<Self, InvalidJid> {
        let (time, process) = text.split_once('_').unwrap_or((text, "0"));
        let is_number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        let fits = time.len() == DIGITS && (1..=DIGITS).contains(&process.len());
        if !(fits && is_number(time) && is_number(process)) {
            return Err(InvalidJid);
        }
        Ok(Self(text.into()))
    }

    /// A jid that this process has not given before, even if the clock steps back.
    pub fn generate() -> Self {
        static NEXT: AtomicI64 = AtomicI64::new(0);
        NEXT.fetch_max(Timestamp::now().as_microsecond(), Ordering::Relaxed);
        let time = Timestamp::from_microsecond(NEXT.fetch_add(1, Ordering::Relaxed));
        Self(
            time.unwrap_or_default()
                .strftime("%Y%m%d%H%M%S%6f")
                .to_string(),
        )
    }

    /// The jid as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// When the job was sent, if the digits are a time.
    pub fn time(&self) -> Option<Timestamp> {
        let text = format!("{}.{}", &self.0[..14], &self.0[14..DIGITS]);
        let civil = jiff::civil::DateTime::strptime("%Y%m%d%H%M%S%.f", text).ok()?;
        TimeZone::UTC.to_timestamp(civil).ok()
    }
}

impl TryFrom<String> for Jid {
    type Error = InvalidJid;

    fn try_from(text: String) -> Result<Self, InvalidJid> {
        Self::new(&text)
    }
}

impl fmt::Display for Jid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Pack for Jid {
    fn pack_into(&self, out: &mut Vec<u8>) {
        self.0.pack_into(out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_digits_make_a_jid() {
        let time = Jid::new("20261225080714615476_812").unwrap().time();
        assert_eq!(time.unwrap().to_string(), "2026-12-25T08:07:14.615476Z");
        assert_eq!(Jid::new("99999999999999999999").unwrap().time(), None);
        let bad = "|req|2026122508071461547|20261225080714615476_|2026122508071461/../|２0261225080714615476";
        for text in bad.split('|') {
            assert!(Jid::new(text).is_err(), "{text}");
        }
    }

    #[test]
    fn generated_jids_rise() {
        let jids = Vec::from_iter((0..1000).map(|_| Jid::generate()));
        assert!(jids.is_sorted_by(|a, b| a < b));
        assert!(jids.iter().all(|jid| Jid::new(jid.as_str()).is_ok()));
    }
}
