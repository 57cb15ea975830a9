//! Makes a map for a script that was rewritten and has none, as Vitest 5 loads them, by finding its
//! words and signs again in the file. What is not found there gets no line.

use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};

use super::map::{Map, MapBuilder, NONE, Strings, Token};
use super::script::is_name_part;
use super::table::Position;

/// What has not been matched by then stays without lines.
const TIME_LIMIT: Duration = Duration::from_millis(200);
/// The names that Vite puts in front of what was imported, which stand for nothing in the file.
const VITES: &str = "__vite_ssr_";

pub fn align(path: &str, loaded: &str, original: &str) -> Map {
    let ((words, at), (original_words, origins)) = (words_of(loaded), words_of(original));
    let deadline = Some(Instant::now() + TIME_LIMIT);
    let changes =
        capture_diff_slices_deadline(Algorithm::Patience, &words, &original_words, deadline);
    let pairs = changes.into_iter().filter(|it| matches!(it, DiffOp::Equal { .. }));
    let pairs: Vec<_> = pairs.flat_map(|it| it.old_range().zip(it.new_range())).collect();

    let mut sources = Strings::default();
    let source = sources.push(path);
    let mut tokens: Vec<_> =
        at.iter().map(|&at| Token { at, source: NONE, origin: (0, 0) }).collect();
    // One word may match by chance, so it takes a neighbour that is on its line in both texts.
    let lines = |(here, there): (usize, usize)| (at[here].0, origins[there].0);
    for neighbours in pairs.windows(2).filter(|it| lines(it[0]) == lines(it[1])) {
        for &(here, there) in neighbours {
            tokens[here] = Token { at: at[here], source, origin: origins[there] };
        }
    }
    let mut builder = MapBuilder::default();
    tokens.into_iter().for_each(|token| builder.push(token));
    let mut map = builder.finish(sources);
    map.replaces_file = true;
    map
}

/// Names, numbers and single signs. Quotes and lines of comment are left out, as compilers change
/// and drop them.
fn words_of(text: &str) -> (Vec<&str>, Vec<Position>) {
    let lines = (0..).zip(text.trim_start_matches('\u{feff}').split('\n'));
    let is_comment =
        |line: &str| ["//", "/*", "* ", "*/"].iter().any(|it| line.trim_start().starts_with(it));
    let mut found = (Vec::new(), Vec::new());
    for (line, mut rest) in lines.filter(|(_, line)| !is_comment(line)) {
        let mut column = 0;
        while let Some(first) = rest.chars().next() {
            let name = rest.len() - rest.trim_start_matches(is_name_part).len();
            let (word, after) = rest.split_at(name.max(first.len_utf8()));
            if !(first.is_whitespace() || "'\"".contains(first) || word.starts_with(VITES)) {
                found.0.push(word);
                found.1.push((line, column));
            }
            (rest, column) = (after, column + word.encode_utf16().count() as u32);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Frame;

    const ORIGINAL: &str = "import { hash } from './hash';

interface User {
  name: string;
}

// Calls hash twice.
export function sign(user: User): string {
  hash(user.name);

  hash(user.name);
  return [
    'a',
    wait(user as User),
  ];
}
";
    const LOADED: &str = r#"__vite_ssr_exportName__("sign", () => { try { return sign } catch {} });
const __vite_ssr_import_0__ = await __vite_ssr_import__("/hash.ts", {"importedNames":["hash"]});
function sign(user) {
(0,__vite_ssr_import_0__.hash)(user.name);
(0,__vite_ssr_import_0__.hash)(user.name);
return ["a", wait(user)];
added();
}
"#;

    #[test]
    fn a_call_gets_its_line_in_the_file_or_none() {
        let map = align("/a.ts", LOADED, ORIGINAL);
        for (line, column, expected) in
            [(4, 31, Some(9)), (5, 31, Some(11)), (6, 14, Some(14)), (7, 1, None), (99, 1, None)]
        {
            let mut frame = Frame { line: Some(line), column: Some(column), ..Frame::default() };
            map.rewrite("/a.ts", &mut frame);
            assert_eq!(frame.line, expected, "{line}:{column}");
        }
    }
}
