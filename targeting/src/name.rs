//! Python's globs and regexes for other names than minions': files, event tags, key files.

use crate::glob::Glob;
use crate::regex::Regex;

/// A case-sensitive pattern. A regex that runs away on some name does not match it.
#[derive(Debug)]
pub struct NamePattern {
    glob: Option<Glob>,
    regex: Option<Regex>,
}

impl NamePattern {
    /// Python's `fnmatch`, where `*` also crosses a `/`.
    pub fn glob(pattern: &str) -> Self {
        let glob = Some(Glob::new(pattern));
        let regex = None;
        Self { glob, regex }
    }

    /// Python's `re.search`. `None` if the regex is invalid.
    pub fn search(pattern: &str) -> Option<Self> {
        // Flags such as `(?i)` must stay at the start.
        let flags = pattern
            .strip_prefix("(?")
            .and_then(|rest| rest.split_once(')'))
            .filter(|(letters, _)| letters.bytes().all(|letter| letter.is_ascii_lowercase()));
        let (flags, body) = pattern.split_at(flags.map_or(0, |(letters, _)| letters.len() + 3));
        Regex::new(pattern).ok()?;
        let regex = Some(Regex::new(&format!("{flags}(?s:.*?)(?:{body})")).ok()?);
        Some(Self { glob: None, regex })
    }

    /// A glob, or else a regex for the whole name, as in Salt's autosign file.
    pub fn glob_or_regex(pattern: &str) -> Self {
        let mut either = Self::glob(pattern);
        // Compiling is slow, and lists of thousands of plain names are common.
        if pattern.contains(['.', '*', '?', '+', '[', '(', '{', '|', '\\', '^', '$']) {
            either.regex = Regex::new(&format!("{pattern}\\Z")).ok();
        }
        either
    }

    /// Whether `name` matches.
    pub fn matches(&self, name: &str) -> bool {
        self.glob.as_ref().is_some_and(|glob| glob.matches(name))
            || self
                .regex
                .as_ref()
                .is_some_and(|regex| regex.matches(name).unwrap_or(false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_matches_as_in_python() {
        assert!(NamePattern::glob("salt/job/*").matches("salt/job/1/ret/a"));
        assert!(!NamePattern::glob("Web*").matches("web1"));
        let search = |pattern, name| NamePattern::search(pattern).unwrap().matches(name);
        assert!(search(r"/\.git($|/)", "a/.git/config") && search("(?i)^A|B$", "cab"));
        assert!(!search("^b", "ab") && NamePattern::search("a)(b").is_none());
        let either = |pattern, name| NamePattern::glob_or_regex(pattern).matches(name);
        assert!(either("*.example", "a.example") && either(r"web\d+", "web12"));
        assert!(!either(r"web\d+", "web12x") && !either("web", "web1"));
    }
}
