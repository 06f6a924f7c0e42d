//! A target in the form that minions are sent.

use salt_rs_model::{MinionId, Value};

use crate::compound::MAX_NESTING;
use crate::target::Expr;
use crate::term::Written;
use crate::{Evidence, Source, Target, TargetKind, Verdict};

/// The words that end a compound target. They hold for every minion, and for none of a minion's
/// resources.
const NO_RESOURCE: [&str; 2] = ["and", "*"];

/// Past this, terms on ids are replaced by the selected ids that they hold for. A nodegroup can list thousands.
const LONGEST_ID_TERMS: usize = 500;

/// The `tgt_type` and `tgt` of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    /// How `target` is read.
    pub kind: TargetKind,
    /// The target, as text or as a list of ids or of words.
    pub target: Value,
}

impl Published {
    /// A target for exactly the minions in `ids`.
    pub fn ids(ids: &[MinionId]) -> Self {
        let kind = TargetKind::List;
        let target = ids.iter().map(MinionId::as_str).collect();
        Self { kind, target }
    }

    /// A target for every minion that receives the job, and for none of their resources.
    pub fn everyone() -> Self {
        let kind = TargetKind::Compound;
        let target = "*".into();
        Self { kind, target }
    }
}

impl Target {
    /// The target as it was typed, in the form that Salt records.
    pub fn as_typed(&self) -> Published {
        let target = match self.kind {
            TargetKind::List => self.text.split(',').collect(),
            _ => Value::from(&*self.text),
        };
        let kind = self.kind;
        Published { kind, target }
    }

    /// Whether a minion needs only its id and the typed text to reach the master's verdict.
    pub fn is_self_evident(&self) -> bool {
        !self.needs(Source::Grains) && !self.needs(Source::Pillar) && !self.is_expanded
    }

    /// A target that needs no list of ids, if each minion can reach the master's verdict by itself.
    ///
    /// A 3008 minion that manages resources takes a job for them, and for itself too if it is a state
    /// run, whenever the target is a wildcard or a regex. In a compound target no glob matches a resource.
    pub fn without_list(&self) -> Option<Published> {
        if !self.is_self_evident() {
            return None;
        }
        match self.kind {
            TargetKind::List => Some(self.as_typed()),
            TargetKind::Glob if !self.text.contains(['*', '?', '[']) => Some(self.as_typed()),
            TargetKind::Glob if &*self.text == "*" => Some(Published::everyone()),
            _ => {
                let mut words = Vec::new();
                self.push_words(&self.root, 0, None, &mut words)?;
                words.extend(NO_RESOURCE.map(String::from));
                Some(Published {
                    kind: TargetKind::Compound,
                    target: Value::from_iter(words),
                })
            }
        }
    }

    /// A target for the minions that are among `selected` and also find that they match.
    ///
    /// It is built from the parsed target and never from its text, in which `a ) or ( *` could
    /// escape the list. If it cannot be written as words, the ids alone decide.
    pub fn limited_to(&self, selected: &[MinionId]) -> Published {
        let mut words = id_words(selected);
        words.push("and".into());
        // Comparisons come last, and no minion can read one.
        let typed = self
            .root
            .operands()
            .first()
            .filter(|_| self.is_narrowed())
            .unwrap_or(&self.root);
        let looks_at_data = self
            .data_terms
            .first()
            .is_some_and(|term| term.word.is_some());
        if !looks_at_data
            || self
                .push_words(typed, 0, Some(selected), &mut words)
                .is_none()
        {
            return Published::ids(selected);
        }
        words.extend(NO_RESOURCE.map(String::from));
        let kind = TargetKind::Compound;
        let target = Value::from_iter(words);
        Published { kind, target }
    }

    /// Pushes one operand, inside `nesting` brackets: a term, or something in brackets of its own.
    /// With `among`, the words need to be right only for those minions.
    fn push_words(
        &self,
        expr: &Expr,
        nesting: usize,
        among: Option<&[MinionId]>,
        words: &mut Vec<String>,
    ) -> Option<()> {
        let (operator, operands) = match expr {
            Expr::Id(_, _, word) => {
                words.push(word.clone()?);
                return Some(());
            }
            Expr::Data(index) => {
                words.push(self.data_terms[*index].word.clone()?);
                return Some(());
            }
            Expr::Not(operand) => ("not", std::slice::from_ref(&**operand)),
            Expr::All(operands) => ("and", operands.as_slice()),
            Expr::Any(operands) => ("or", operands.as_slice()),
        };
        // Every operator gets brackets, so the words can nest deeper than a minion reads, though the
        // typed target did not.
        if nesting == MAX_NESTING {
            return None;
        }
        words.push("(".into());
        let start = words.len();
        let mut operands = Vec::from_iter(operands);
        let id_bytes = operands.iter().filter_map(|operand| id_term_bytes(operand));
        if let Some(ids) = among
            && operator != "not"
            && nesting + 2 < MAX_NESTING
            && id_bytes.sum::<usize>() > LONGEST_ID_TERMS
        {
            let on_ids = operands.extract_if(.., |operand| id_term_bytes(operand).is_some());
            let on_ids = Vec::from_iter(on_ids);
            match self.matching(ids, &on_ids, operator)? {
                all if all.len() == ids.len() => words.push("*".into()),
                some => words.extend(id_words(&some)),
            }
        }
        for operand in operands {
            if words.len() > start || operator == "not" {
                words.push(operator.into());
            }
            self.push_words(operand, nesting + 1, among, words)?;
        }
        words.push(")".into());
        Some(())
    }

    /// Those of `ids` for which `operands`, which look only at ids, hold when joined by `operator`.
    fn matching(
        &self,
        ids: &[MinionId],
        operands: &[&Expr],
        operator: &str,
    ) -> Option<Vec<MinionId>> {
        let evidence = Evidence::default();
        let needed = if operator == "or" { 1 } else { operands.len() };
        let mut matching = Vec::new();
        for id in ids {
            let mut holding = 0;
            for operand in operands {
                let verdict = self.evaluate(operand, id, &evidence, &mut 0, &mut |_, _| {});
                holding += usize::from(verdict.ok()? == Verdict::Yes);
            }
            if holding >= needed {
                matching.push(id.clone());
            }
        }
        Some(matching)
    }
}

/// The length of the terms in `expr`, if they all look only at ids.
fn id_term_bytes(expr: &Expr) -> Option<usize> {
    match expr {
        Expr::Id(_, _, word) => Some(word.as_ref().map_or(0, String::len)),
        Expr::Data(_) => None,
        _ => expr.operands().iter().map(id_term_bytes).sum(),
    }
}

/// `L@a,b` also selects a minion named `a,b`, so ids with a comma go in a regex. That is a hundred
/// times slower for a minion to match, so the others do not.
fn id_words(ids: &[MinionId]) -> Vec<String> {
    let (awkward, plain): (Vec<_>, Vec<_>) = ids
        .iter()
        .map(MinionId::as_str)
        .partition(|id| id.contains([',', '\n']));
    let escaped = |id: &&str| {
        String::from_iter(id.chars().map(|c| {
            if c.is_ascii_alphanumeric() {
                c.to_string()
            } else {
                format!("\\U{:08x}", u32::from(c))
            }
        }))
    };
    let mut words = vec!["(".to_owned()];
    if ids.is_empty() {
        words.extend(["not", "*"].map(String::from));
    }
    if !plain.is_empty() {
        words.push(format!("L@{}", plain.join(",")));
        words.extend(["and", "not", "*,*"].map(String::from));
    }
    if !awkward.is_empty() {
        if !plain.is_empty() {
            words.push("or".into());
        }
        let choices = Vec::from_iter(awkward.iter().map(escaped)).join("|");
        words.push(format!("E@(?:{choices})\\Z"));
    }
    words.push(")".into());
    words
}

impl Written<'_> {
    /// The term as one word of a compound target, if it can be read back from that unchanged.
    pub(crate) fn to_word(self) -> Option<String> {
        let Self {
            kind,
            delimiter,
            text,
        } = self;
        let word = match kind {
            TargetKind::Glob => text.into(),
            TargetKind::List => format!("L@{text}"),
            TargetKind::Regex => format!("E@{text}"),
            TargetKind::Subnet => format!("S@{text}"),
            // Without the delimiter, a path that starts with `@` would be misread.
            TargetKind::Grain => format!("G{delimiter}@{text}"),
            TargetKind::GrainRegex => format!("P{delimiter}@{text}"),
            TargetKind::Pillar => format!("I{delimiter}@{text}"),
            TargetKind::PillarRegex => format!("J{delimiter}@{text}"),
            _ => return None,
        };
        let read = Written::from_word(&word).ok()?;
        let is_faithful = (read.kind, read.text) == (kind, text)
            && !word.contains('\n')
            && !crate::compound::is_operator(&word);
        is_faithful.then_some(word)
    }
}
