//! Fetching git remotes for a runner: by the daemon if it runs, and otherwise here.

use std::collections::BTreeMap;
use std::sync::Arc;

use salt_rs_fleet::{Arguments, FleetError, FleetErrorKind, Outcome, Status};
use salt_rs_model::{Config, ConfigError};
use salt_rs_pillar::Compiler;
use salt_rs_roots::Backends;
use salt_rs_roots::git::Remote;

use super::Context;
use crate::control::{Item, Request};
use crate::git::{Extent, FetchReport, FetchRequest, GitSettings, GitUpdater};
use crate::metrics::Metrics;

/// The remotes of gitfs, and then those of git_pillar.
pub(crate) fn git_remotes(config: &Config) -> Result<Vec<Remote>, ConfigError> {
    let of_pillar = Compiler::new(config)?.git_remotes();
    Ok([Backends::from_config(config)?.remotes(), &of_pillar].concat())
}

impl Context<'_> {
    /// The daemon is asked first, because it has the environment that its remotes are known to work in.
    pub(super) async fn fetch(
        &self,
        request: FetchRequest,
    ) -> Result<Vec<FetchReport>, FleetError> {
        let Some(replies) = self
            .client()?
            .ask_if_running(Request::Fetch(request.clone()))
            .await?
        else {
            return self.fetch_here(&request).await;
        };
        match replies.finish(self.reporter).await? {
            Some(Item::Fetched(reports)) => Ok(reports),
            _ => Err(FleetErrorKind::Outage.because("the master did not say what it fetched")),
        }
    }

    async fn fetch_here(&self, request: &FetchRequest) -> Result<Vec<FetchReport>, FleetError> {
        let settings = GitSettings::from_config(self.config)?;
        let remotes = git_remotes(self.config)?;
        let updater = GitUpdater::new(settings, remotes, Arc::default(), Metrics::new().into());
        Ok(updater.fetch(request).await)
    }

    /// Fetches the remotes of `role`, or of both, that have never been fetched. A daemon may not know them.
    pub(crate) async fn fetch_new_remotes(&self, role: Option<&str>) -> Result<(), FleetError> {
        let request = FetchRequest {
            role: role.map(String::from),
            extent: Extent::NewRemotes,
            ..FetchRequest::default()
        };
        all_fetched(&self.fetch_here(&request).await?)
    }
}

/// Fails with the cause of each fetch that did.
pub(super) fn all_fetched(reports: &[FetchReport]) -> Result<(), FleetError> {
    let failures = Vec::from_iter(reports.iter().filter_map(failure));
    if failures.is_empty() {
        return Ok(());
    }
    Err(FleetErrorKind::Outage.because(failures.join("\n")))
}

fn failure(report: &FetchReport) -> Option<String> {
    let cause = report.outcome.as_ref().err()?;
    Some(format!("cannot fetch {}: {cause}", report.remote))
}

/// `git_pillar.update`. As in Salt, a remote is `True` if it changed, `None` if not, and `False` if it failed.
pub(super) async fn update_pillar(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let request = FetchRequest {
        role: Some("git_pillar".into()),
        remotes: Vec::from_iter(arguments.text("repo")?),
        branch: arguments.text("branch")?,
        extent: Extent::Changes,
    };
    let reports = context.fetch(request).await?;
    if reports.is_empty() {
        return Err(arguments.error("ext_pillar has no such git remote"));
    }
    let mut status = Status::Success;
    for line in reports.iter().filter_map(failure) {
        context.reporter.note(&line);
        status = Status::Incomplete;
    }
    let verdict = |report: FetchReport| {
        let changed = report
            .outcome
            .map_or(Some(false), |changed| changed.then_some(true));
        (report.remote, changed)
    };
    Outcome::of_entries(
        BTreeMap::from_iter(reports.into_iter().map(verdict)),
        status,
    )
}
