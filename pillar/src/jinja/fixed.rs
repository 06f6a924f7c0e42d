//! What a template gives whatever its tags do. Nothing is parsed, so it may be one that salt-rs refuses.

use minijinja::machinery::{Token, tokenize};

use super::Syntax;
use super::parse::masked;

/// Tags that decide whether, or how often, their body is written.
const WRITING_BLOCKS: [&str; 4] = ["if", "for", "call", "filter"];
const SILENT_BLOCKS: [&str; 5] = ["set", "macro", "load_yaml", "load_json", "load_text"];

/// The text of `source`, with `gap` where a tag would add to it. A gap for whole lines has a line to itself.
pub(crate) fn fixed_text(source: &str, gap: char) -> String {
    let mut output = Output {
        gap,
        fixed: String::new(),
        blocks: Vec::new(),
    };
    let masked = masked(source);
    let mut offset = 0;
    loop {
        let mut words = Vec::new();
        let mut end = offset;
        let mut has_failed = false;
        for found in tokenize(&masked[offset..], false, Syntax::default().config()) {
            let Ok((token, span)) = found else {
                has_failed = true;
                break;
            };
            end = offset + span.end_offset as usize;
            let start = offset + span.start_offset as usize;
            let text = source.get(start..end).unwrap_or_default();
            match token {
                Token::TemplateData(_) => output.write(text),
                Token::VariableEnd => output.write(&gap.to_string()),
                Token::BlockStart | Token::VariableStart => words.clear(),
                Token::BlockEnd => output.tag(&words),
                _ => words.push(text),
            }
        }
        // Go on after a tag that cannot even be split into tokens.
        let rest = masked.get(end..).filter(|_| has_failed).unwrap_or_default();
        let is_closing = |pair: &[u8]| matches!(pair, b"}}" | b"%}");
        let Some(closing) = rest.as_bytes().windows(2).position(is_closing) else {
            return output.fixed;
        };
        if rest[closing..].starts_with('%') {
            output.tag(&words);
        } else {
            output.write(&gap.to_string());
        }
        offset = end + closing + 2;
    }
}

struct Output {
    gap: char,
    fixed: String,
    /// The blocks that are open, the outermost first.
    blocks: Vec<Block>,
}

struct Block {
    is_silent: bool,
    body: String,
}

impl Output {
    fn write(&mut self, text: &str) {
        match self.blocks.last_mut() {
            Some(block) => block.body += text,
            None => self.fixed += text,
        }
    }

    /// Opens or closes a block. A tag such as `with` or `profile` leaves the text around it as it is.
    fn tag(&mut self, words: &[&str]) {
        let name = words.first().copied().unwrap_or_default();
        let is_block = |name| WRITING_BLOCKS.contains(&name) || SILENT_BLOCKS.contains(&name);
        let is_assignment =
            name == "set" && words.iter().find(|word| matches!(**word, "=" | "|")) == Some(&"=");
        if is_block(name) && !is_assignment {
            self.blocks.push(Block {
                is_silent: SILENT_BLOCKS.contains(&name),
                body: String::new(),
            });
        } else if name == "endload" || name.strip_prefix("end").is_some_and(is_block) {
            self.close_block();
        } else if name == "include" {
            self.write(&format!("\n{}\n", self.gap));
        }
    }

    fn close_block(&mut self) {
        let Some(Block { body, .. }) = self.blocks.pop().filter(|block| !block.is_silent) else {
            return;
        };
        let content = body.trim();
        // With a comma at one end it gives whole members of a list in brackets.
        let gives_members = content.starts_with(',') || content.ends_with(',');
        if body.contains('\n') {
            // Even where `{%-` has taken the line end before it.
            self.write(&format!("\n{}\n", self.gap));
        } else if !content.is_empty() && !gives_members {
            self.write(&self.gap.to_string());
        }
    }
}
