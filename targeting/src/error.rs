//! Errors that point into the target.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// A target that Salt would reject, or one past a limit. It displays with a mark under the place.
#[derive(Clone, Debug, thiserror::Error)]
pub struct TargetError {
    target: Arc<str>,
    place: Place,
    problem: String,
    noun: &'static str,
}

/// Where part of a target was typed.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    /// Byte offsets in the target.
    pub(crate) span: Range<usize>,
    /// The nodegroup or alias that the part came from, if it was not typed itself.
    pub(crate) via: Option<Arc<str>>,
}

/// What is wrong inside one term.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) message: String,
    /// How many characters before the end of the term, if that is known. Every pattern in a term
    /// is a suffix of it, so this needs no adjusting on the way out.
    from_end: Option<usize>,
}

impl Problem {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        let message = message.into();
        let from_end = None;
        Self { message, from_end }
    }

    pub(crate) fn before_end(self, characters: usize) -> Self {
        let from_end = Some(characters);
        Self { from_end, ..self }
    }

    pub(crate) fn at(self, target: &Arc<str>, place: &Place) -> TargetError {
        let mut place = place.clone();
        if let (Some(from_end), None) = (self.from_end, &place.via)
            && let Some((offset, c)) = target[place.span.clone()]
                .char_indices()
                .nth_back(from_end.saturating_sub(1))
        {
            let start = place.span.start + offset;
            place.span = start..start + c.len_utf8();
        }
        TargetError {
            target: target.clone(),
            place,
            problem: self.message,
            noun: "target",
        }
    }
}

impl TargetError {
    pub(crate) fn in_comparison(self) -> Self {
        Self {
            noun: "comparison",
            ..self
        }
    }

    /// The cause alone, on one line.
    pub fn cause(&self) -> String {
        match &self.place.via {
            Some(via) => format!("in {via}: {}", self.problem),
            None => self.problem.clone(),
        }
    }
}

impl fmt::Display for TargetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// How much of a long target is shown on each side of the place.
        const CONTEXT: usize = 60;
        let Range { start, end } = self.place.span;
        let preceding = self.target[..start].chars().count();
        let marked = self.target[start..end].chars().count().clamp(1, CONTEXT);
        let skipped = preceding.saturating_sub(CONTEXT);
        let lead = if skipped > 0 { "..." } else { "" };

        let mut chars = self.target.chars().skip(skipped);
        let shown = chars.by_ref().take(preceding - skipped + marked + CONTEXT);
        let excerpt: String = shown
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        let trail = if chars.next().is_some() { "..." } else { "" };

        writeln!(
            f,
            "bad {} at column {}: {}",
            self.noun,
            preceding + 1,
            self.cause()
        )?;
        writeln!(f, "    {lead}{excerpt}{trail}")?;
        let indent = lead.len() + preceding - skipped;
        write!(f, "    {:indent$}{}", "", "^".repeat(marked))
    }
}

/// Quotes a word for a message, cut short if it is long.
pub(crate) fn quoted(word: &str) -> String {
    match word.char_indices().nth(60) {
        Some((end, _)) => format!("'{}...'", &word[..end]),
        None => format!("'{word}'"),
    }
}
