//! What a peer can get wrong.

use salt_rs_model::MsgpackError;

/// Why some bytes are not the message that was expected. None of these quotes the message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum WireError {
    #[error("it does not speak {0}; do both ends have the same 'transport'?")]
    OtherProtocol(&'static str),
    #[error("it broke the framing: {0}")]
    Framing(&'static str),
    #[error("a message is larger than the limit of {} KiB", .0 >> 10)]
    TooLarge(usize),
    #[error("a message is unreadable: {0}")]
    Msgpack(#[from] MsgpackError),
    #[error("a message has no valid '{0}'")]
    Field(&'static str),
    #[error("a message is sealed with another key")]
    WrongKey,
    #[error("a signature does not verify")]
    BadSignature,
    #[error("an answer belongs to another request")]
    WrongNonce,
    #[error("it asks for an unknown {0} algorithm")]
    Algorithm(&'static str),
    #[error("an RSA operation failed")]
    Rsa,
}
