//! Makes text from a target safe to print on a terminal.

/// Replaces each character that a terminal would act on, or that hides or reorders the text
/// around it, with a visible escape such as `\x1b` or `\u{202e}`.
pub fn clean(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\t' | '\n' | '\r' => cleaned.extend(c.escape_default()),
            _ if c.is_control() => cleaned.push_str(&format!("\\x{:02x}", u32::from(c))),
            _ if is_invisible(c) => cleaned.extend(c.escape_unicode()),
            _ => cleaned.push(c),
        }
    }
    cleaned
}

/// Direction controls, line separators, zero-width characters and tags.
fn is_invisible(c: char) -> bool {
    matches!(c,
        '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}'
        | '\u{e0000}'..='\u{e007f}')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::clean;

    #[test]
    fn controls_become_visible_and_other_text_stays() {
        for (text, cleaned) in [
            ("node server.js", "node server.js"),
            ("日本語 é", "日本語 é"),
            ("\x1b]0;title\x07", r"\x1b]0;title\x07"),
            ("a\r\nb\tc", r"a\r\nb\tc"),
            ("\u{9b}2J\x7f", r"\x9b2J\x7f"),
            ("a\u{202e}b\u{2066}", r"a\u{202e}b\u{2066}"),
        ] {
            assert_eq!(clean(text), cleaned);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_control_survives_and_cleaning_twice_changes_nothing(chars: Vec<char>) {
            let cleaned = clean(&String::from_iter(chars));
            prop_assert!(!cleaned.contains(char::is_control));
            prop_assert_eq!(clean(&cleaned), cleaned);
        }
    }
}
