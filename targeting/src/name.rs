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

    /// Python's `re.match`, which is anchored only at the start. `None` if the regex is invalid.
    pub fn regex(pattern: &str) -> Option<Self> {
        let regex = Some(Regex::new(pattern).ok()?);
        Some(Self { glob: None, regex })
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
        self.verdict(name) == Some(true)
    }

    /// Like [`matches`](Self::matches), for a pattern that forbids: a regex that runs away counts.
    pub fn may_match(&self, name: &str) -> bool {
        self.verdict(name) != Some(false)
    }

    fn verdict(&self, name: &str) -> Option<bool> {
        if self.glob.as_ref().is_some_and(|glob| glob.matches(name)) {
            return Some(true);
        }
        match &self.regex {
            Some(regex) => regex.matches(name).ok(),
            None => Some(false),
        }
    }
}

/// A whitelist and a blacklist, each of globs or regexes for the whole name.
#[derive(Debug, Default)]
pub struct NameFilter {
    allowed: Vec<NamePattern>,
    denied: Vec<NamePattern>,
}

impl NameFilter {
    /// An empty `whitelist` allows every name.
    pub fn new(whitelist: &[String], blacklist: &[String]) -> Self {
        let patterns = |list: &[String]| {
            let texts = list.iter().map(String::as_str);
            texts.map(NamePattern::glob_or_regex).collect()
        };
        Self {
            allowed: patterns(whitelist),
            denied: patterns(blacklist),
        }
    }

    /// Whether `name` passes both lists.
    pub fn admits(&self, name: &str) -> bool {
        (self.allowed.is_empty() || self.allowed.iter().any(|pattern| pattern.matches(name)))
            && !self.denied.iter().any(|pattern| pattern.may_match(name))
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
