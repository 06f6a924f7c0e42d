//! The `pillar.*` runners. They need no daemon.

use salt_rs_fleet::{Arguments, FleetError, FleetErrorKind, Outcome, Status, blocking};
use salt_rs_model::{Map, MinionId, Pack, Unsupported};
use salt_rs_pillar::{Compiler, PillarError, PillarRequest};

use super::Context;

pub(super) async fn show(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    render(context, arguments, Compiler::compile).await
}

pub(super) async fn show_top(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    render(context, arguments, Compiler::top).await
}

async fn render<T: Pack + Send + 'static>(
    context: &Context<'_>,
    arguments: &Arguments,
    work: fn(&Compiler, PillarRequest) -> Result<T, PillarError>,
) -> Result<Outcome, FleetError> {
    let mut unsupported = Unsupported::new(context.config)?;
    Compiler::check_support(context.config, &mut unsupported)?;
    unsupported.refuse()?;
    context.fetch_new_remotes(Some("git_pillar")).await?;
    let host = context.template_host()?;
    let name = arguments.text("minion")?.unwrap_or_else(|| "*".into());
    let id = MinionId::new(&name).map_err(|error| arguments.error(error))?;
    let mut snapshots = host.minions.snapshots(std::slice::from_ref(&id)).await?;
    let grains = match snapshots.pop().flatten() {
        Some(known) => Map::from_iter(known.grains.view().as_map().into_iter().flatten()),
        None => {
            let note = format!("no grains are cached for {id}, so it has only 'id' and 'fqdn'");
            context.reporter.note(&note);
            Map::default().with("fqdn", id.as_str())
        }
    };
    let mut request = host.command_request(&id, grains);
    request.grains.extend(arguments.other_keywords().iter());
    request.saltenv = arguments.text("saltenv")?.or(Some("base".into()));
    request.pillarenv = arguments.text("pillarenv")?;
    let rendered = blocking(move || work(&host.compiler, request)).await;
    let rendered = rendered.map_err(|error| FleetErrorKind::Operation.because(error))?;
    Outcome::of(rendered, Status::Success)
}
