//! Jinja as Salt runs it, on minijinja.
//!
//! minijinja has Jinja's syntax and control flow, and its own idea of values. Pillar trees lean on
//! Python's, so [`rewrite`] routes literals, some operators and Salt's tags through functions of ours,
//! and [`values`] has lists and maps that change in place. What is not provided is an error by name.

mod call;
mod collections;
mod filters;
mod formats;
mod functions;
mod guards;
mod lazy;
mod methods;
mod network;
mod operators;
mod opts;
mod predicates;
mod regex;
mod rewrite;
mod salt;
mod strings;
mod syntax;
mod templates;
mod values;

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, LazyLock, OnceLock};

use minijinja::value::Object;
use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, State, Template, UndefinedBehavior, Value,
};
use salt_rs_model::Map;

pub(crate) use syntax::Syntax;

use crate::compiler::Session;
use crate::render::{File, MAX_TEXT_BYTES};

type Result<T, E = Error> = std::result::Result<T, E>;

/// An instruction costs one, and so do 64 bytes.
const FUEL: u64 = 10_000_000;
/// The global that holds [`Globals`].
const GLOBALS: &str = "__globals";

static PROTOTYPE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::empty();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    environment.set_debug(true);
    environment.set_formatter(|out, _, value| Ok(out.write_str(&values::printed(value)?)?));
    environment.set_unknown_method_callback(methods::call);
    environment.set_path_join_callback(templates::join);
    filters::add_to(&mut environment);
    predicates::add_to(&mut environment);
    functions::add_to(&mut environment);
    environment
});

fn problem(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, why.into())
}

/// What every template of one compilation shares.
struct Globals {
    session: Arc<Session>,
    /// As in Salt, a change that one file makes to these is seen by the next.
    grains: Value,
    /// Salt's functions have a copy of their own.
    grains_of_functions: OnceLock<Value>,
    imports: guards::Imports,
    pillar: Value,
    import_depth: AtomicUsize,
}

impl std::fmt::Debug for Globals {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(GLOBALS)
    }
}

impl Object for Globals {}

impl Globals {
    fn grains_of_functions(&self) -> &Value {
        self.grains_of_functions
            .get_or_init(|| values::from_map(&self.session.order.grains))
    }

    fn of(state: &State<'_, '_>) -> Result<Arc<Self>> {
        (state
            .lookup(GLOBALS)
            .and_then(|globals| globals.downcast_object()))
        .ok_or_else(|| problem(format!("{GLOBALS} is reserved")))
    }
}

pub(crate) struct Jinja {
    globals: Arc<Globals>,
    /// Each parses an imported file once.
    environments: RefCell<HashMap<(String, Syntax), Environment<'static>>>,
}

impl Jinja {
    pub(crate) fn new(session: &Arc<Session>) -> Self {
        Self::with_pillar(session, &Map::default())
    }

    fn with_pillar(session: &Arc<Session>, pillar: &Map) -> Self {
        let globals = Globals {
            session: session.clone(),
            grains: values::from_map(&session.order.grains),
            pillar: values::frozen(values::from_map(pillar)),
            grains_of_functions: OnceLock::new(),
            imports: guards::Imports::default(),
            import_depth: AtomicUsize::new(0),
        };
        Self {
            globals: globals.into(),
            environments: RefCell::default(),
        }
    }

    pub(crate) fn show_pillar(&mut self, pillar: &Map) {
        *self = Self::with_pillar(&self.globals.session, pillar);
    }

    /// `text` is the file's, unless another renderer came first.
    pub(crate) fn render(
        &self,
        file: &File,
        text: &str,
        sls: Option<&str>,
        defaults: &Map,
    ) -> Result<String, String> {
        let session = &self.globals.session;
        let (syntax, source) = (session.settings.syntax[usize::from(sls.is_some())].in_file(text))
            .map_err(|why| format!("{}: {why}", file.place_of("#jinja2:")))?;
        if !source.contains("{{")
            && !source.contains("{%")
            && !source.contains("{#")
            && !syntax.keeps_last_newline()
        {
            return Ok(source.into());
        }
        let mut environments = self.environments.borrow_mut();
        let environment = (environments.entry((file.environment.clone(), syntax)))
            .or_insert_with(|| self.environment(&file.environment, syntax));
        let source = rewrite::rewrite(&source, syntax)
            .map_err(|why| format!("{}, {why}", file.path.display()))?;
        let rendered =
            (environment.template_from_named_str(&file.name, &source)).and_then(|template| {
                render(
                    &template,
                    templates::with_root(variables(file, sls, defaults)),
                )
            });
        self.globals
            .imports
            .check()
            .map_err(|why| format!("{}: {why}", file.place_of("import")))?;
        // Jinja drops the last newline, and Salt puts it back.
        rendered
            .map(|rendered| rendered + if text.ends_with('\n') { "\n" } else { "" })
            .map_err(|error| templates::describe(&error, file, session))
    }

    fn environment(&self, name: &str, syntax: Syntax) -> Environment<'static> {
        let (mut environment, session) = (PROTOTYPE.clone(), self.globals.session.clone());
        environment.set_syntax(syntax.config());
        environment.add_global(GLOBALS, Value::from_dyn_object(self.globals.clone()));
        environment.add_global("grains", self.globals.grains.clone());
        environment.add_global("pillar", self.globals.pillar.clone());
        environment.add_global("opts", opts::of(&self.globals));
        environment.add_global("saltenv", name.to_owned());
        let name = name.to_owned();
        environment.set_loader(move |path| templates::load(&session, &name, path, syntax));
        environment
    }
}

/// What tells a file where it is.
fn variables(file: &File, sls: Option<&str>, defaults: &Map) -> Vec<(String, Value)> {
    let name = if sls.is_some() {
        &file.name
    } else {
        file.name.rsplit('/').next().unwrap_or_default()
    };
    let folder = name.rsplit_once('/').map_or("", |(folder, _)| folder);
    let own = [
        ("sls", sls.unwrap_or_default().into()),
        ("slspath", folder.into()),
        ("slsdotpath", folder.replace('/', ".")),
        ("slscolonpath", folder.replace('/', ":")),
        ("sls_path", folder.replace('/', "_")),
        ("tplpath", file.path.to_string_lossy().into()),
    ];
    let own = own
        .into_iter()
        .chain(templates::whereabouts(name))
        .map(|(name, text): (_, String)| (name.into(), text.into()));
    own.chain(
        defaults
            .iter()
            .filter_map(|(name, value)| Some((name.scalar_text()?, values::from_data(value)))),
    )
    .collect()
}

fn render(template: &Template<'_, '_>, variables: Value) -> Result<String> {
    struct Bounded(Vec<u8>);

    impl io::Write for Bounded {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            if self.0.len() + bytes.len() > MAX_TEXT_BYTES {
                return Err(io::Error::other(format!(
                    "the output is past the limit of {} MiB",
                    MAX_TEXT_BYTES >> 20
                )));
            }
            self.0.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut output = Bounded(Vec::new());
    template.render_captured_to(variables, &mut output)?;
    String::from_utf8(output.0).map_err(|error| problem(error.utf8_error().to_string()))
}
