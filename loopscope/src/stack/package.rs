//! Whose code a file is, going by its path: the runtime's, an installed package's, or the user's.

/// The npm, Deno or Python package that a file was installed with.
pub fn package_of(file: &str) -> Option<String> {
    let parts: Vec<_> = file.split('/').collect();
    // The last one counts: packages nest, and pnpm and Yarn put their stores in front.
    let is_store =
        |part: &&str| matches!(*part, "node_modules" | "site-packages" | "dist-packages");
    let Some(store) = parts.iter().rposition(is_store) else { return fetched_by_deno(&parts) };
    let name = match parts[store + 1..] {
        [scope, name, _, ..] if scope.starts_with('@') => format!("{scope}/{name}"),
        // Yarn's pnpm linker has `.store/ms-npm-2.1.3-<hash>/package`, with a dash after a scope.
        [".store", slug, _, ..] => {
            let end =
                ["-npm-", "-virtual-", "-patch-"].iter().filter_map(|it| slug.rfind(it)).max();
            slug[..end.unwrap_or(slug.len())].into()
        }
        [name, _, ..] => name.into(),
        [module] => module.split('.').next()?.into(),
        [] => return None,
    };
    (!name.is_empty()).then_some(name)
}

/// Deno names a remote module by its URL, and keeps npm's under `npm/<host>/<name>/<version>`.
fn fetched_by_deno(parts: &[&str]) -> Option<String> {
    let is_version =
        |part: &str| part.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit());
    let path = match parts {
        ["https:", "", _, path @ ..] => path,
        _ => &parts[parts.windows(2).position(|it| it[0] == "npm" && it[1].contains('.'))? + 2..],
    };
    match *path {
        [scope, name, version, _, ..] if scope.starts_with('@') && is_version(version) => {
            Some(format!("{scope}/{name}"))
        }
        [name, version, _, ..] if is_version(version) => Some(name.into()),
        _ => path
            .iter()
            .find_map(|it| it.split_once('@').filter(|it| is_version(it.1)))
            .map(|it| it.0.into()),
    }
}

/// Whether a file is part of Node or Deno itself, or of Python's standard library.
pub fn is_runtime(file: &str) -> bool {
    let is_python = |name: &str| {
        name.strip_prefix("python").is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()))
    };
    let mut pairs = file.split('/').zip(file.split('/').skip(1));
    file.starts_with("node:")
        || file.starts_with("ext:")
        || file.starts_with("<frozen ")
        || pairs.any(|(parent, name)| matches!(parent, "lib" | "lib64") && is_python(name))
            && package_of(file).is_none()
}

/// Whether a file is the user's, and neither the runtime's nor a package's.
pub fn is_own(file: &str) -> bool {
    !is_runtime(file) && package_of(file).is_none()
}

/// Whether a Java method is part of the JDK, or of the Netty that runs its loop.
pub fn is_java_platform(method: &str) -> bool {
    ["java.", "javax.", "jdk.", "sun.", "io.netty."].iter().any(|root| method.starts_with(root))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_belongs_to_the_runtime_a_package_or_the_user() {
        for (file, package, runtime) in [
            ("/app/server.js", None, false),
            ("/app/my_node_modules/a/b.js", None, false),
            ("/app/node_modules/bcryptjs/index.js", Some("bcryptjs"), false),
            ("node_modules/a/node_modules/b/lib/c.js", Some("b"), false),
            ("file:///app/node_modules/@babel/core/lib/a.mjs", Some("@babel/core"), false),
            ("/app/node_modules/.pnpm/zod@3.0.0/node_modules/zod/a.js", Some("zod"), false),
            ("/app/.yarn/cache/ms-npm-2.1.3-ab.zip/node_modules/ms/index.js", Some("ms"), false),
            ("/app/node_modules/.store/ms-npm-2.1.3-ab/package/index.js", Some("ms"), false),
            ("/app/.yarn/unplugged/ms-npm-2.1.3-ab/node_modules/ms/a.js", Some("ms"), false),
            ("/app/.yarn/__virtual__/ui-virtual-ab/1/packages/ui/a.js", None, false),
            ("/venv/lib/python3.12/site-packages/flask/app.py", Some("flask"), false),
            ("/usr/lib/python3/dist-packages/six.py", Some("six"), false),
            ("/app/lib/pythonic/a.py", None, false),
            ("/usr/lib/python3.11/json/decoder.py", None, true),
            ("<frozen importlib._bootstrap>", None, true),
            ("node:internal/timers", None, true),
            ("ext:core/01_core.js", None, true),
            ("/deno-dir/npm/registry.example/zod/4.1.0/v4/core.js", Some("zod"), false),
            ("/deno-dir/npm/registry.example/@koa/router/13.1.1/a.js", Some("@koa/router"), false),
            ("https://modules.example/@std/path/1.0.8/join.ts", Some("@std/path"), false),
            ("https://modules.example/x/oak@v17.1.3/mod.ts", Some("oak"), false),
            ("https://modules.example/main.ts", None, false),
            ("/app/npm/build.v2/src/main.ts", None, false),
            ("node_modules/", None, false),
        ] {
            assert_eq!(package_of(file).as_deref(), package, "{file}");
            assert_eq!(is_runtime(file), runtime, "{file}");
        }
    }
}
