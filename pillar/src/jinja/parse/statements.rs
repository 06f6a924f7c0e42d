//! Tags, and the text between them.

use std::sync::Arc;

use super::Parser;
use super::tokens::Token;
use super::tree::{
    Action, Application, Binding, Block, Expr, For, Kind, Macro, Name, Source, Statement, Target,
};
use crate::jinja::{Result, problem, unsupported};

type Parameters = Vec<(Name, Option<Expr>)>;

impl Parser<'_> {
    /// Parses up to the name of one of the tags `ends`, or to the end of the file if there are none.
    pub(super) fn statements(&mut self, ends: &[&str]) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        loop {
            let line = self.line();
            self.operators = 0;
            let action = if let &Token::Text(text) = self.peek(0) {
                self.position += 1;
                Action::Text(text.into())
            } else if self.eat("{{") {
                let value = self.bare_tuple(Self::expression)?;
                self.expect("}}")?;
                Action::Print(value)
            } else if self.eat("{%") {
                if ends.contains(&self.word(0)) {
                    return Ok(statements);
                }
                let action = self.nested(Self::tag)?;
                self.expect("%}")?;
                action
            } else {
                return match ends.last() {
                    Some(end) => Err(self.unexpected(&format!("'{end}'"))),
                    None => Ok(statements),
                };
            };
            statements.push(Statement { action, line });
        }
    }

    /// The end of an opening tag, which may have Python's colon, and what it encloses.
    fn body(&mut self, ends: &[&str]) -> Result<Vec<Statement>> {
        self.eat(":");
        self.expect("%}")?;
        self.statements(ends)
    }

    /// A body with variables of its own, and the name of its closing tag.
    fn closed_block(&mut self, end: &str) -> Result<Arc<Block>> {
        let block = self.block(self.frame.is_in_loop, |parser| parser.body(&[end]))?;
        self.expect(end)?;
        Ok(block)
    }

    /// Parses a block whose output is collected. An include with no context would write past it.
    fn collected<T>(&mut self, block: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = self.bare_includes;
        let block = block(self)?;
        if self.bare_includes == before {
            Ok(block)
        } else {
            Err(unsupported(
                "'include … without context' in the block that ends here, where Jinja misplaces its output",
            ))
        }
    }

    fn tag(&mut self) -> Result<Action> {
        match self.name()? {
            "if" => self.conditional(),
            "for" => self.for_loop(),
            "break" if self.frame.is_in_loop => Ok(Action::Break),
            "continue" if self.frame.is_in_loop => Ok(Action::Continue),
            "set" => self.assignment(),
            "do" => self.bare_tuple(Self::expression).map(Action::Do),
            "with" => self.with(),
            "filter" => Ok(Action::Capture(
                None,
                self.filters()?,
                self.collected(|parser| parser.closed_block("endfilter"))?,
            )),
            "macro" => self.macro_definition(),
            "call" => self.call_block(),
            "include" => self.include(),
            "from" => self.import_of_names(),
            "import" => self.import(Binding::Module),
            tag @ ("import_yaml" | "import_json" | "import_text") => {
                self.import(|name| Binding::Loaded(name, tag.replace("import", "load")))
            }
            tag @ ("load_yaml" | "load_json" | "load_text") => self.load(tag),
            tag => Err(problem(format!(
                "the tag '{tag}' does not belong here, or salt-rs does not support it"
            ))),
        }
    }

    fn conditional(&mut self) -> Result<Action> {
        let was_under_condition = std::mem::replace(&mut self.frame.is_under_condition, true);
        let mut branches = Vec::new();
        while branches.is_empty() || self.eat("elif") {
            let condition = self.bare_tuple(Self::or_expression)?;
            branches.push((condition, self.body(&["elif", "else", "endif"])?));
        }
        let otherwise = if self.eat("else") {
            self.body(&["endif"])?
        } else {
            Vec::new()
        };
        self.frame.is_under_condition = was_under_condition;
        self.expect("endif")?;
        Ok(Action::If(branches, otherwise))
    }

    fn for_loop(&mut self) -> Result<Action> {
        let target = self.target()?;
        self.expect("in")?;
        let members = self.bare_tuple(Self::or_expression)?;
        // The condition's names are not those of the block around the loop.
        let outer = std::mem::take(&mut self.frame);
        let condition = self.expression_after("if")?;
        self.frame = outer;
        let is_recursive = self.eat("recursive");
        let seen = self.special_names.len();
        let body =
            |parser: &mut Self| parser.block(true, |parser| parser.body(&["else", "endfor"]));
        let body = if is_recursive {
            self.collected(body)?
        } else {
            body(self)?
        };
        let has_loop = is_recursive || self.special_names[seen..].contains(&"loop");
        let otherwise = if self.eat("else") {
            self.closed_block("endfor")?
        } else {
            self.expect("endfor")?;
            Arc::default()
        };
        Ok(Action::For(Arc::new(For {
            target,
            members,
            condition,
            is_recursive,
            has_loop,
            body,
            otherwise,
        })))
    }

    fn assignable_name(&mut self) -> Result<Name> {
        match self.name()? {
            name @ ("true" | "True" | "false" | "False" | "none" | "None") => Err(problem(
                format!("syntax error: '{name}' cannot be assigned"),
            )),
            name => Ok(name.into()),
        }
    }

    fn target(&mut self) -> Result<Target> {
        let first = self.single_target()?;
        if !self.is_at(",") {
            return Ok(first);
        }
        let mut targets = vec![first];
        while self.eat(",") && !matches!(self.word(0), ")" | "in" | "=") {
            targets.push(self.single_target()?);
        }
        Ok(Target::Tuple(targets))
    }

    fn single_target(&mut self) -> Result<Target> {
        if self.eat("(") {
            let inner = self.nested(Self::target)?;
            self.expect(")")?;
            return Ok(inner);
        }
        if self.word(1) != "." {
            return self.assignable_name().map(Target::Variable);
        }
        let namespace = self.name()?;
        self.expect(".")?;
        Ok(Target::Attribute(
            self.note_read(namespace),
            self.name()?.into(),
        ))
    }

    fn note_target(&mut self, target: &Target) {
        match target {
            Target::Variable(name) => self.note_assigned(name),
            Target::Tuple(targets) => {
                for target in targets {
                    self.note_target(target);
                }
            }
            Target::Attribute(..) => {}
        }
    }

    fn assignment(&mut self) -> Result<Action> {
        let target = self.target()?;
        if self.eat("=") {
            let value = self.bare_tuple(Self::expression)?;
            self.note_target(&target);
            return Ok(Action::Set(target, value));
        }
        self.note_target(&target);
        let filters = if self.eat("|") {
            self.filters()?
        } else {
            Vec::new()
        };
        Ok(Action::Capture(
            Some(target),
            filters,
            self.collected(|parser| parser.closed_block("endset"))?,
        ))
    }

    fn filters(&mut self) -> Result<Vec<Application>> {
        let mut filters = vec![self.filter()?];
        while self.eat("|") {
            filters.push(self.filter()?);
        }
        Ok(filters)
    }

    fn load(&mut self, filter: &str) -> Result<Action> {
        self.expect("as")?;
        let target = self.target()?;
        self.note_target(&target);
        let filter = Application {
            name: filter.into(),
            arguments: Vec::new(),
        };
        Ok(Action::Capture(
            Some(target),
            vec![filter],
            self.collected(|parser| parser.closed_block("endload"))?,
        ))
    }

    fn with(&mut self) -> Result<Action> {
        let mut assignments = Vec::new();
        while !self.is_at("%}") {
            if !assignments.is_empty() {
                self.expect(",")?;
            }
            let target = self.target()?;
            self.expect("=")?;
            assignments.push((target, self.expression()?));
        }
        Ok(Action::With(assignments, self.closed_block("endwith")?))
    }

    fn macro_definition(&mut self) -> Result<Action> {
        let name = self.assignable_name()?;
        self.note_assigned(&name);
        self.expect("(")?;
        let parameters = self.parameters()?;
        self.macro_body(name, parameters, "endmacro")
            .map(Action::Macro)
    }

    fn call_block(&mut self) -> Result<Action> {
        let parameters = if self.eat("(") {
            self.parameters()?
        } else {
            Vec::new()
        };
        let Kind::Call(callee, arguments) = *self.expression()?.kind else {
            return Err(problem("syntax error: 'call' needs a call"));
        };
        let caller = self.macro_body("caller".into(), parameters, "endcall")?;
        Ok(Action::Call(caller, callee, arguments))
    }

    /// A macro's parameters, after their `(`.
    fn parameters(&mut self) -> Result<Parameters> {
        // The names in defaults are not those of the block around the macro.
        let outer = std::mem::take(&mut self.frame);
        let parameters = self.separated(")", |parser| {
            let name = parser.assignable_name()?;
            Ok((name, parser.expression_after("=")?))
        });
        self.frame = outer;
        parameters
    }

    fn macro_body(&mut self, name: Name, parameters: Parameters, end: &str) -> Result<Arc<Macro>> {
        let seen = self.special_names.len();
        let body = self.collected(|parser| parser.block(false, |parser| parser.body(&[end])))?;
        self.expect(end)?;
        let takes = |special: &str| {
            self.special_names[seen..].contains(&special)
                && parameters.iter().all(|(own, _)| &**own != special)
        };
        Ok(Arc::new(Macro {
            takes_caller: takes("caller"),
            takes_varargs: takes("varargs"),
            takes_kwargs: takes("kwargs"),
            name,
            parameters,
            body,
        }))
    }

    /// Whether the tag says `with context`, if it says either.
    fn context(&mut self) -> Option<bool> {
        if self.eat_all(&["with", "context"]) {
            return Some(true);
        }
        self.eat_all(&["without", "context"]).then_some(false)
    }

    fn include(&mut self) -> Result<Action> {
        let name = self.expression()?;
        let ignores_missing = self.eat_all(&["ignore", "missing"]);
        let has_context = self.context().unwrap_or(true);
        self.bare_includes += usize::from(!has_context);
        Ok(Action::Include {
            source: Source { name, has_context },
            ignores_missing,
        })
    }

    fn import(&mut self, binding: impl FnOnce(Name) -> Binding) -> Result<Action> {
        let name = self.expression()?;
        self.expect("as")?;
        let target = self.assignable_name()?;
        self.note_assigned(&target);
        let has_context = self.context().unwrap_or(false);
        Ok(Action::Import(
            Source { name, has_context },
            binding(target),
        ))
    }

    fn import_of_names(&mut self) -> Result<Action> {
        let name = self.expression()?;
        self.expect("import")?;
        let mut exports = Vec::new();
        let has_context = loop {
            if let Some(has_context) = self.context() {
                break has_context;
            }
            let export = self.assignable_name()?;
            if export.starts_with('_') {
                return Err(problem("a name that starts with '_' cannot be imported"));
            }
            let alias = if self.eat("as") {
                self.assignable_name()?
            } else {
                export.clone()
            };
            self.note_assigned(&alias);
            exports.push((export, alias));
            if !self.eat(",") || self.is_at("%}") {
                break self.context().unwrap_or(false);
            }
        };
        Ok(Action::Import(
            Source { name, has_context },
            Binding::Exports(exports),
        ))
    }
}
