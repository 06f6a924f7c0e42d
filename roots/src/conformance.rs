//! The promises of [`FileSource`], as tests that every source passes.

use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;

use crate::{FileSource, Snapshot};

/// A source under test, with a way to change it. It may have only the environments `qa` and `base`.
pub(crate) trait Fixture {
    fn write(&self, environment: &str, name: &str, contents: &str);
    fn make_unreadable(&self, environment: &str, name: &str);
    fn source(&self) -> &dyn FileSource;

    /// The environments, in the order that the source was given them or sorts them into.
    fn environments(&self) -> [&str; 2] {
        ["qa", "base"]
    }
}

/// Declares every test of the suite, each with a new fixture.
macro_rules! suite {
    ($fixture:expr) => {
        $crate::conformance::suite!($fixture;
            environments_keep_their_order_and_their_own_files,
            a_file_has_a_plain_name_a_size_and_contents,
            what_is_no_file_is_absent,
            no_name_leads_outside,
            a_prefix_is_text_and_not_a_folder,
            a_new_snapshot_shows_an_edit_under_another_version,
            what_cannot_be_read_is_an_error
        );
    };
    ($fixture:expr; $($name:ident),*) => {$(
        #[test]
        fn $name() {
            let fixture = $fixture;
            $crate::conformance::seed(&fixture);
            $crate::conformance::$name(&fixture);
        }
    )*};
}
pub(crate) use suite;

pub(crate) fn seed(fixture: &dyn Fixture) {
    fixture.write("qa", "top.sls", "of qa");
    for name in ["top.sls", "web/init.sls", "web/conf/site", "website"] {
        fixture.write("base", name, name);
    }
}

fn base(fixture: &dyn Fixture) -> Arc<dyn Snapshot> {
    let snapshot = fixture.source().snapshot("base");
    snapshot.expect("base is readable").expect("base exists")
}

/// The text of a file, or `None` if it or its environment is absent.
pub(crate) fn read(source: &dyn FileSource, environment: &str, name: &str) -> Option<String> {
    let snapshot = source.snapshot(environment).unwrap()?;
    let file = snapshot.stat(name).unwrap()?;
    Some(std::io::read_to_string(file.open().unwrap()).unwrap())
}

pub(crate) fn joined<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    Vec::from_iter(names.into_iter().map(String::as_str)).join(" ")
}

pub(crate) fn environments_keep_their_order_and_their_own_files(fixture: &dyn Fixture) {
    let source = fixture.source();
    assert_eq!(source.environments().unwrap(), fixture.environments());
    assert_eq!(read(source, "qa", "top.sls").unwrap(), "of qa");
    assert_eq!(read(source, "base", "top.sls").unwrap(), "top.sls");
    assert_eq!(read(source, "qa", "website"), None);
    assert!(source.snapshot("other").unwrap().is_none());
    assert!(!base(fixture).origins().is_empty());
}

pub(crate) fn a_file_has_a_plain_name_a_size_and_contents(fixture: &dyn Fixture) {
    let base = base(fixture);
    let file = base.stat("./web//init.sls").unwrap().unwrap();
    assert_eq!(file.name, "web/init.sls");
    assert_eq!(file.size, 12);
    assert!(file.description.contains("init.sls"), "{file:?}");
    assert_eq!(file.stat.mode & 0o170000, 0o100000);

    let mut contents = file.open().unwrap();
    let mut end = String::new();
    contents.seek(SeekFrom::Start(4)).unwrap();
    contents.read_to_string(&mut end).unwrap();
    assert_eq!(end, "init.sls");
}

pub(crate) fn what_is_no_file_is_absent(fixture: &dyn Fixture) {
    let too_long = "x".repeat(5000);
    for name in ["missing", "web", "top.sls/x", "", ".", &too_long] {
        assert_eq!(read(fixture.source(), "base", name), None, "{name}");
    }
}

pub(crate) fn no_name_leads_outside(fixture: &dyn Fixture) {
    let source = fixture.source();
    let description = base(fixture).stat("top.sls").unwrap().unwrap().description;
    for name in [
        "../qa/top.sls",
        "web/../top.sls",
        "/top.sls",
        "top.sls\0",
        &description,
    ] {
        assert_eq!(read(source, "base", name), None, "{name}");
    }
    for environment in ["base/../qa", "..", ".", "", "/"] {
        assert_eq!(read(source, environment, "top.sls"), None, "{environment}");
    }
    assert!(base(fixture).list("../qa").unwrap().files.is_empty());
}

pub(crate) fn a_prefix_is_text_and_not_a_folder(fixture: &dyn Fixture) {
    for (prefix, files, folders) in [
        (
            "",
            "top.sls web/conf/site web/init.sls website",
            "web web/conf",
        ),
        (
            "/web/",
            "web/conf/site web/init.sls website",
            "web web/conf",
        ),
        ("web/c", "web/conf/site", "web/conf"),
        ("db", "", ""),
    ] {
        let listing = base(fixture).list(prefix).unwrap();
        assert_eq!(joined(&listing.files), files, "{prefix}");
        assert_eq!(joined(&listing.folders), folders, "{prefix}");
    }
}

pub(crate) fn a_new_snapshot_shows_an_edit_under_another_version(fixture: &dyn Fixture) {
    let version = || base(fixture).stat("website").unwrap().unwrap().version;
    let before = version();
    fixture.write("base", "website", "WEBSITE");
    assert_eq!(
        read(fixture.source(), "base", "website").unwrap(),
        "WEBSITE"
    );
    assert!(before.is_none() || version() != before);
}

pub(crate) fn what_cannot_be_read_is_an_error(fixture: &dyn Fixture) {
    fixture.make_unreadable("base", "web/broken");
    let base = base(fixture);
    let error = base.stat("web/broken").unwrap_err().to_string();
    assert!(error.contains("web/broken"), "{error}");

    let partial = base.list("web/").unwrap_err();
    assert_eq!(
        joined(&partial.readable.files),
        "web/conf/site web/init.sls website"
    );
    assert_eq!(partial.errors.len(), 1);
    assert!(partial.errors[0].to_string().contains("web/broken"));
    assert_eq!(joined(&base.list("top").unwrap().files), "top.sls");
}
