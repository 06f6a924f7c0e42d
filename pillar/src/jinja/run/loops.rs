//! `for`, and the `loop` variable. Members are fetched as late as Python fetches them.

use std::collections::VecDeque;
use std::sync::Arc;

use minijinja::Value;
use parking_lot::{Mutex, MutexGuard};

use super::State;
use super::scope::Scope;
use super::statements::{Flow, assign};
use crate::jinja::call::{Arguments, Builtin, Call};
use crate::jinja::lazy::{self, Cursor};
use crate::jinja::parse::tree::For;
use crate::jinja::{Result, comparison, problem, values};

pub(crate) const METHODS: &[Builtin] = &[
    ("cycle", "__loop *", |call| {
        let turn = (of(call)?.progress()?.count - 1).checked_rem(call.rest.len());
        turn.map(|turn| call.rest[turn].clone())
            .ok_or_else(|| problem("cycle needs values"))
    }),
    ("changed", "__loop *", |call| {
        let now = values::checked_tuple(call.rest.clone())?;
        let mut progress = of(call)?.progress()?;
        let is_same = comparison::equals(&progress.watched, &now)?;
        if !is_same {
            progress.watched = now;
        }
        Ok((!is_same).into())
    }),
];

fn of<'a>(call: &'a Call<'_>) -> Result<&'a Loop> {
    call.value("__loop")?
        .downcast_object_ref()
        .ok_or_else(|| problem("this is not a loop"))
}

pub(crate) struct Loop {
    tag: Arc<For>,
    scope: Arc<Scope>,
    depth: usize,
    progress: Mutex<Progress>,
}

values::opaque!(Loop);

struct Progress {
    /// What is looped over, if its length is the loop's.
    whole: Option<Value>,
    rest: Cursor,
    /// Members that were fetched early, for `loop.last` or `loop.length`.
    ahead: VecDeque<Value>,
    /// How many passes have started.
    count: usize,
    length: Option<usize>,
    current: Value,
    previous: Value,
    /// What `loop.changed` last saw.
    watched: Value,
}

impl Progress {
    fn new(whole: Option<Value>, rest: Cursor) -> Self {
        Self {
            whole,
            rest,
            ahead: VecDeque::new(),
            count: 0,
            length: None,
            current: Value::UNDEFINED,
            previous: Value::UNDEFINED,
            watched: ().into(),
        }
    }

    fn peek(&mut self) -> Result<Option<&Value>> {
        if self.ahead.is_empty() {
            self.ahead.extend(self.rest.next().transpose()?);
        }
        Ok(self.ahead.front())
    }

    fn advance(&mut self) -> Result<Option<Value>> {
        self.peek()?;
        let Some(member) = self.ahead.pop_front() else {
            return Ok(None);
        };
        self.count += 1;
        self.previous = std::mem::replace(&mut self.current, member.clone());
        Ok(Some(member))
    }

    /// `loop.length`. It is worked out once, even if the list changes afterwards.
    fn length(&mut self) -> Result<i64> {
        let length = match self.length.or_else(|| self.whole.as_ref()?.len()) {
            Some(length) => length,
            None => {
                self.ahead.extend(lazy::drain(&mut self.rest)?);
                self.count + self.ahead.len()
            }
        };
        Ok(*self.length.insert(length) as i64)
    }
}

impl Loop {
    fn progress(&self) -> Result<MutexGuard<'_, Progress>> {
        self.progress
            .try_lock()
            .ok_or_else(|| problem("a loop cannot be used in its own condition"))
    }

    pub(crate) fn attribute(&self, name: &str) -> Result<Option<Value>> {
        let mut progress = self.progress()?;
        let count = progress.count as i64;
        Ok(Some(match name {
            "index" => count.into(),
            "index0" => (count - 1).into(),
            "revindex" => (progress.length()? - count + 1).into(),
            "revindex0" => (progress.length()? - count).into(),
            "length" => progress.length()?.into(),
            "first" => (count == 1).into(),
            "last" => progress.peek()?.is_none().into(),
            "previtem" => progress.previous.clone(),
            "nextitem" => return Ok(progress.peek()?.cloned()),
            "depth" => (self.depth + 1).into(),
            "depth0" => self.depth.into(),
            _ => return Ok(None),
        }))
    }

    pub(super) fn recurse(&self, state: &Arc<State>, arguments: Arguments) -> Result<Value> {
        let members = match &arguments.positional[..] {
            [members] if self.tag.is_recursive => members,
            _ => {
                return Err(problem(
                    "only a recursive loop can be called, and with one list",
                ));
            }
        };
        let mut output = String::new();
        state.run_loop(
            &self.tag,
            members.clone(),
            self.depth + 1,
            &self.scope,
            &mut output,
        )?;
        Ok(output.into())
    }

    /// Returns whether any pass reached the end of the body.
    fn run(self: &Arc<Self>, state: &Arc<State>, out: &mut String) -> Result<bool> {
        let For {
            target,
            has_loop,
            body,
            ..
        } = &*self.tag;
        let name = "loop".into();
        let mut has_finished_pass = false;
        loop {
            let Some(member) = self.progress()?.advance()? else {
                return Ok(has_finished_pass);
            };
            state.spend(1)?;
            let flow = self.scope.within(body, |inner| {
                if *has_loop {
                    inner.set(&name, Value::from_dyn_object(self.clone()));
                }
                assign(target, member, inner)?;
                state.run(&body.statements, inner, out)
            });
            match flow? {
                Flow::Finished => has_finished_pass = true,
                Flow::Continue => {}
                Flow::Break => return Ok(has_finished_pass),
            }
        }
    }
}

impl State {
    pub(super) fn run_loop(
        self: &Arc<Self>,
        tag: &Arc<For>,
        members: Value,
        depth: usize,
        scope: &Arc<Scope>,
        out: &mut String,
    ) -> Result<Flow> {
        let rest = lazy::iterate(&members)?;
        let progress = match tag.condition {
            Some(_) => Progress::new(None, self.chosen(tag, rest, scope)),
            None => Progress::new(Some(members), rest),
        };
        let current = Arc::new(Loop {
            tag: tag.clone(),
            scope: scope.clone(),
            depth,
            progress: progress.into(),
        });
        let has_finished_pass = current.run(self, out);
        // A namespace may keep the loop, which must not keep everything that it went over.
        let mut progress = current.progress()?;
        progress.whole = None;
        progress.rest = Box::new(std::iter::empty());
        drop(progress);
        // Jinja also runs the `else` when every pass was cut short.
        if has_finished_pass? {
            return Ok(Flow::Finished);
        }
        scope.within(&tag.otherwise, |inner| {
            self.run(&tag.otherwise.statements, inner, out)
        })
    }

    /// The members that meet the loop's condition.
    fn chosen(self: &Arc<Self>, tag: &Arc<For>, members: Cursor, scope: &Arc<Scope>) -> Cursor {
        let state = self.clone();
        let tag = tag.clone();
        let scope = scope.clone();
        let block = Arc::default();
        lazy::filtered(members, move |member| {
            scope.within(&block, |inner| {
                assign(&tag.target, member.clone(), inner)?;
                tag.condition
                    .as_ref()
                    .map_or(Ok(true), |condition| state.holds(condition, inner))
            })
        })
    }
}
