//! A template, once it is parsed.

use std::collections::BTreeMap;
use std::sync::Arc;

use minijinja::Value;

pub(crate) type Name = Arc<str>;

/// Statements that have variables of their own.
#[derive(Default)]
pub(crate) struct Block {
    pub(crate) statements: Vec<Statement>,
    /// How each name first appears here, not counting inner blocks.
    pub(crate) mentions: BTreeMap<Name, Mention>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mention {
    /// The name is read, or assigned under a condition.
    Uses,
    /// The name is assigned, which hides a global of that name from the start of the block.
    Defines,
}

pub(crate) struct Statement {
    pub(crate) action: Action,
    pub(crate) line: usize,
}

pub(crate) enum Action {
    Text(String),
    Print(Expr),
    Do(Expr),
    /// Each condition with its branch, and then the `else`.
    If(Vec<(Expr, Vec<Statement>)>, Vec<Statement>),
    For(Arc<For>),
    Break,
    Continue,
    Set(Target, Expr),
    /// A block's output goes through the filters, and to the target or else the output.
    Capture(Option<Target>, Vec<Application>, Arc<Block>),
    With(Vec<(Target, Expr)>, Arc<Block>),
    Macro(Arc<Macro>),
    /// Calls with the macro as `caller`.
    Call(Arc<Macro>, Expr, Vec<Argument>),
    Include {
        source: Source,
        ignores_missing: bool,
    },
    Import(Source, Binding),
}

pub(crate) struct For {
    pub(crate) target: Target,
    pub(crate) members: Expr,
    pub(crate) condition: Option<Expr>,
    pub(crate) is_recursive: bool,
    /// Whether `loop` is defined. If not, even a template that the body includes has none.
    pub(crate) has_loop: bool,
    pub(crate) body: Arc<Block>,
    pub(crate) otherwise: Arc<Block>,
}

pub(crate) struct Macro {
    pub(crate) name: Name,
    /// Each parameter with its default.
    pub(crate) parameters: Vec<(Name, Option<Expr>)>,
    pub(crate) takes_caller: bool,
    pub(crate) takes_varargs: bool,
    pub(crate) takes_kwargs: bool,
    pub(crate) body: Arc<Block>,
}

/// The template that an include or an import names.
pub(crate) struct Source {
    pub(crate) name: Expr,
    pub(crate) has_context: bool,
}

/// What an import assigns.
pub(crate) enum Binding {
    Module(Name),
    /// Each export with its alias.
    Exports(Vec<(Name, Name)>),
    /// The template's output, through a filter such as `load_yaml`.
    Loaded(Name, String),
}

pub(crate) enum Target {
    Variable(Name),
    /// A namespace, and an attribute of it.
    Attribute(Name, Name),
    Tuple(Vec<Target>),
}

pub(crate) struct Expr {
    pub(crate) kind: Box<Kind>,
    pub(crate) line: usize,
}

pub(crate) enum Kind {
    Literal(Value),
    Variable(Name),
    List(Vec<Expr>),
    Tuple(Vec<Expr>),
    Map(Vec<(Expr, Expr)>),
    Attribute(Expr, Name),
    Item(Expr, Expr),
    Slice(Expr, [Option<Expr>; 3]),
    Call(Expr, Vec<Argument>),
    Filter(Expr, Application),
    Test(Expr, Application),
    Not(Expr),
    Negative(Expr),
    Positive(Expr),
    And(Expr, Expr),
    Or(Expr, Expr),
    Binary(Expr, Operator, Expr),
    Compare(Expr, Vec<(Relation, Expr)>),
    Choice {
        then: Expr,
        condition: Expr,
        otherwise: Option<Expr>,
    },
}

/// A filter or a test, with its arguments.
pub(crate) struct Application {
    pub(crate) name: Name,
    pub(crate) arguments: Vec<Argument>,
}

pub(crate) enum Argument {
    Positional(Expr),
    Keyword(Name, Expr),
    /// `*list`.
    Spread(Expr),
    /// `**map`.
    SpreadKeywords(Expr),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Join,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
}

#[derive(Clone, Copy)]
pub(crate) enum Relation {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
    NotIn,
}

impl Expr {
    /// How an error names this expression, such as `grains.os`. Arguments may be secrets, and are left out.
    pub(crate) fn path(&self) -> Option<String> {
        match &*self.kind {
            Kind::Variable(name) => Some(name.to_string()),
            Kind::Attribute(from, name) => Some(format!("{}.{name}", from.path()?)),
            Kind::Item(from, key) => Some(match &*key.kind {
                Kind::Literal(key) => format!("{}[{key}]", from.path()?),
                _ => format!("{}[…]", from.path()?),
            }),
            Kind::Call(from, _) => Some(format!("{}(…)", from.path()?)),
            Kind::Filter(from, filter) => Some(format!("{} | {}", from.path()?, filter.name)),
            _ => None,
        }
    }

    /// Whether this is made of literals alone, so that Jinja works it out while compiling.
    pub(crate) fn is_constant(&self) -> bool {
        match &*self.kind {
            Kind::Literal(_) => true,
            Kind::List(members) | Kind::Tuple(members) => members.iter().all(Self::is_constant),
            Kind::Map(entries) => entries
                .iter()
                .all(|(key, value)| key.is_constant() && value.is_constant()),
            Kind::Negative(operand) => operand.is_constant(),
            Kind::Binary(left, _, right) => left.is_constant() && right.is_constant(),
            _ => false,
        }
    }
}
