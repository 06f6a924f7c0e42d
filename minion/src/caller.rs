//! `salt-rs call`: one function, here and now.

use std::sync::Arc;

use salt_rs_model::{Config, Fields, Jid, Map, Pack, Value};
use salt_rs_process::{Control, Signal};
use salt_rs_settings::Program;
use tracing::warn;

use crate::blocking::blocking;
use crate::error::{Failed, Unavailable};
use crate::functions::{self, Context, Failure, Reply};
use crate::jobs::listing;
use crate::link::{Authenticator, LinkError, Remote};
use crate::source::Source;
use crate::state::Minion;
use crate::{MinionError, refresh_request, unsupported};

/// How a call differs from the usual.
#[derive(Debug, Default)]
pub struct CallOptions {
    /// The master is not sent the result.
    pub is_unreported: bool,
}

/// A minion for one call. Without a master it opens no socket and needs no daemon.
pub struct Caller {
    minion: Arc<Minion>,
    is_reported: bool,
}

impl Caller {
    /// Checks the config. Nothing is contacted yet.
    pub fn new(config: Config, options: CallOptions) -> Result<Self, MinionError> {
        unsupported::refuse(&config, Program::Call)?;
        Ok(Self {
            minion: Minion::new(config)?.into(),
            is_reported: !options.is_unreported,
        })
    }

    /// `arguments` are a job's, as [`args::from_words`](salt_rs_model::args::from_words) gives them.
    /// If `stop` resolves, the function and its children are killed.
    pub async fn run(
        self,
        function: &str,
        arguments: Vec<Value>,
        stop: impl Future<Output = ()>,
    ) -> Result<Reply, MinionError> {
        let control = Arc::<Control>::default();
        let work = async {
            let remote = if self.minion.settings.has_master {
                Some(self.reach_any().await?)
            } else {
                None
            };
            let function = function.to_owned();
            let control = control.clone();
            blocking(move || self.call(remote, &function, &arguments, &control)).await
        };
        tokio::select! {
            outcome = work => outcome,
            () = stop => {
                control.signal(Signal::KILL);
                Err(Failed::Interrupted { function: function.into() }.into())
            }
        }
    }

    async fn reach_any(&self) -> Result<Arc<Remote>, MinionError> {
        let authenticator = Authenticator::new(self.minion.clone())?;
        let mut problem = None;
        for master in authenticator.settings.groups.iter().flatten() {
            if let Some(problem) = &problem {
                warn!("{problem}");
            }
            problem = Some(match authenticator.reach(master).await {
                Ok(remote) => return Ok(remote),
                Err(LinkError::SignIn(problem)) => problem,
                Err(source) => {
                    let master = master.to_string();
                    Unavailable::Unreachable { master, source }.into()
                }
            });
        }
        Err(problem.unwrap_or_else(|| Unavailable::NoMaster.into()))
    }

    fn call(
        &self,
        remote: Option<Arc<Remote>>,
        function: &str,
        arguments: &[Value],
        control: &Control,
    ) -> Result<Reply, MinionError> {
        let source = &Source::new(&self.minion, remote);
        let jid = Jid::generate();
        let job = Map::default()
            .with("fun", function)
            .with("pid", std::process::id() as usize)
            .with("jid", jid.as_str())
            .with("tgt", "salt-call");
        let _listed =
            (!functions::is_instant(function)).then(|| listing::add(&self.minion, &jid, &job));
        let context = Context {
            minion: &self.minion,
            source,
            control,
            job: &job,
        };
        let reply =
            functions::run(context, function, arguments).map_err(|failure| match failure {
                Failure::Unknown | Failure::Disabled | Failure::UnknownToPython(_) => {
                    MinionError::NoSuchFunction(failure.in_function(function).into())
                }
                Failure::Failed(why) => MinionError::Failed(why),
                _ => MinionError::Failed(failure.in_function(function).into()),
            })?;
        if functions::is_refresh(function) {
            refresh_request::send(&self.minion.settings).map_err(Failed::RefreshRequest)?;
        }
        if source.has_master() && self.is_reported {
            let result = Fields::new()
                .with("jid", "req")
                .with("fun", function)
                .with("fun_args", arguments)
                .with("return", &reply.value)
                .with("retcode", reply.retcode)
                .with("success", reply.retcode == 0)
                .with_some("out", reply.outputter.as_ref());
            let sent = result
                .packed()
                .map_err(std::io::Error::other)
                .and_then(|_| source.tell("_return", result));
            if let Err(error) = sent {
                warn!("the result has not reached the job cache: {error}");
            }
        }
        Ok(reply)
    }
}
