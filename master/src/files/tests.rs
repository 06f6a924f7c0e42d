use salt_rs_model::{Config, Pack, python, yaml};
use salt_rs_roots::MemorySource;

use super::*;

/// A server with `settings`, in YAML, whose files each hold their own name.
fn server(settings: &str) -> (FileServer, Arc<MemorySource>) {
    let mut config = Config::default();
    for (name, value) in yaml::load(settings).unwrap().as_map().unwrap().iter() {
        config.set(name.as_str().unwrap(), value.clone());
    }
    let source = Arc::new(MemorySource::default());
    for name in ["top.sls", "web/init.sls", "web/init.sls.swp", ".git/config"] {
        source.write("base", name, name);
    }
    let settings = FileSettings::from_config(&config).unwrap();
    (FileServer::new(settings, source.clone()), source)
}

#[test]
fn a_file_comes_in_chunks_of_the_buffer_size() {
    let (files, _) = server("{file_buffer_size: 4}");
    for (offset, data) in [(0, "top."), (4, "sls"), (7, ""), (u64::MAX, "")] {
        let chunk = files.chunk("base", "./top.sls", offset).unwrap().unwrap();
        assert_eq!(chunk.name, "top.sls");
        assert_eq!(chunk.data, data.as_bytes());
    }
}

#[test]
fn a_file_is_hashed_once_for_each_version() {
    let (files, source) = server("{hash_type: sha1}");
    let digest = || files.hash("base", "top.sls").unwrap().unwrap().digest;
    assert_eq!(digest(), HashType::SHA1.hex("top.sls"));
    assert_eq!(digest(), HashType::SHA1.hex("top.sls"));
    assert_eq!(source.opens(), 1);

    source.write("base", "top.sls", "TOP.SLS");
    assert_eq!(digest(), HashType::SHA1.hex("TOP.SLS"));
}

#[test]
fn an_unknown_environment_is_empty_and_an_unreadable_file_is_an_error() {
    let (files, source) = server("{}");
    assert_eq!(
        files.list("qa", "").unwrap().files,
        Vec::<&str>::new().to_msgpack()
    );
    assert!(files.stat("qa", "top.sls").unwrap().is_none());

    source.make_unreadable("base", "top.sls");
    assert!(matches!(files.list("base", ""), Err(FileError::List(_))));
    assert!(matches!(
        files.hash("base", "top.sls"),
        Err(FileError::Lookup(_))
    ));
    assert!(matches!(
        files.chunk("base", "top.sls", 0),
        Err(FileError::Lookup(_))
    ));
}

#[test]
fn state_settings_name_the_environments_and_no_other_setting() {
    let (files, _) = server("{state_top: main.sls, redis.password: secret}");
    let settings = files.state_settings().unwrap().packed().unwrap();
    let settings = python::repr(settings.view());
    for expected in [
        "'state_top': 'main.sls'",
        "'default_top': 'base'",
        "'file_roots': {'base': []}",
    ] {
        assert!(settings.contains(expected), "{settings}");
    }
    assert!(!settings.contains("secret"), "{settings}");
}

#[test]
fn minions_that_ask_at_once_share_one_hash() {
    let (files, source) = server("{}");
    source.write("base", "large", vec![0; 16 << 20]);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| files.hash("base", "large").unwrap().unwrap());
        }
    });
    assert_eq!(source.opens(), 1);
}

#[test]
fn a_listing_is_shared_until_the_source_changes() {
    let (files, source) = server("{}");
    let list = || files.list("base", "web/").unwrap();
    assert!(Arc::ptr_eq(&list(), &list()));
    source.write("base", "web/new", "");
    let names = vec!["web/init.sls", "web/init.sls.swp", "web/new"];
    assert_eq!(list().files, names.to_msgpack());
}
