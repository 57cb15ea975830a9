//! A script and a second text, with a zero byte between them. The second is decoded as the script's
//! map, and aligned with it as the file that it was loaded from.

use super::map::Map;
use super::{align, decode, find, paths, script};
use crate::record::Frame;

const SCRIPT: &str = "/app/dist/a.js";

pub fn read(input: &[u8]) -> bool {
    let input = String::from_utf8_lossy(input);
    let (text, other) = input.split_once('\0').unwrap_or((&input, ""));
    let url = script::map_url(script::unwrapped(text));
    let place = url.and_then(|url| paths::of_map(SCRIPT, url)).unwrap_or(SCRIPT.into());
    let _ = (paths::tails(&place), paths::of_script(&place));
    let inline = url.filter(|url| url.starts_with("data:")).and_then(|url| find::inline(url).ok());
    let json = inline.as_deref().unwrap_or(other.as_bytes());
    let decoded = [Some(text), None].map(|text| decode::decode(json, &place, text).ok());
    let aligned = decoded[1].is_none().then(|| align::align(SCRIPT, text, other));
    decoded.iter().chain([&aligned]).flatten().for_each(rewrite);
    decoded[0].is_some() || aligned.is_some_and(|map| !map.positions()[0].is_empty())
}

fn rewrite(map: &Map) {
    let positions = map.positions();
    assert!(positions.iter().all(|it| it.is_sorted()));
    for (line, column) in positions.into_iter().flatten().take(64) {
        let at = (line.saturating_add(1), column.saturating_add(1));
        let (function, column) = (Some("t".into()), Some(at.1).filter(|_| column % 2 == 0));
        let mut frame =
            Frame { function, line: Some(at.0), column, defined_at: Some(at), ..Frame::default() };
        map.rewrite("/a.js", &mut frame);
        assert!(frame.line != Some(0) && frame.column != Some(0));
    }
}

#[cfg(test)]
pub fn seeds() -> Vec<Vec<u8>> {
    let text = "function t(e){return n(e)}var r=e=>t(e),é=async function*(){};\n";
    let map = r#"{"version":3,"sourceRoot":"webpack://app/./","sources":["../src/a.ts",null],"names":["render","helper"],"mappings":"AAAA,SAASA,YACAC,SAGHA,KACJD,K;"}"#;
    let index = format!(r#"{{"sections":[{{"offset":{{"line":0,"column":1}},"map":{map}}}]}}"#);
    let encoded = data_encoding::BASE64.encode(map.as_bytes());
    [
        format!("{text}//# sourceMappingURL=../maps/a%20b.js.map?v=1\n\0{map}"),
        format!("{text}/*# sourceMappingURL=file:///a.map */\0)]}}'\n{index}"),
        format!("{text}//# sourceMappingURL=data:application/json;base64,{encoded}\n}});"),
        format!("{text}//# sourceMappingURL=data:application/json,{}", map.replace('"', "%22")),
        "'use strict';\nconst a = (0, _b.b)(1);\nfunction é() { a() }\n\0\
         import { b } from 'b';\nconst a = b(1);\n\nexport function é() { a() }\n"
            .into(),
    ]
    .map(Vec::from)
    .into()
}
