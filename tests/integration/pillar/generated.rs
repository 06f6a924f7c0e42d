//! Templates made from seeds, through salt-rs and through Python Salt.
//!
//! `SALT_RS_TEMPLATE_SEEDS=20000` tries more of them.

use std::fs;

use salt_rs_model::{MinionId, json, yaml};
use salt_rs_pillar::{Compiler, PillarRequest};

use super::GRAINS;
use crate::support::{Master, Python, repo_path};

const SEEDS: &str = "400";

/// The pillar as one line of JSON.
fn render(master: &Master, compiler: &Compiler, sls: &str) -> Result<String, String> {
    master.write("pillars/top.sls", format!("base: {{'*': [{sls}]}}"));
    let grains = yaml::load(&fs::read_to_string(repo_path(GRAINS)).unwrap()).unwrap();
    let id = MinionId::new("web1").unwrap();
    let pillar = compiler.compile(PillarRequest::new(id, grains.as_map().unwrap().clone()));
    let pillar = pillar.map_err(|error| error.to_string())?;
    let style = json::Style {
        indent: None,
        sorts_keys: false,
    };
    let mut line = Vec::new();
    json::write(&mut line, pillar.view(), style).unwrap();
    Ok(String::from_utf8(line).unwrap())
}

#[test]
#[ignore = "needs Python Salt"]
fn a_generated_template_gives_what_salt_gives_or_an_error() {
    let master = Master::new("");
    let folder = master.path("").display().to_string();
    let seeds = std::env::var("SALT_RS_TEMPLATE_SEEDS").unwrap_or_else(|_| SEEDS.into());
    let arguments = [&format!("{folder}/pillars"), "0", &seeds];
    let names = Python::Salt3008.script("generate_templates.py", &arguments);
    let names = Vec::from_iter(names.stdout.lines());

    let grains = repo_path(GRAINS).display().to_string();
    let arguments = [&[&grains, "files", &folder], &names[..]].concat();
    let [old, new] = [Python::Salt3006, Python::Salt3008]
        .map(|python| python.script("render_pillar.py", &arguments).stdout);

    let compiler = Compiler::new(&master.config()).unwrap();
    let mut same = 0;
    let mut refused = Vec::new();
    let mut differences = Vec::new();
    for (name, (old, new)) in names.iter().zip(old.lines().zip(new.lines())) {
        match render(&master, &compiler, name) {
            Ok(ours) if ours == old || ours == new => same += 1,
            Err(why) if why.contains(", line ") && [old, new].contains(&"null") => {}
            Err(why) if why.contains(", line ") => refused.push(why),
            ours => {
                let text = fs::read_to_string(master.path(&format!("pillars/{name}.sls")));
                differences.push(format!(
                    "{name}: {}  Salt:    {new}\n  salt-rs: {ours:?}\n",
                    text.unwrap()
                ));
            }
        }
    }
    println!("{same} the same, and {} refused", refused.len());
    assert!(differences.is_empty(), "{}", differences.concat());
    // A renderer that refused everything would show no differences.
    assert!(same > names.len() * 3 / 4, "only {same} are the same");
    assert!(refused.len() < names.len() / 20, "{}", refused.join("\n"));
}
