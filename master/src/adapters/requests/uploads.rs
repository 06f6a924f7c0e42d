//! `_file_recv`: one chunk of `cp.push`.

use std::sync::Arc;

use salt_rs_fleet::blocking;
use salt_rs_model::View;
use salt_rs_wire::request::Request;

use super::reply::{Reply, RequestError};
use crate::auth::{VerifiedMinion, VerifiedRequest};
use crate::files::{Upload, Uploads};

pub(super) async fn take(
    uploads: &Uploads,
    minion: &VerifiedMinion,
    verified: &Arc<VerifiedRequest>,
) -> Result<Reply, RequestError> {
    let uploads = uploads.clone();
    let id = minion.id().clone();
    let own = verified.clone();
    let write = move || {
        let upload =
            read(&own.request).ok_or(RequestError::Incomplete("a path, a place or data"))?;
        Ok(uploads.receive(&id, &upload)?)
    };
    // The first chunk, sent again by anyone who saw it, would cut the file short.
    (verified.once(async { blocking(write).await }, RequestError::FailedBefore)).await?;
    Ok(Reply::of(true))
}

fn read(request: &Request) -> Option<Upload<'_>> {
    let path = request.get("path")?.as_list()?;
    Some(Upload {
        path: path.map(View::as_str).collect::<Option<_>>()?,
        size: request.get("size").and_then(View::as_int).unwrap_or(0),
        offset: request.get("loc")?.as_int()?,
        data: request.get("data")?.as_bytes()?,
    })
}
