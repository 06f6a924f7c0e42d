//! The framing of the control socket: a length, then msgpack with named fields.

use std::io;

use futures_util::{SinkExt, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

/// The first message each way. It changes whenever an older end could misread a newer one.
pub(super) const VERSION: u32 = 1;
/// The largest return, and room for what goes with it.
const MAX_BYTES: usize = salt_rs_model::Packed::MAX_BYTES + (1 << 20);

pub(super) struct Channel(Framed<UnixStream, LengthDelimitedCodec>);

impl Channel {
    pub(super) fn new(stream: UnixStream) -> Self {
        Self(
            LengthDelimitedCodec::builder()
                .max_frame_length(MAX_BYTES)
                .new_framed(stream),
        )
    }

    pub(super) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let bytes = rmp_serde::to_vec_named(message).map_err(io::Error::other)?;
        self.0.send(bytes::Bytes::from(bytes)).await
    }

    /// Nothing is lost if this is dropped before it is done.
    pub(super) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let frame = self.0.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        rmp_serde::from_slice(&frame)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}
