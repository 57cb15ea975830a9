//! What is known of bundlers and their output: whose code is in it, and how to get its map.

use crate::record::{Frame, Generated};
use crate::stack::package::package_of;

/// The package of code that a map lists as another party's, if its path names none.
const UNNAMED: &str = "(unnamed)";
pub const NEXTS_OUTPUT: &str = "/.next/server/";
/// Under Next's `src`. In its webpack builds they are named as Next's own maps name them.
const NEXTS_FOLDERS: [&str; 5] = ["build/", "client/", "lib/", "server/", "shared/"];

/// Whose code a frame is, once any map has been applied. `None` for the user's and the runtime's.
pub fn package(frame: &Frame) -> Option<String> {
    let file = frame.file.as_deref()?;
    let script = frame.generated.as_ref().map_or(file, |it| &it.script);
    // The sources in a package's map may point anywhere. A folder such as `.vite` is a tool's cache.
    let of_script = package_of(script).filter(|it| !it.starts_with('.'));
    let is_ignored = frame.generated.as_ref().is_some_and(|it| it.is_ignored);
    of_script.or_else(|| package_of(file)).or_else(|| match script.split_once(NEXTS_OUTPUT) {
        Some((_, output)) if is_ignored || is_nexts(output, file) => Some("next".into()),
        _ if file.starts_with("webpack/") && frame.generated.is_some() => Some("webpack".into()),
        _ => is_ignored.then(|| UNNAMED.into()),
    })
}

/// `output` is the script's path in Next's output.
fn is_nexts(output: &str, file: &str) -> bool {
    let in_sources = file
        .strip_prefix("../../")
        .and_then(|it| it.trim_start_matches("../").strip_prefix("src/"));
    let name = output.rsplit('/').next().unwrap_or(output);
    in_sources.is_some_and(|path| NEXTS_FOLDERS.iter().any(|folder| path.starts_with(folder)))
        || matches!(name, "webpack-runtime.js" | "[turbopack]_runtime.js")
        || name.starts_with("node_modules_next_")
}

/// Node-RED runs the code of a function node after one line of its own. This gives the editor's line.
pub fn unwrap_function_node(frame: &mut Frame) {
    let file = frame.file.as_ref().filter(|it| it.starts_with("Function node:"));
    if let Some(script) = file.filter(|_| frame.generated.is_none()).cloned() {
        frame.generated = Some(Generated { script, begins: None, is_ignored: false }.into());
        frame.line = frame.line.and_then(|line| line.checked_sub(1)).filter(|&line| line > 0);
    }
}

/// Turbopack's script for a page is a list of minified chunks. It has a map if they have.
pub fn loads_chunks(text: &str) -> bool {
    text.lines().next().is_some_and(|line| line.contains("/[turbopack]_runtime.js\")("))
}

/// For a minified script that has no map: what that means, and how its build makes one.
pub fn hint(script: &str, text: &str) -> String {
    let setting = if script.contains(NEXTS_OUTPUT) {
        "set experimental.serverSourceMaps in next.config.js (Turbopack also needs turbopackSourceMaps)"
    } else if script.contains("/.output/server/") {
        "set sourcemap.server in nuxt.config, or sourceMap in Nitro's"
    } else if text.contains("webpack") {
        "set devtool to 'source-map' in webpack's config"
    } else {
        "build with --sourcemap (esbuild), build.sourcemap (Vite) or devtool (webpack)"
    };
    format!(
        "Minified code has no source map, so its names and lines are the bundle's, and packages in it \
         count as your code. To get one, {setting}. Deploy the maps, or give their folder to --source-maps."
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_its_scripts_packages_else_its_sources_else_the_users_unless_the_map_ignores_it() {
        let (validator, page) =
            ("/a/node_modules/class-validator/cjs/a.js", "/a/.next/server/page.js");
        for (script, file, is_ignored, expected) in [
            (validator, "/a/node_modules/src/a.ts", false, Some("class-validator")),
            ("/a/node_modules/next/dist/a.js", "dist/compiled/react.js", true, Some("next")),
            ("/a/node_modules/.vite/deps/ms.js", "/a/node_modules/ms/a.js", false, Some("ms")),
            ("/a/dist/a.js", "../node_modules/ms/a.js", true, Some("ms")),
            ("/a/dist/a.js", "/a/vendor/a.js", true, Some(UNNAMED)),
            ("/a/dist/a.js", "webpack/bootstrap", false, Some("webpack")),
            ("/a/dist/a.js", "../../src/server/a.ts", false, None),
            (page, "../../../src/server/a.ts", false, Some("next")),
            (page, "[turbopack]/runtime.ts", true, Some("next")),
            (page, "../src/lib/db.ts", false, None),
            (page, "src/server/a.ts", false, None),
            (page, "../../packages/ui/src/lib/a.ts", false, None),
        ] {
            let generated =
                Some(Generated { script: script.into(), begins: None, is_ignored }.into());
            let frame = Frame { file: Some(file.into()), generated, ..Frame::default() };
            assert_eq!(package(&frame).as_deref(), expected, "{script} {file}");
        }
    }
}
