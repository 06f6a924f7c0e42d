//! The arguments of `salt-key`.

use std::path::PathBuf;

use clap::Args;
use clap::builder::BoolishValueParser;
use salt_rs_fleet::keys::KeyState;

#[derive(Args, Debug)]
pub(crate) struct KeyFlags {
    #[command(flatten)]
    pub(crate) action: ActionFlags,

    /// Take only the keys in one state: accepted, denied, pending or rejected
    #[arg(long, value_name = "STATE", value_parser = state, help_heading = "Which keys")]
    #[arg(conflicts_with_all = ["include_all", "include_accepted", "include_rejected", "include_denied", "list"])]
    pub(crate) only: Option<KeyState>,
    /// Accept, reject or delete only the keys that have this fingerprint
    #[arg(long, value_name = "FINGERPRINT", help_heading = "Which keys")]
    pub(crate) fingerprint: Option<String>,
    /// Reject accepted keys too
    #[arg(long, help_heading = "Which keys")]
    pub(super) include_accepted: bool,
    /// Accept rejected keys too
    #[arg(long, help_heading = "Which keys")]
    pub(super) include_rejected: bool,
    /// Accept or reject denied keys too
    #[arg(long, help_heading = "Which keys")]
    pub(super) include_denied: bool,
    /// The first two of those
    #[arg(long, help_heading = "Which keys")]
    pub(super) include_all: bool,

    /// Do not ask first
    #[arg(short, long)]
    pub(crate) yes: bool,
    /// Print nothing about changes
    #[arg(short, long)]
    pub(crate) quiet: bool,
    /// Keep the cached data of deleted and rejected minions
    #[arg(long, value_name = "True", num_args = 0..=1, default_missing_value = "True", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub(crate) preserve_minions: Option<bool>,
    /// Where --gen-keys writes [default: .]
    #[arg(long, value_name = "DIR")]
    pub(crate) gen_keys_dir: Option<PathBuf>,
    /// The size of the key that --gen-keys makes [default: 2048]
    #[arg(long, value_name = "BITS", value_parser = clap::value_parser!(u16).range(2048..=8192))]
    pub(crate) keysize: Option<u16>,

    // These are accepted so that scripts keep working.
    #[arg(short, long, hide = true)]
    user: Option<String>,
    #[arg(long, hide = true, value_parser = BoolishValueParser::new())]
    pub(crate) rotate_aes_key: Option<bool>,
    #[arg(long, hide = true)]
    log_file: Option<PathBuf>,
    #[arg(long, hide = true)]
    log_file_level: Option<String>,

    /// Whether it was called by Salt's name, under which a glob that matches nothing is no failure.
    #[arg(skip)]
    pub(crate) is_salt_key: bool,
}

#[derive(Args, Debug)]
#[group(multiple = false)]
#[command(next_help_heading = "Actions")]
pub(crate) struct ActionFlags {
    /// List the keys in one state, or `all`, which adds the master's own
    #[arg(short, long, value_name = "STATE", value_parser = state_or_all)]
    pub(crate) list: Option<Listed>,
    /// List every key. This is the default
    #[arg(short = 'L', long)]
    list_all: bool,
    /// Accept the pending keys that match. Commas separate several globs
    #[arg(short, long, value_name = "GLOB")]
    pub(crate) accept: Option<String>,
    /// Accept every pending key
    #[arg(short = 'A', long)]
    pub(crate) accept_all: bool,
    /// Reject the pending keys that match
    #[arg(short, long, value_name = "GLOB")]
    pub(crate) reject: Option<String>,
    /// Reject every pending key
    #[arg(short = 'R', long)]
    pub(crate) reject_all: bool,
    /// Delete the keys that match, in any state
    #[arg(short, long, value_name = "GLOB")]
    pub(crate) delete: Option<String>,
    /// Delete every key
    #[arg(short = 'D', long)]
    pub(crate) delete_all: bool,
    /// Print the keys that match
    #[arg(short, long, value_name = "GLOB")]
    pub(crate) print: Option<String>,
    /// Print every key
    #[arg(short = 'P', long)]
    pub(crate) print_all: bool,
    /// Print the fingerprints of the keys that match
    #[arg(short, long, value_name = "GLOB")]
    pub(crate) finger: Option<String>,
    /// Print every fingerprint, the master's too
    #[arg(short = 'F', long)]
    pub(crate) finger_all: bool,
    /// Make NAME.pem and NAME.pub, to pre-seed a minion
    #[arg(long, value_name = "NAME")]
    pub(crate) gen_keys: Option<String>,
}

/// The value of `--list`: one state, or all of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Listed(pub(crate) Option<KeyState>);

impl KeyFlags {
    /// Whether accepting or rejecting looks at keys in `state`.
    pub(crate) fn includes(&self, state: KeyState) -> bool {
        match (self.only, state) {
            (Some(only), _) => only == state,
            (None, KeyState::Pending) => true,
            (None, KeyState::Accepted) => self.include_accepted || self.include_all,
            (None, KeyState::Rejected) => self.include_rejected || self.include_all,
            (None, KeyState::Denied) => self.include_denied,
        }
    }
}

/// Salt looks only at the first letters.
fn state(word: &str) -> Result<KeyState, &'static str> {
    let starts = [
        ("acc", KeyState::Accepted),
        ("den", KeyState::Denied),
        ("pen", KeyState::Pending),
        ("pre", KeyState::Pending),
        ("un", KeyState::Pending),
        ("rej", KeyState::Rejected),
    ];
    let found = starts
        .into_iter()
        .find(|(start, _)| word.starts_with(start));
    found
        .map(|(_, state)| state)
        .ok_or("expected accepted, denied, pending or rejected")
}

fn state_or_all(word: &str) -> Result<Listed, &'static str> {
    (word != "all").then(|| state(word)).transpose().map(Listed)
}
