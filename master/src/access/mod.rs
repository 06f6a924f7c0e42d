//! Who may do what. [`Access::authorize`] is the only source of [`Permit`]s, and no job or runner
//! starts without one.

mod external;
mod policy;
mod principal;
mod rules;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Config, ConfigError, Map, Packed, Value};
use tracing::warn;

use policy::Policy;
pub(crate) use principal::sudo_user;
pub use principal::{LocalUser, Principal};
use rules::{EXTERNAL_AUTH, Place, Rule};

/// The runners that only read, and that a render can wait for.
const TEMPLATE_RUNNERS: [&str; 4] = [
    "mine.get",
    "cache.grains",
    "manage.alived",
    "manage.present",
];
/// Salt's clients send this to learn whether their job still runs.
const FIND_JOB: &str = "saltutil.find_job";
/// Whoever may call this can do anything on a minion.
const ANY_COMMAND: Invocation<'_> = Invocation {
    function: "cmd.run",
    arguments: &[],
};

/// What a request would do, as far as the rules care.
#[derive(Clone, Debug)]
pub enum Action<'a> {
    /// Send a job to minions.
    SendJob {
        /// The target, for the log.
        target: String,
        /// What the minions would run.
        calls: Vec<Invocation<'a>>,
        /// Whether it names executors or a returner's settings, which can run code or write files.
        has_powerful_options: bool,
    },
    /// Learn whom this target selects.
    Select(String),
    /// Call a runner.
    CallRunner(MasterCall<'a>),
    /// Call a wheel function.
    CallWheel(MasterCall<'a>),
    /// Have a request for `peer` or `peer_run` read at all.
    ActAsPeer,
    /// Hear the events of one's own jobs.
    FollowOwnJobs,
    /// Anything else on the running master. The words follow "may not".
    Administer(&'static str),
}

/// One function of a job.
#[derive(Clone, Copy, Debug)]
pub struct Invocation<'a> {
    /// The function's name.
    pub function: &'a str,
    /// Its `arg`, as minions get it.
    pub arguments: &'a [Packed],
}

/// One call of a runner or a wheel function.
#[derive(Clone, Copy, Debug)]
pub struct MasterCall<'a> {
    /// The function's name.
    pub name: &'a str,
    /// The values that are given by position.
    pub positional: &'a [Value],
    /// The values that are given by name.
    pub keywords: &'a Map,
}

impl MasterCall<'_> {
    /// Whether any argument could make a target match pillar by a glob or a regex.
    fn may_match_pillar(&self) -> bool {
        fn is_sign(value: &Value) -> bool {
            match value {
                Value::Str(text) => {
                    matches!(text.as_str(), "pillar" | "pillar_pcre")
                        || text
                            .split(|c: char| c.is_whitespace() || c == '(')
                            .any(|word| word.starts_with(['I', 'J']) && word.contains('@'))
                }
                Value::List(members) => members.iter().any(is_sign),
                _ => false,
            }
        }
        let by_name = self.keywords.iter().map(|(_, value)| value);
        self.positional.iter().chain(by_name).any(is_sign)
    }
}

/// Arguments are left out, because they may be secrets.
impl fmt::Display for Action<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SendJob { target, calls, .. } => {
                let functions = Vec::from_iter(calls.iter().map(|call| call.function)).join(",");
                write!(f, "run {functions:.200} on '{target:.200}'")
            }
            Self::Select(target) => write!(f, "list '{target:.200}'"),
            Self::CallRunner(call) => write!(f, "call the runner {:.200}", call.name),
            Self::CallWheel(call) => write!(f, "call the wheel function {:.200}", call.name),
            Self::ActAsPeer => f.write_str("send a job or call a runner"),
            Self::FollowOwnJobs => f.write_str("listen to events"),
            Self::Administer(what) => f.write_str(what),
        }
    }
}

/// A request that needs a [`Permit`].
pub trait Guarded {
    /// What the request would do.
    fn action(&self) -> Action<'_>;
}

impl Guarded for Action<'_> {
    fn action(&self) -> Action<'_> {
        self.clone()
    }
}

/// A request that its principal may make. It holds the request, so it cannot be used for another.
#[derive(Debug)]
pub struct Permit<T> {
    principal: Principal,
    request: T,
    bounds: Bounds,
}

/// The minions that a permit reaches. Only the jobs service knows whom a target selects, so it
/// checks these. Each list has compound targets, of which one must select every minion of the job.
pub(crate) type Bounds = Vec<Vec<Arc<str>>>;

impl<T: Guarded> Permit<T> {
    pub(crate) fn principal(&self) -> &Principal {
        &self.principal
    }

    pub(crate) fn request(&self) -> &T {
        &self.request
    }

    pub(crate) fn bounds(&self) -> &Bounds {
        &self.bounds
    }

    pub(crate) fn into_request(self) -> T {
        self.request
    }

    /// Refuses the request after all, for what its selection has shown.
    pub(crate) fn refusal(&self, reason: Reason) -> Forbidden {
        Forbidden::logged(&self.principal, &self.request.action(), reason)
    }
}

/// Who was refused what, and why.
#[derive(Debug, thiserror::Error)]
#[error("{who} may not {what}: {reason}")]
pub struct Forbidden {
    who: String,
    what: String,
    pub(crate) reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Reason {
    #[error("that is for root and the master's own user")]
    NotAdministrator,
    #[error("no rule of {0} allows it")]
    NoRule(&'static str),
    #[error("publisher_acl_blacklist forbids it")]
    Blacklisted,
    #[error("executors and a returner's settings need a rule that allows cmd.run")]
    PowerfulOptions,
    #[error("no one rule covers all the minions that the target selects")]
    OutOfBounds,
    #[error("a minion can match pillar only exactly")]
    PillarPattern,
    #[error("a minion cannot have others publish")]
    Relaying,
    #[error("in pillar salt-rs supports the runners mine.get, cache.grains and manage.alived")]
    NotInTemplates,
}

impl Forbidden {
    /// Every refusal is made here, so none escapes the log.
    fn logged(principal: &Principal, action: &Action<'_>, reason: Reason) -> Self {
        let forbidden = Self {
            who: principal.to_string(),
            what: action.to_string(),
            reason,
        };
        warn!("refused: {forbidden}");
        forbidden
    }
}

impl From<Forbidden> for FleetError {
    fn from(error: Forbidden) -> Self {
        FleetErrorKind::Forbidden.because(error)
    }
}

/// The access rules of one process. By default, only root and the process's own user may do anything.
#[derive(Debug, Default)]
pub struct Access(Policy);

impl Access {
    /// The rules of `publisher_acl`, its blacklist, `external_auth`, `peer` and `peer_run`.
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Policy::from_config(config).map(Self)
    }

    /// The rules that allow more than they seem to.
    pub(crate) fn loose_rules(&self) -> &[ConfigError] {
        &self.0.findings.loose
    }

    /// The rules that are malformed, and so allow nothing.
    pub(crate) fn void_rules(&self) -> &[ConfigError] {
        &self.0.findings.void
    }

    /// The keys of `publisher_acl`, as they are written.
    pub(crate) fn publishers(&self) -> impl Iterator<Item = &str> {
        self.0.publishers.iter().map(|entry| entry.key.as_str())
    }

    /// Whether `publisher_acl` has an entry for the user called `name`.
    pub(crate) fn is_publisher(&self, name: &str) -> bool {
        self.0.publishers.iter().any(|entry| entry.is_for(name))
    }

    /// What `external_auth` lists for the user `name` of `backend`, who is in `groups`.
    pub(crate) fn external_rules(&self, backend: &str, name: &str, groups: &[&str]) -> Value {
        Value::List(self.0.external.configured(backend, name, groups))
    }

    /// Whether no rule limits `user`, the blacklist aside.
    pub(crate) fn is_administrator(&self, user: &LocalUser) -> bool {
        self.name_in_rules(user).is_none()
    }

    /// The name that `publisher_acl` knows `user` by, unless that does not bind them.
    fn name_in_rules<'a>(&self, user: &'a LocalUser) -> Option<&'a str> {
        if !user.is_root_or_own() {
            return Some(user.account());
        }
        let binds_sudo = self.0.binds_sudo && !self.0.publishers.is_empty();
        user.sudo_user().filter(|_| binds_sudo)
    }

    /// Decides whether `principal` may make `request`.
    pub fn authorize<T: Guarded>(
        &self,
        principal: &Principal,
        request: T,
    ) -> Result<Permit<T>, Forbidden> {
        let action = request.action();
        let bounds = (self.decide(principal, &action))
            .map_err(|reason| Forbidden::logged(principal, &action, reason))?;
        Ok(Permit {
            principal: principal.clone(),
            request,
            bounds,
        })
    }

    fn decide(&self, principal: &Principal, action: &Action<'_>) -> Result<Bounds, Reason> {
        if let Action::SendJob { calls, .. } = action
            && self.0.blacklist.forbids(principal, calls)
        {
            return Err(Reason::Blacklisted);
        }
        match (principal, action) {
            (Principal::LocalUser(user), _) => match self.name_in_rules(user) {
                Some(name) => {
                    decide_on_jobs(&self.0.rules_of_publisher(name), action, "publisher_acl")
                }
                None => Ok(Bounds::new()),
            },
            (Principal::External { rules, .. }, _) => {
                decide_for_external(&self.0.external.read(rules), action)
            }
            (Principal::Minion(id), _) => self.decide_for_minion(id.as_str(), action),
            (Principal::RunnerFor(_), _) => Ok(Bounds::new()),
            (Principal::PillarTemplate, Action::CallRunner(call))
                if TEMPLATE_RUNNERS.contains(&call.name) =>
            {
                Ok(Bounds::new())
            }
            (Principal::PillarTemplate, _) => Err(Reason::NotInTemplates),
        }
    }

    fn decide_for_minion(&self, id: &str, action: &Action<'_>) -> Result<Bounds, Reason> {
        match action {
            Action::SendJob { calls, .. } => {
                if calls
                    .iter()
                    .any(|call| call.function.starts_with("publish"))
                {
                    return Err(Reason::Relaying);
                }
                let rules = self.0.rules_of_peer(id);
                bounds_of(&rules, calls).ok_or(Reason::NoRule("peer"))
            }
            Action::CallRunner(call) if self.0.lets_peer_run(id, call.name) => {
                if call.may_match_pillar() {
                    return Err(Reason::PillarPattern);
                }
                Ok(Bounds::new())
            }
            Action::ActAsPeer if self.0.is_peer(id) => Ok(Bounds::new()),
            Action::ActAsPeer => Err(Reason::NoRule("peer or peer_run")),
            _ => Err(Reason::NoRule("peer_run")),
        }
    }
}

fn decide_for_external(rules: &[Rule], action: &Action<'_>) -> Result<Bounds, Reason> {
    let (kind, call) = match action {
        Action::CallRunner(call) => ("runner", call),
        Action::CallWheel(call) => ("wheel", call),
        _ => return decide_on_jobs(&Vec::from_iter(rules), action, EXTERNAL_AUTH),
    };
    if !rules.iter().any(|rule| rule.allows_on_master(kind, *call)) {
        return Err(Reason::NoRule(EXTERNAL_AUTH));
    }
    Ok(Bounds::new())
}

/// `setting` is where the `rules` come from.
fn decide_on_jobs(
    rules: &[&Rule],
    action: &Action<'_>,
    setting: &'static str,
) -> Result<Bounds, Reason> {
    let no_rule = Reason::NoRule(setting);
    match action {
        Action::CallRunner(_)
        | Action::CallWheel(_)
        | Action::ActAsPeer
        | Action::Administer(_) => Err(Reason::NotAdministrator),
        _ if rules.is_empty() => Err(no_rule),
        Action::FollowOwnJobs => Ok(Bounds::new()),
        Action::Select(_) => Ok(targets_of(rules.iter().copied()).into_iter().collect()),
        Action::SendJob {
            calls,
            has_powerful_options,
            ..
        } => {
            let mut calls = calls.clone();
            calls.retain(|call| call.function != FIND_JOB);
            let mut bounds = bounds_of(rules, &calls).ok_or(no_rule)?;
            if *has_powerful_options {
                bounds.extend(bounds_of(rules, &[ANY_COMMAND]).ok_or(Reason::PowerfulOptions)?);
            }
            Ok(bounds)
        }
    }
}

/// Where all of `calls` are allowed. It is `None` if one of them is allowed nowhere.
fn bounds_of(rules: &[&Rule], calls: &[Invocation<'_>]) -> Option<Bounds> {
    let mut bounds = Bounds::new();
    for call in calls {
        match targets_of(rules.iter().copied().filter(|rule| rule.allows(*call))) {
            Some(targets) if targets.is_empty() => return None,
            targets => bounds.extend(targets),
        }
    }
    Some(bounds)
}

/// The targets that `rules` are under, or `None` if one of them holds for every minion.
fn targets_of<'a>(rules: impl Iterator<Item = &'a Rule>) -> Option<Vec<Arc<str>>> {
    let mut targets = Vec::new();
    for rule in rules {
        match &rule.place {
            Place::EveryMinion => return None,
            Place::Minions(target) => targets.push(target.clone()),
            Place::Master(_) => {}
        }
    }
    targets.dedup();
    Some(targets)
}
