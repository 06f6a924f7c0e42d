//! The `fileserver.*` runners. They need no daemon.

use std::io;

use salt_rs_fleet::{Arguments, FleetError, FleetErrorKind, Outcome, Status, blocking};
use salt_rs_model::Fields;
use salt_rs_roots::{Backend, Backends, FileSource, Listing};

use super::Context;
use super::git::all_fetched;
use crate::git::{Extent, FetchRequest};

/// Which names of an environment are wanted.
#[derive(Clone, Copy)]
pub(super) enum Names {
    Files,
    Folders,
    EmptyFolders,
    Links,
}

/// The backends that the argument `backend` names. If each name starts with `-`, the configured ones
/// less those.
fn backends(context: &Context<'_>, arguments: &Arguments) -> Result<Vec<Backend>, FleetError> {
    let mut configured = Backend::configured(context.config);
    let names = arguments.list("backend")?.unwrap_or_default();
    let named = |name: &String| {
        Backend::named(name.trim_start_matches('-'))
            .ok_or_else(|| arguments.error("backend must be some of roots, gitfs and minionfs"))
    };
    let given = names.iter().map(named).collect::<Result<Vec<_>, _>>()?;
    let subtracts = names.iter().all(|name| name.starts_with('-'));
    configured.retain(|backend| given.contains(backend) != subtracts);
    Ok(configured)
}

async fn read<T: Send + 'static>(
    context: &Context<'_>,
    backends: &[Backend],
    work: impl FnOnce(&dyn FileSource) -> io::Result<T> + Send + 'static,
) -> Result<T, FleetError> {
    if backends.contains(&Backend::Gitfs) {
        context.fetch_new_remotes(Some("gitfs")).await?;
    }
    let source = Backends::of(backends, context.config)?.source();
    let result = blocking(move || work(&*source)).await;
    result.map_err(|error| FleetErrorKind::Outage.because(error))
}

pub(super) async fn environments(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let backends = backends(context, arguments)?;
    let mut names = if arguments.flag("sources")? {
        // Salt sorts its map from backends to environments, and so gives only the keys.
        backends
            .iter()
            .map(|backend| backend.name().into())
            .collect()
    } else {
        read(context, &backends, |source| source.environments()).await?
    };
    names.sort_unstable();
    Outcome::of(names, Status::Success)
}

pub(super) async fn list(
    context: &Context<'_>,
    arguments: &Arguments,
    names: Names,
) -> Result<Outcome, FleetError> {
    let environment = arguments.text("saltenv")?.unwrap_or_else(|| "base".into());
    let list = move |source: &dyn FileSource| match source.snapshot(&environment)? {
        Some(snapshot) => Ok(snapshot.list("")?),
        None => Ok(Listing::default()),
    };
    let listing = read(context, &backends(context, arguments)?, list).await?;
    let names = match names {
        Names::Files => listing.files,
        Names::Folders => listing.folders,
        Names::EmptyFolders => listing.empty_folders,
        Names::Links => return Outcome::of_entries(listing.links, Status::Success),
    };
    Outcome::of(Vec::from_iter(names), Status::Success)
}

/// Fetches gitfs, if `arguments` choose it, and returns whether it has any such remote. The other
/// backends are read afresh for each request.
async fn fetch(
    context: &Context<'_>,
    arguments: &Arguments,
    extent: Extent,
) -> Result<bool, FleetError> {
    if !backends(context, arguments)?.contains(&Backend::Gitfs) {
        return Ok(false);
    }
    let request = FetchRequest {
        role: Some("gitfs".into()),
        remotes: arguments.list("remotes")?.unwrap_or_default(),
        branch: None,
        extent,
    };
    let reports = context.fetch(request).await?;
    all_fetched(&reports)?;
    Ok(!reports.is_empty())
}

pub(super) async fn update(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let has_fetched = fetch(context, arguments, Extent::Changes).await?;
    if !has_fetched && arguments.value("remotes").is_truthy() {
        return Err(arguments.error("gitfs has no such remote"));
    }
    Outcome::of(true, Status::Success)
}

/// A copy is replaced only by a whole new one, so that no minion finds its files gone meanwhile.
pub(super) async fn clear_cache(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    if !fetch(context, arguments, Extent::Everything).await? {
        return Outcome::of("No cache was cleared", Status::Success);
    }
    let cleared = vec!["The gitfs fileserver cache was successfully cleared"];
    Outcome::of(Fields::new().with("cleared", cleared), Status::Success)
}
