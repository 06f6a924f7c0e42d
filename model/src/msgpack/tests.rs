use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Map, Value, python};

fn repr(bytes: &[u8]) -> Result<String, MsgpackError> {
    Packed::new(bytes.to_vec()).map(|packed| python::repr(packed.view()))
}

#[test]
fn malformed_documents_are_refused_with_their_cause() {
    assert_eq!(repr(b""), Err(MsgpackError::Empty));
    assert_eq!(repr(b"\x81\xa1a"), Err(MsgpackError::Truncated));
    assert_eq!(repr(b"\x80\x00"), Err(MsgpackError::TrailingBytes));
    assert_eq!(repr(b"\xc1"), Err(MsgpackError::ReservedByte));
    assert_eq!(repr(b"\x81\x90\x01"), Err(MsgpackError::CollectionAsKey));
    assert_eq!(repr(b"\xd4\x4ex"), Err(MsgpackError::BadExtension));
    assert_eq!(repr(b"\xd4\x4f\x01"), Err(MsgpackError::BadExtension));
}

#[test]
fn a_huge_length_header_allocates_nothing() {
    for marker in [0xc6, 0xdb, 0xdd, 0xdf] {
        let header = [marker, 0xff, 0xff, 0xff, 0xff, 0x01];
        assert_eq!(repr(&header), Err(MsgpackError::Truncated));
    }
}

#[test]
fn size_and_nesting_are_limited() {
    let nested = |depth| [vec![0x91; depth], vec![0x01]].concat();
    assert!(repr(&nested(MAX_DEPTH)).is_ok());
    assert_eq!(repr(&nested(MAX_DEPTH + 1)), Err(MsgpackError::TooDeep));
    assert_eq!(repr(&nested(1_000_000)), Err(MsgpackError::TooDeep));
    let huge = Packed::new(vec![0; Packed::MAX_BYTES + 1]);
    assert_eq!(huge.err(), Some(MsgpackError::TooLarge));
}

#[test]
fn text_does_not_depend_on_how_the_driver_typed_it() {
    assert_eq!(repr(b"\xa2hi").unwrap(), "'hi'");
    assert_eq!(repr(b"\xc4\x02hi").unwrap(), "'hi'");
    assert_eq!(repr(b"\x92\xa1\xff\xa1a").unwrap(), r"[b'\xff', 'a']");
    assert_eq!(repr(b"\x92\xc4\x01\xff\xa1a").unwrap(), r"[b'\xff', 'a']");
}

#[test]
fn salts_extension_types_print_as_in_python() {
    let moment = Packed::new(&b"\xc7\x18\x4e20200102T03:04:05.000006"[..]).unwrap();
    assert_eq!(python::str(moment.view()), "2020-01-02 03:04:05.000006");
    assert_eq!(
        python::repr(moment.view()),
        "datetime.datetime(2020, 1, 2, 3, 4, 5, 6)"
    );
    assert_eq!(
        repr(b"\xc7\x18\x4e20200102T00:00:00.000000").unwrap(),
        "datetime.datetime(2020, 1, 2, 0, 0)"
    );
    assert_eq!(repr(b"\xd6\x4f\x92\xa1X\xc0").unwrap(), "<Constant.X>");
    assert_eq!(repr(b"\xd5\x05ab").unwrap(), "'ab'");
}

#[test]
fn portable_retypes_only_binary_strings() {
    let packed = Packed::new(&b"\x93\xa1a\xa1\xff\x01"[..]).unwrap();
    let portable = packed.portable().unwrap().into_bytes();
    assert_eq!(portable, &b"\x93\xa1a\xc4\x01\xff\x01"[..]);
}

#[test]
fn integers_beyond_64_bits_are_stored_as_text() {
    let packed = Value::Int(1 << 64).pack().unwrap();
    assert_eq!(packed.view().as_str(), Some("18446744073709551616"));
}

fn decode(view: View<'_>) -> Value {
    match view.node() {
        Node::Null => Value::Null,
        Node::Bool(flag) => Value::Bool(flag),
        Node::Int(number) => Value::Int(number),
        Node::Float(number) => Value::Float(number),
        Node::Str(text) => text.into(),
        Node::Bytes(bytes) => Value::Bytes(bytes.into()),
        Node::List(items) => items.map(decode).collect(),
        Node::Map(entries) => Map::from_iter(entries.map(|(k, v)| (decode(k), decode(v)))).into(),
        other => panic!("no value packs to {other:?}"),
    }
}

fn values() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        (any::<i64>(), 0..64u32).prop_map(|(n, shift)| Value::Int((n >> shift).into())),
        any::<u64>().prop_map(|n| Value::Int(n.into())),
        any::<f64>().prop_map(Value::Float),
        ".{0,90}".prop_map(Value::Str),
        (1..300usize).prop_map(|length| Value::Bytes(vec![0xff; length])),
    ];
    scalar.clone().prop_recursive(4, 64, 20, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..20).prop_map(Value::List),
            prop::collection::vec((scalar.clone(), inner), 0..20)
                .prop_map(|entries| Map::from_iter(entries).into()),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn what_rmp_writes_reads_back(value in values()) {
        prop_assert_eq!(decode(value.pack().unwrap().view()), value);
    }

    #[test]
    fn every_truncation_is_noticed(value in values(), cut in any::<prop::sample::Index>()) {
        let bytes = value.pack().unwrap().into_bytes();
        prop_assert!(Packed::new(bytes.slice(..cut.index(bytes.len()))).is_err());
    }

    #[test]
    fn a_damaged_document_is_refused_or_readable(
        value in values(),
        at in any::<prop::sample::Index>(),
        byte in any::<u8>(),
    ) {
        let mut bytes = value.pack().unwrap().into_bytes().to_vec();
        *at.get_mut(&mut bytes) = byte;
        if let Ok(packed) = Packed::new(bytes) {
            let portable = packed.portable().unwrap();
            prop_assert_eq!(python::repr(portable.view()), python::repr(packed.view()));
        }
    }
}
