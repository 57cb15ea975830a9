//! Turns the bytes of a text file into text.

use std::borrow::Cow;

pub struct Decoded<'a> {
    /// Has U+FFFD in place of what was malformed.
    pub text: Cow<'a, str>,
    pub is_malformed: bool,
}

/// UTF-8, unless a byte order mark says UTF-16. The mark is left out.
///
/// This is not for procfs, where a name may begin with any bytes.
pub fn decode(bytes: &[u8]) -> Decoded<'_> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    Decoded { text, is_malformed }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_the_same_however_it_is_saved() {
        let units = || "\u{feff}é = 😀".encode_utf16();
        for bytes in [
            "é = 😀".into(),
            "\u{feff}é = 😀".into(),
            Vec::from_iter(units().flat_map(u16::to_le_bytes)),
            Vec::from_iter(units().flat_map(u16::to_be_bytes)),
        ] {
            let decoded = decode(&bytes);
            assert_eq!((&*decoded.text, decoded.is_malformed), ("é = 😀", false));
        }
        let latin = decode(b"caf\xe9");
        assert_eq!((&*latin.text, latin.is_malformed), ("caf\u{fffd}", true));
    }
}
