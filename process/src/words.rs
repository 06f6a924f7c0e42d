//! Splitting a command line as Python's `shlex.split` does.
//!
//! A shell differs, as does the `shlex` crate: there `#` starts a comment, and `"\$"` loses its backslash.

/// The words of `line`, or `None` if it ends inside quotes or with a backslash.
pub fn words(line: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut chars = line.chars();
    while let Some(next) = chars.next() {
        if quote.is_none() && matches!(next, ' ' | '\t' | '\r' | '\n') {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match (quote, next) {
            (None, '\'' | '"') => quote = Some(next),
            (Some(open), _) if open == next => quote = None,
            (None, '\\') => word.push(chars.next()?),
            (Some('"'), '\\') => match chars.next()? {
                escaped @ ('"' | '\\') => word.push(escaped),
                other => word.extend(['\\', other]),
            },
            _ => word.push(next),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_splits_as_in_python() {
        let split = |line| words(line).map(|words| words.join("|"));
        assert_eq!(split("grep -v #x  a;b\r\n").unwrap(), "grep|-v|#x|a;b");
        assert_eq!(
            split(r#"a\ b '' "c\$\"d" 'e\'f"#).unwrap(),
            r#"a b||c\$"d|e\f"#
        );
        for open in ["'a", "\"a", "a\\"] {
            assert_eq!(split(open), None);
        }
    }
}
