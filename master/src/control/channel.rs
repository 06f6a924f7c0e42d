//! The framing of the control socket: a length, then msgpack with named fields.

use std::io;
use std::task::Poll;

use bytes::Bytes;
use futures_util::{FutureExt, SinkExt, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

/// The daemon's first message. It changes whenever an older end could misread a newer one.
pub(crate) const VERSION: u32 = 4;
/// The largest return, and room for what goes with it.
const MAX_BYTES: usize = salt_rs_model::Packed::MAX_BYTES + (1 << 20);

pub(crate) struct Channel(Framed<UnixStream, LengthDelimitedCodec>);

impl Channel {
    pub(crate) fn new(stream: UnixStream) -> Self {
        Self(
            LengthDelimitedCodec::builder()
                .max_frame_length(MAX_BYTES)
                .new_framed(stream),
        )
    }

    /// Refuses a longer message from now on.
    pub(crate) fn limit_to(&mut self, bytes: usize) {
        self.0.codec_mut().set_max_frame_length(bytes);
    }

    /// Waits until the other end has room for `message`, and for all that was queued.
    pub(crate) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.queue(message)?;
        SinkExt::<Bytes>::flush(&mut self.0).await
    }

    /// Sends what fits at once. The rest goes out with a later message, or while waiting to receive.
    pub(crate) fn queue(&mut self, message: &impl Serialize) -> io::Result<()> {
        let bytes = rmp_serde::to_vec_named(message).map_err(io::Error::other)?;
        self.0.start_send_unpin(Bytes::from(bytes))?;
        (SinkExt::<Bytes>::flush(&mut self.0).now_or_never()).unwrap_or(Ok(()))
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.0.write_buffer().len()
    }

    /// Nothing is lost if this is dropped before it is done.
    pub(crate) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let next = std::future::poll_fn(|context| {
            match SinkExt::<Bytes>::poll_flush_unpin(&mut self.0, context) {
                Poll::Ready(Err(error)) => Poll::Ready(Some(Err(error))),
                _ => self.0.poll_next_unpin(context),
            }
        });
        let frame = next.await.ok_or(io::ErrorKind::UnexpectedEof)??;
        rmp_serde::from_slice(&frame)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}
