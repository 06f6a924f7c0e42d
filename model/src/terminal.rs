//! What must not reach a screen from a minion.

/// Whether a terminal obeys `c`: a control character, or one that reorders the text after it.
pub fn obeys(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
