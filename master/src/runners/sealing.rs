//! `cache.seal` and `cache.unseal`, which must not pull the cache from under a daemon.

use salt_rs_fleet::{Arguments, FleetError, FleetErrorKind, Outcome, runners};

use super::Context;

pub(super) async fn seal(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    if context
        .client()?
        .status()
        .await?
        .is_some_and(|daemon| !daemon.seals_cache)
    {
        return Err(FleetErrorKind::Config.because(
            "the master was started without cache.encryption_key_file; set that, and restart it first",
        ));
    }
    runners::seal(&context.fleet()?, arguments).await
}

pub(super) async fn unseal(context: &Context<'_>) -> Result<Outcome, FleetError> {
    if context.client()?.status().await?.is_some() {
        return Err(FleetErrorKind::Call.because("stop every master on this cache first"));
    }
    runners::unseal(&context.fleet()?).await
}
