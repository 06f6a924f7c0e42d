//! Python's regexes, found anywhere in a text and with their groups, for templates.

use std::ops::Range;

use super::{MAX_BYTES, Subject, backtrack_limit_problem, compile, translate};

/// Where the whole match is, and then each group that took part.
pub type Groups = Vec<Option<Range<usize>>>;

/// A compiled regex. Errors are its own words, and never quote the text.
#[derive(Debug)]
pub struct Search(fancy_regex::Regex);

impl Search {
    /// Reads Python's syntax.
    pub fn new(pattern: &str) -> Result<Self, String> {
        if pattern.len() > MAX_BYTES {
            return Err(format!("a regex is limited to {} KiB", MAX_BYTES >> 10));
        }
        let (anchored, _) =
            translate::from_python(pattern, Subject::Any).map_err(|problem| problem.message)?;
        compile(anchored.strip_prefix(r"\A").unwrap_or(&anchored))
            .map(Self)
            .map_err(|problem| problem.message)
    }

    /// Python's `re.match`. A regex that runs away does not match.
    pub fn matches_start(&self, text: &str) -> bool {
        self.0
            .find(text)
            .is_ok_and(|found| found.is_some_and(|found| found.start() == 0))
    }

    /// Each match, as `re.finditer` gives them: an empty one may follow another directly.
    pub fn matches<'a>(
        &'a self,
        text: &'a str,
    ) -> impl Iterator<Item = Result<Groups, String>> + 'a {
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let found = match self.0.captures_from_pos(text, next.take()?) {
                Ok(found) => found?,
                Err(_) => return Some(Err(backtrack_limit_problem().message)),
            };
            let whole = found.get(0)?.range();
            next = if whole.is_empty() {
                text[whole.end..]
                    .chars()
                    .next()
                    .map(|c| whole.end + c.len_utf8())
            } else {
                Some(whole.end)
            };
            Some(Ok(found
                .iter()
                .map(|group| group.map(|group| group.range()))
                .collect()))
        })
    }
}
