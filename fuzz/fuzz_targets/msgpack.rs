//! Msgpack documents: the checker, the scanner, reading in place, and the writers.
#![no_main]

use libfuzzer_sys::fuzz_target;
use salt_rs_fuzz::writers::check_writers;
use salt_rs_model::{MsgpackError, Node, Pack, Packed, Scanner, Value, View, python};

fuzz_target!(|bytes: &[u8]| {
    let scanned = Scanner::default().scan(bytes);
    assert_eq!(scanned, scan_byte_by_byte(bytes));

    // The checker refuses more than the scanner, but the two must agree on where a document ends.
    let is_whole = scanned == Ok(Some(bytes.len()));
    match Packed::new(bytes.to_vec()) {
        Ok(document) => {
            assert!(is_whole, "the scanner says {scanned:?}");
            check_document(&document);
        }
        Err(_) => check_refusal(bytes, scanned),
    }
});

fn scan_byte_by_byte(bytes: &[u8]) -> Result<Option<usize>, MsgpackError> {
    let mut scanner = Scanner::default();
    for end in 1..=bytes.len() {
        if let Some(length) = scanner.scan(&bytes[..end])? {
            return Ok(Some(length));
        }
    }
    Ok(None)
}

/// A valid document with more bytes after it is refused for that reason.
fn check_refusal(bytes: &[u8], scanned: Result<Option<usize>, MsgpackError>) {
    if let Ok(Some(length)) = scanned
        && Packed::new(bytes[..length].to_vec()).is_ok()
    {
        let refusal = Packed::new(bytes.to_vec());
        assert_eq!(refusal, Err(MsgpackError::TrailingBytes));
    }
}

fn check_document(document: &Packed) {
    let view = document.view();
    assert_eq!(view.to_msgpack(), document.as_bytes());
    check_members(document, view);
    check_writers(view);

    let portable = document.portable().expect("retyping text keeps it valid");
    assert_eq!(python::repr(portable.view()), python::repr(view));
    assert_eq!(portable.portable().as_ref(), Ok(&portable));

    let value = Value::from(view);
    let packed = value.pack().expect("a value that was read can be stored");
    assert_eq!(Value::from(packed.view()), value);
}

/// Each member, at every depth, is a valid document by itself.
fn check_members(document: &Packed, value: View<'_>) {
    Packed::new(document.share(value).into_bytes()).expect("a member is a document");
    match value.node() {
        Node::List(items) => {
            for item in items {
                check_members(document, item);
            }
        }
        Node::Map(entries) => {
            for (key, member) in entries {
                check_members(document, key);
                check_members(document, member);
            }
        }
        _ => {}
    }
}
