//! `salt`: the execution functions that a template may call. None runs a command or reads a file.

use std::path::Path;
use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr};
use minijinja::{State, Value};
use salt_rs_model::{self as model, Map};
use salt_rs_targeting::{TargetKind, Verdict, filter_by, in_subnet};
use tracing::{debug, error, info, warn};

use super::call::{self, Builtin, Call};
use super::collections::{follow, is_list, traverse};
use super::methods::is_mapping;
use super::values::{self, dict, from_data, list, to_data};
use super::{Result, formats, opts, problem};

type Args<'a, 's, 'e> = Call<'a, 's, 'e>;

macro_rules! log {
    ($name:literal, $level:ident) => {
        ($name, "message", |call| {
            $level!("{}: {}", call.state.name(), call.text("message")?);
            Ok(true.into())
        })
    };
}

const FUNCTIONS: &[Builtin] = &[
    ("grains.get", "key default? delimiter ordered", |call| {
        get(&[call.globals()?.grains_of_functions()], call)
    }),
    ("grains.items", "", |call| {
        dict(values::entries(call.globals()?.grains_of_functions())?)
    }),
    ("grains.item", "*", |call| {
        item(call.globals()?.grains_of_functions(), call)
    }),
    ("grains.has_value", "key", |call| {
        Ok(traverse(call.globals()?.grains_of_functions(), call)?
            .is_some()
            .into())
    }),
    (
        "grains.filter_by",
        "lookup_dict grain merge default base",
        |call| {
            choose(
                call.globals()?.grains_of_functions(),
                call.optional_str("grain")?.unwrap_or("os_family"),
                call,
            )
        },
    ),
    (
        "pillar.get",
        "key default? merge merge_nested_lists delimiter",
        pillar_get,
    ),
    ("pillar.item", "*", |call| {
        item(&call.globals()?.pillar, call)
    }),
    (
        "pillar.filter_by",
        "lookup_dict pillar merge default base",
        |call| choose(&call.globals()?.pillar, call.str("pillar")?, call),
    ),
    ("config.get", "key default? delimiter", |call| {
        let globals = call.globals()?;
        let (opts, delimiter) = (
            opts::of(&globals),
            call.optional_str("delimiter")?.unwrap_or(":"),
        );
        let key = call.text("key")?;
        // This is where a default of Salt's that we lack becomes an error.
        values::valid(&opts.get_attr(key.split(delimiter).next().unwrap_or_default())?)?;
        get(
            &[&opts, globals.grains_of_functions(), &globals.pillar],
            call,
        )
    }),
    log!("log.debug", debug),
    log!("log.info", info),
    log!("log.warning", warn),
    log!("log.error", error),
    log!("log.critical", error),
    log!("log.exception", error),
    ("network.ip_in_subnet", "ip_addr cidr", |call| {
        let addresses = if call.value("ip_addr")?.as_str().is_some() {
            vec![call.value("ip_addr")?.clone()]
        } else {
            call.items("ip_addr")?
        };
        let within = |address: &Value| {
            in_subnet(&values::text(address)?, &call.text("cidr")?)
                .ok_or_else(|| problem("it is not an IP address"))
        };
        Ok(addresses
            .iter()
            .map(within)
            .find(|found| !matches!(found, Ok(false)))
            .transpose()?
            .is_some()
            .into())
    }),
    ("file.file_exists", "path", |call| {
        Ok(Path::new(call.str("path")?).is_file().into())
    }),
    ("file.directory_exists", "path", |call| {
        Ok(Path::new(call.str("path")?).is_dir().into())
    }),
    ("hashutil.base64_b64encode", "instr", formats::encode),
    ("hashutil.base64_b64decode", "instr", formats::decode),
    ("hashutil.md5_digest", "instr", |call| {
        formats::digest(call, "md5")
    }),
    ("hashutil.sha256_digest", "instr", |call| {
        formats::digest(call, "sha256")
    }),
    ("hashutil.sha512_digest", "instr", |call| {
        formats::digest(call, "sha512")
    }),
    ("match.glob", "tgt minion_id", |call| {
        matches(TargetKind::Glob, call)
    }),
    ("match.pcre", "tgt minion_id", |call| {
        matches(TargetKind::Regex, call)
    }),
    ("match.list", "tgt minion_id", |call| {
        matches(TargetKind::List, call)
    }),
    ("match.grain", "tgt", |call| {
        matches(TargetKind::Grain, call)
    }),
    ("match.grain_pcre", "tgt", |call| {
        matches(TargetKind::GrainRegex, call)
    }),
    ("match.ipcidr", "tgt", |call| {
        matches(TargetKind::Subnet, call)
    }),
    ("match.compound", "tgt minion_id", |call| {
        matches(TargetKind::Compound, call)
    }),
    (
        "slsutil.merge",
        "obj_a obj_b strategy renderer merge_lists",
        |call| {
            if !matches!(
                call.optional_str("strategy")?,
                None | Some("smart" | "recurse")
            ) {
                return Err(problem(
                    "salt-rs supports only the strategies smart and recurse here",
                ));
            }
            let mut merged = map(call, "obj_a")?;
            merged.merge(map(call, "obj_b")?, call.flag("merge_lists"));
            Ok(values::from_map(&merged))
        },
    ),
    ("match.filter_by", "lookup tgt_type minion_id", |call| {
        let kind = TargetKind::from_name(call.optional_str("tgt_type")?.unwrap_or("compound"))
            .ok_or_else(|| problem("there is no such tgt_type"))?;
        for (target, entry) in values::entries(call.value("lookup")?)? {
            if is_match(kind, &target, call)? {
                return Ok(entry);
            }
        }
        Ok(follow(call.value("lookup")?, "default", ":")?.into())
    }),
    ("slsutil.update", "dest upd", |call| {
        update(call.value("dest")?, call.value("upd")?, false)
    }),
    ("defaults.merge", "dest src merge_lists in_place", |call| {
        let mut dest = call.value("dest")?.clone();
        if call.given("in_place").is_some_and(|flag| !flag.is_true()) {
            dest = if dest.is_none() {
                dict([])?
            } else {
                from_data(&to_data(&dest)?)
            };
        }
        call.optional("src").map_or(Ok(dest.clone()), |src| {
            update(&dest, src, call.flag("merge_lists"))
        })
    }),
    ("saltutil.runner", "name arg kwarg *", runner),
];

/// `salt`, one of its modules, or a function: whatever has been named so far.
#[derive(Debug, Default)]
pub(super) struct Name(String);

impl Name {
    pub(super) fn child(&self, part: &str) -> Self {
        Self(if self.0.is_empty() {
            part.into()
        } else {
            format!("{}.{part}", self.0)
        })
    }

    pub(super) fn function(&self) -> Result<&'static Builtin> {
        call::find(&[FUNCTIONS], &self.0).ok_or_else(|| {
            problem(format!(
                "salt-rs does not support salt['{}'] in pillar",
                self.0
            ))
        })
    }

    fn invoke(&self, state: &State<'_, '_>, arguments: &[Value]) -> Result<Value> {
        call::invoke(self.function()?, state, arguments.into())
    }
}

/// Any name is there, so that calling it fails by name.
impl Object for Name {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Map
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(Value::from_object(self.child(key.as_str()?)))
    }

    fn is_true(self: &Arc<Self>) -> bool {
        true
    }

    fn call(self: &Arc<Self>, state: &mut State<'_, '_>, arguments: &[Value]) -> Result<Value> {
        self.invoke(state, arguments)
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        arguments: &[Value],
    ) -> Result<Value> {
        self.child(method).invoke(state, arguments)
    }

    fn render(self: &Arc<Self>, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "salt['{}']", self.0)
    }
}

fn default(call: &Args<'_, '_, '_>) -> Value {
    call.given("default").cloned().unwrap_or_else(|| "".into())
}

/// From the first of `sources` that has the key.
fn get(sources: &[&Value], call: &Args<'_, '_, '_>) -> Result<Value> {
    let found = sources
        .iter()
        .find_map(|source| traverse(source, call).transpose());
    found.unwrap_or_else(|| Ok(default(call)))
}

fn item(source: &Value, call: &Args<'_, '_, '_>) -> Result<Value> {
    if !call.keywords.is_empty() {
        return Err(problem("salt-rs supports no keywords here"));
    }
    let entry = |key: &Value| {
        Ok((
            key.clone(),
            follow(source, &values::text(key)?, ":")?.unwrap_or_else(|| "".into()),
        ))
    };
    dict(call.rest.iter().map(entry).collect::<Result<Vec<_>>>()?)
}

fn pillar_get(call: &Args<'_, '_, '_>) -> Result<Value> {
    let globals = call.globals()?;
    let Some(found) = traverse(&globals.pillar, call)? else {
        return Ok(default(call));
    };
    let mut value = to_data(&found)?;
    if let Some(default) = call.optional("default").filter(|_| call.flag("merge")) {
        let joins_lists =
            (call.optional("merge_nested_lists").map(Value::is_true)).unwrap_or_else(|| {
                globals
                    .session
                    .settings
                    .config
                    .value("pillar_merge_lists")
                    .is_some_and(model::Value::is_truthy)
            });
        let later = std::mem::replace(&mut value, to_data(default)?);
        let is_list = matches!(later, model::Value::List(_));
        value.merge(later, joins_lists || is_list);
    }
    Ok(from_data(&value))
}

fn map(call: &Args<'_, '_, '_>, name: &str) -> Result<Map> {
    match to_data(call.value(name)?)? {
        model::Value::Map(map) => Ok(map),
        _ => Err(problem(format!("'{name}' must be a map"))),
    }
}

fn choose(source: &Value, path: &str, call: &Args<'_, '_, '_>) -> Result<Value> {
    let optional = |name| call.optional(name).map(to_data).transpose();
    let value = to_data(&follow(source, path, ":")?.map_or_else(|| list([(); 0]), Ok)?)?;
    let default = call
        .given("default")
        .map_or(Ok("default".into()), to_data)?;
    let chosen = filter_by(
        &map(call, "lookup_dict")?,
        &value,
        &default,
        optional("base")?.as_ref(),
        optional("merge")?.as_ref(),
    );
    chosen.map(|chosen| from_data(&chosen)).map_err(problem)
}

/// Salt's recursive update, in place. Maps that only `later` has are shared, as they are there.
fn update(dest: &Value, later: &Value, joins_lists: bool) -> Result<Value> {
    let map = dest
        .downcast_object_ref::<values::Dict>()
        .ok_or_else(|| problem("only a map can be merged into"))?;
    for (key, mut value) in values::entries(later)? {
        let earlier = dest.get_item(&key)?;
        if is_mapping(&earlier) && is_mapping(&value) {
            value = update(&earlier, &value, joins_lists)?;
        } else if joins_lists && is_list(&earlier) && is_list(&value) {
            let (earlier, later) = (
                values::items(&from_data(&to_data(&earlier)?))?,
                values::items(&value)?,
            );
            value = list(
                earlier
                    .iter()
                    .chain(later.iter().filter(|member| !earlier.contains(member)))
                    .cloned(),
            )?;
        }
        let value = map.adopt(&value)?;
        map.change(|entries| entries.insert(key, value))?;
    }
    Ok(dest.clone())
}

fn matches(kind: TargetKind, call: &Args<'_, '_, '_>) -> Result<Value> {
    is_match(kind, call.value("tgt")?, call).map(Value::from)
}

fn is_match(kind: TargetKind, target: &Value, call: &Args<'_, '_, '_>) -> Result<bool> {
    let globals = call.globals()?;
    let id = call
        .optional_str("minion_id")?
        .map(model::MinionId::new)
        .transpose()
        .map_err(|_| problem("'minion_id' is no id"))?;
    let [target, grains, pillar] =
        [target, globals.grains_of_functions(), &globals.pillar].map(formats::packed);
    let (target, grains, pillar) = (target?, grains?, pillar?);
    let verdict = (globals
        .session
        .settings
        .parser
        .parse_published(kind, target.view(), ":"))
    .and_then(|target| {
        target.verdict_on(
            id.as_ref().unwrap_or(&globals.session.order.id),
            Some(grains.view()),
            Some(pillar.view()),
        )
    });
    Ok(verdict.map_err(|error| problem(error.cause()))? == Verdict::Yes)
}

fn runner(call: &Args<'_, '_, '_>) -> Result<Value> {
    let (globals, mut keywords) = (call.globals()?, Map::default());
    let runners = (globals.session.order.runners.as_ref())
        .ok_or_else(|| problem("saltutil.runner needs a master"))?;
    globals.session.time_left().map_err(problem)?;
    if call.optional("kwarg").is_some() {
        keywords = map(call, "kwarg")?;
    }
    for (name, value) in &call.keywords {
        keywords.insert(to_data(name)?, to_data(value)?);
    }
    let arguments = call
        .optional("arg")
        .map_or(Ok(model::Value::Null), to_data)?;
    runners
        .run(call.str("name")?, arguments.members(), &keywords)
        .map(|result| from_data(&result))
        .map_err(problem)
}
