//! The wheel functions: `key.*` and `minions.connected`, with Salt's shapes.

use std::path::PathBuf;

use salt_rs_fleet::keys::KeyState;
use salt_rs_fleet::{Arguments, FleetError, FleetErrorKind, Outcome, Status, blocking};
use salt_rs_model::{Config, HashType, Map, MinionId, Value};
use salt_rs_targeting::NamePattern;
use salt_rs_wire::PrivateKey;

use super::Context;
use super::registry::{Runner, runner};
use crate::control::announce_key_changes;
use crate::keys::{self, Changes, Key, KeyAction, Keys};

const MASTER_KEY: &str = "master.pub";

/// The wheel functions, in the order of the manual.
pub(super) static ALL: &[Runner] = &[
    runner("key.list_all", "", "Every key, by state.", |context, _| {
        Box::pin(list(context, "all".into()))
    }),
    runner(
        "key.list",
        "match",
        "The keys that are accepted, unaccepted, rejected or denied, or all.",
        |context, arguments| {
            Box::pin(async { list(context, arguments.required_text("match")?).await })
        },
    ),
    runner(
        "key.glob_match",
        "match",
        "The keys whose ids match a glob.",
        |context, arguments| Box::pin(matching(context, arguments)),
    ),
    runner(
        "key.name_match",
        "match",
        "Another name for key.glob_match.",
        |context, arguments| Box::pin(matching(context, arguments)),
    ),
    runner(
        "key.accept",
        "match [include_rejected] [include_denied]",
        "Accept the pending keys that match a glob.",
        |context, arguments| Box::pin(change(context, arguments, KeyAction::Accept)),
    ),
    runner(
        "key.accept_dict",
        "match [include_rejected] [include_denied]",
        "Accept the keys in a map such as {minions_pre: [web1]}.",
        |context, arguments| Box::pin(change(context, arguments, KeyAction::Accept)),
    ),
    runner(
        "key.reject",
        "match [include_accepted] [include_denied]",
        "Reject the pending keys that match a glob.",
        |context, arguments| Box::pin(change(context, arguments, KeyAction::Reject)),
    ),
    runner(
        "key.reject_dict",
        "match [include_accepted] [include_denied]",
        "Reject the keys in such a map.",
        |context, arguments| Box::pin(change(context, arguments, KeyAction::Reject)),
    ),
    runner(
        "key.delete",
        "match",
        "Delete the keys that match a glob.",
        |context, arguments| Box::pin(change(context, arguments, KeyAction::Delete)),
    ),
    runner(
        "key.delete_dict",
        "match",
        "Delete the keys in such a map.",
        |context, arguments| Box::pin(change(context, arguments, KeyAction::Delete)),
    ),
    runner(
        "key.print",
        "match",
        "The text of the keys that match a glob.",
        |context, arguments| Box::pin(texts(context, arguments)),
    ),
    runner(
        "key.key_str",
        "match",
        "Another name for key.print.",
        |context, arguments| Box::pin(texts(context, arguments)),
    ),
    runner(
        "key.finger",
        "match [hash_type]",
        "The fingerprints of the keys that match a glob.",
        |context, arguments| Box::pin(fingerprints(context, arguments)),
    ),
    runner(
        "key.finger_master",
        "[hash_type]",
        "The fingerprint of the master's key.",
        |context, arguments| {
            Box::pin(async { own_key(context, &with_hash_type(context, arguments)?, true) })
        },
    ),
    runner(
        "key.master_key_str",
        "",
        "The text of the master's public key.",
        |context, _| Box::pin(async { own_key(context, context.config, false) }),
    ),
    runner(
        "key.gen",
        "[id_] [keysize]",
        "A new key pair, which is not stored.",
        |_, arguments| Box::pin(async { pair(&generate(arguments).await?) }),
    ),
    runner(
        "key.gen_accept",
        "id_ [keysize] [force]",
        "A new key pair, whose public half is accepted. It is {} if the id has a key, unless forced.",
        |context, arguments| Box::pin(generate_accepted(context, arguments)),
    ),
    runner(
        "key.gen_keys",
        "[keydir] [keyname] [keysize]",
        "Write a new key pair to a folder, and give its fingerprint.",
        |context, arguments| Box::pin(async { write_pair(context.config, arguments) }),
    ),
    runner(
        "minions.connected",
        "",
        "The minions that are connected.",
        |context, _| Box::pin(super::manage::connected(context)),
    ),
];

/// What Salt's answers call each state.
fn label(state: KeyState) -> &'static str {
    match state {
        KeyState::Accepted => "minions",
        KeyState::Pending => "minions_pre",
        KeyState::Rejected => "minions_rejected",
        KeyState::Denied => "minions_denied",
    }
}

/// The keys that are `wanted`, by state, and in each without regard to case.
async fn find(keys: &Keys<'_>, wanted: impl Fn(&Key) -> bool) -> Result<Vec<Key>, FleetError> {
    let mut found = Vec::new();
    for state in KeyState::ALL {
        let mut ids = keys.list(state).await?;
        ids.sort_by_cached_key(|id| id.as_str().to_lowercase());
        found.extend(ids.into_iter().map(|id| (state, id)).filter(&wanted));
    }
    Ok(found)
}

/// `keys`, which are grouped by state, as a map from each state to what `describe` makes of its keys.
fn by_state<T>(keys: &[(Key, T)], describe: impl Fn(&[(Key, T)]) -> Value) -> Map {
    let groups = keys.chunk_by(|((a, _), _), ((b, _), _)| a == b);
    groups
        .map(|group| (label(group[0].0.0), describe(group)))
        .collect()
}

fn names(keys: Vec<Key>) -> Map {
    let keys = Vec::from_iter(keys.into_iter().map(|key| (key, ())));
    by_state(&keys, |group| {
        group.iter().map(|((_, id), ())| id.as_str()).collect()
    })
}

fn details(keys: &[(Key, String)]) -> Map {
    by_state(keys, |group| {
        Map::from_iter(
            group
                .iter()
                .map(|((_, id), text)| (id.as_str(), text.as_str())),
        )
        .into()
    })
}

fn globs(arguments: &Arguments) -> Result<impl Fn(&str) -> bool, FleetError> {
    let globs = arguments
        .list("match")?
        .ok_or_else(|| arguments.missing("match"))?;
    let patterns = Vec::from_iter(globs.iter().map(|glob| NamePattern::glob(glob)));
    Ok(move |name: &str| patterns.iter().any(|pattern| pattern.matches(name)))
}

async fn list(context: &Context<'_>, wanted: String) -> Result<Outcome, FleetError> {
    let keys = Keys::new(context.config, context.keys()?)?;
    let states: &[_] = match wanted.get(..3).unwrap_or(&wanted) {
        "acc" => &[KeyState::Accepted],
        "pre" | "una" | "un" => &[KeyState::Pending],
        "rej" => &[KeyState::Rejected],
        "den" => &[KeyState::Denied],
        "all" => &KeyState::ALL,
        _ => {
            return Err(FleetErrorKind::Call
                .because("match must be accepted, unaccepted, rejected, denied or all"));
        }
    };
    let mut lists = Map::from_iter(
        states
            .iter()
            .map(|state| (label(*state), Value::List(Vec::new()))),
    );
    lists.extend(names(
        find(&keys, |(state, _)| states.contains(state)).await?,
    ));
    if states.len() > 1 {
        lists.insert(
            "local",
            Value::from_iter(keys.local()?.into_iter().map(|(name, _)| name)),
        );
    }
    Outcome::of(lists, Status::Success)
}

async fn matching(context: &Context<'_>, arguments: &Arguments) -> Result<Outcome, FleetError> {
    let keys = Keys::new(context.config, context.keys()?)?;
    let matches = globs(arguments)?;
    Outcome::of(
        names(find(&keys, |(_, id)| matches(id.as_str())).await?),
        Status::Success,
    )
}

async fn matching_texts(
    keys: &Keys<'_>,
    arguments: &Arguments,
) -> Result<Vec<(Key, String)>, FleetError> {
    let matches = globs(arguments)?;
    let mut texts = Vec::new();
    for key in find(keys, |(_, id)| matches(id.as_str())).await? {
        let text = keys.text(&key).await?;
        texts.push((key, text));
    }
    Ok(texts)
}

async fn texts(context: &Context<'_>, arguments: &Arguments) -> Result<Outcome, FleetError> {
    let keys = Keys::new(context.config, context.keys()?)?;
    Outcome::of(
        details(&matching_texts(&keys, arguments).await?),
        Status::Success,
    )
}

fn with_hash_type(context: &Context<'_>, arguments: &Arguments) -> Result<Config, FleetError> {
    let mut config = context.config.clone();
    if let Some(name) = arguments.text("hash_type")? {
        config.set("hash_type", name);
    }
    Ok(config)
}

async fn fingerprints(context: &Context<'_>, arguments: &Arguments) -> Result<Outcome, FleetError> {
    let config = with_hash_type(context, arguments)?;
    let keys = Keys::new(&config, context.keys()?)?;
    let mut found = matching_texts(&keys, arguments).await?;
    for (_, text) in &mut found {
        *text = keys.fingerprint(text);
    }
    let mut all = details(&found);
    let matches = globs(arguments)?;
    let own = keys.local()?.into_iter().filter(|(name, _)| matches(name));
    let own = Map::from_iter(own.map(|(name, text)| (name, keys.fingerprint(&text))));
    all.extend((!own.is_empty()).then_some(("local", own)));
    Outcome::of(all, Status::Success)
}

fn own_key(
    context: &Context<'_>,
    config: &Config,
    as_fingerprint: bool,
) -> Result<Outcome, FleetError> {
    let keys = Keys::new(config, context.keys()?)?;
    let own = keys
        .local()?
        .into_iter()
        .find(|(name, _)| name == MASTER_KEY);
    let (_, text) =
        own.ok_or_else(|| FleetErrorKind::Operation.because("the master has no key yet"))?;
    let shown = if as_fingerprint {
        keys.fingerprint(&text)
    } else {
        text
    };
    Outcome::of(
        Map::default().with("local", Map::default().with(MASTER_KEY, shown)),
        Status::Success,
    )
}

/// `match` is globs, or a map from states to ids. The answer is where those keys are afterwards.
async fn change(
    context: &Context<'_>,
    arguments: &Arguments,
    action: KeyAction,
) -> Result<Outcome, FleetError> {
    let keys = Keys::new(context.config, context.keys()?)?;
    let mut found = match arguments.value("match") {
        Value::Map(lists) => {
            let is_listed = |(state, id): &Key| {
                let mut ids = lists.at(label(*state)).into_iter().flat_map(Value::members);
                ids.any(|listed| listed.scalar_text().as_deref() == Some(id.as_str()))
            };
            find(&keys, is_listed).await?
        }
        _ => {
            let matches = globs(arguments)?;
            find(&keys, |(_, id)| matches(id.as_str())).await?
        }
    };
    let mut ids = Vec::from_iter(found.iter().map(|(_, id)| id.clone()));
    ids.sort_unstable();
    let mut included = vec![KeyState::Pending];
    for state in [KeyState::Accepted, KeyState::Rejected, KeyState::Denied] {
        if action == KeyAction::Delete || arguments.flag(&format!("include_{}", state.name()))? {
            included.push(state);
        }
    }
    found.retain(|(state, _)| included.contains(state));
    let mut changed = Vec::from_iter(found.iter().map(|(_, id)| id));
    changed.sort_unstable();
    if action == KeyAction::Accept
        && let Some([id, _]) = changed.array_windows().find(|[a, b]| a == b)
    {
        return Err(arguments.error(format!("{id} has two keys to accept")));
    }
    let (changes, outcome) = keys
        .change(action, &keys.look_at(&found).await?, |_| {})
        .await;
    outcome.and(announce(context, changes).await)?;
    let after = find(&keys, |(_, id)| ids.binary_search(id).is_ok()).await?;
    Outcome::of(names(after), Status::Success)
}

async fn announce(context: &Context<'_>, changes: Changes) -> Result<(), FleetError> {
    announce_key_changes(changes, context.config, context.drivers, context.reporter).await
}

fn key_size(arguments: &Arguments) -> Result<usize, FleetError> {
    let bits = arguments
        .text("keysize")?
        .map_or(Some(2048), |text| text.parse().ok());
    (bits.filter(|bits| (2048..=8192).contains(bits)))
        .ok_or_else(|| arguments.error("keysize must be from 2048 to 8192"))
}

async fn generate(arguments: &Arguments) -> Result<PrivateKey, FleetError> {
    let bits = key_size(arguments)?;
    let key = blocking(move || PrivateKey::generate(bits)).await;
    key.map_err(|error| FleetErrorKind::Operation.because(error))
}

fn pair(key: &PrivateKey) -> Result<Outcome, FleetError> {
    let private = key
        .to_pem()
        .map_err(|error| FleetErrorKind::Operation.because(error))?;
    let pair = Map::default()
        .with("priv", private.as_str())
        .with("pub", key.public().to_pem());
    Outcome::of(pair, Status::Success)
}

async fn generate_accepted(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let id =
        MinionId::new(&arguments.required_text("id_")?).map_err(|error| arguments.error(error))?;
    let is_forced = arguments.flag("force")?;
    let key = generate(arguments).await?;
    let keys = Keys::new(context.config, context.keys()?)?;
    let Some(changes) = keys
        .accept_new(&id, key.public().to_pem(), is_forced)
        .await?
    else {
        return Outcome::of(Map::default(), Status::Success);
    };
    announce(context, changes).await?;
    pair(&key)
}

fn write_pair(config: &Config, arguments: &Arguments) -> Result<Outcome, FleetError> {
    let folder = arguments
        .text("keydir")?
        .map_or_else(|| config.pki_dir(), |dir| Ok(PathBuf::from(dir)))?;
    let name = arguments
        .text("keyname")?
        .unwrap_or_else(|| "minion".into());
    let name = MinionId::new(&name).map_err(|error| arguments.error(error))?;
    let key = keys::generate_pair(config, &folder, name.as_str(), key_size(arguments)?)?;
    Outcome::of(
        key.public().fingerprint(HashType::from_config(config)?),
        Status::Success,
    )
}
