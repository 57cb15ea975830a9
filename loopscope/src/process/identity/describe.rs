//! A short name for a process: its program, and its script if it has one. Other arguments may
//! hold secrets, so a word is shown only when it is known to be the script.

use crate::process::memory::command_line;
use crate::process::procfs;
use crate::record::Pid;

/// Room for a long Java class path ahead of the main class.
const MAX_COMMAND_LINE: u64 = 256 << 10;
const MAX_PROGRAM: usize = 32;
const MAX_SCRIPT: usize = 64;

const NODE_FLAGS_WITH_VALUE: &[&str] = &[
    "-r",
    "-C",
    "--require",
    "--import",
    "--loader",
    "--experimental-loader",
    "--conditions",
    "--env-file",
    "--env-file-if-exists",
    "--title",
    "--inspect-port",
    "--input-type",
    "--watch-path",
    "--disable-warning",
    "--unhandled-rejections",
    "--dns-result-order",
    "--max-http-header-size",
    "--icu-data-dir",
    "--openssl-config",
    "--tls-keylog",
    "--redirect-warnings",
    "--diagnostic-dir",
    "--report-dir",
    "--cpu-prof-dir",
    "--heap-prof-dir",
];
const JAVA_FLAGS_WITH_VALUE: &[&str] = &["-cp", "-classpath", "-p"];

/// The text is the target's own: clean it before it reaches a terminal.
pub fn describe(pid: Pid) -> String {
    of_line(pid, command_line(pid, MAX_COMMAND_LINE).unwrap_or_default())
}

/// For a process whose memory does not answer.
pub fn by_procfs(pid: Pid) -> String {
    of_line(pid, Vec::new())
}

fn of_line(pid: Pid, mut line: Vec<u8>) -> String {
    if line.iter().all(|&byte| byte == 0) {
        line = procfs::text(pid, "comm").unwrap_or_default().into();
    }
    name(&String::from_utf8_lossy(&line), &procfs::executable(pid))
}

pub fn name(command_line: &str, executable: &str) -> String {
    let mut words: Vec<&str> = command_line.split('\0').collect();
    // A process that sets its title writes one string, which may repeat its arguments.
    if words[0].contains(char::is_whitespace) && words[0] != executable {
        words = words[0].split_whitespace().collect();
    }
    let (program, arguments) = match words.split_first() {
        Some((first, rest)) if !file_name(first).is_empty() => (file_name(first), rest),
        _ => (file_name(executable), &[][..]),
    };
    let detail = match (interpreter(program), interpreter(file_name(executable))) {
        (Some(script), _) => script(arguments).map(str::to_owned),
        // A role, as in "nginx: worker process".
        _ if program.ends_with(':') => {
            let role = arguments.first().filter(|word| word.chars().all(char::is_alphabetic));
            role.map(|&role| role.to_owned())
        }
        (None, Some(_)) => Some(format!("({})", file_name(executable))),
        (None, None) => None,
    };
    let program = tail(if program.is_empty() { "unknown" } else { program }, MAX_PROGRAM);
    match detail.filter(|detail| !detail.is_empty()) {
        Some(detail) => format!("{program} {}", tail(&detail, MAX_SCRIPT)),
        None => program,
    }
}

type FindScript = for<'a> fn(&[&'a str]) -> Option<&'a str>;

fn interpreter(program: &str) -> Option<FindScript> {
    match program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-') {
        "node" | "nodejs" => Some(node_script),
        "python" | "pypy" => Some(python_script),
        "java" => Some(java_script),
        _ => None,
    }
}

fn node_script<'a>(arguments: &[&'a str]) -> Option<&'a str> {
    let mut words = arguments.iter().copied();
    // Node keeps gaining flags, so a word after an unlisted one may be that flag's value.
    let mut may_be_value = false;
    while let Some(word) = words.next() {
        match word.split_once('=').map_or(word, |(flag, _)| flag) {
            "-" | "-e" | "--eval" | "-p" | "--print" | "-pe" => return None,
            "--" => return words.next(),
            _ if NODE_FLAGS_WITH_VALUE.contains(&word) => {
                words.next();
                may_be_value = false;
            }
            _ if word.starts_with('-') => may_be_value = !word.contains('='),
            _ => return (!may_be_value || looks_like_script(word)).then_some(word),
        }
    }
    None
}

fn looks_like_script(word: &str) -> bool {
    [".js", ".mjs", ".cjs", ".ts", ".mts", ".cts"].iter().any(|suffix| word.ends_with(suffix))
        || word.contains("bin/")
}

fn python_script<'a>(arguments: &[&'a str]) -> Option<&'a str> {
    let mut words = arguments.iter().copied();
    while let Some(word) = words.next() {
        match word.strip_prefix('-') {
            None => return Some(word),
            Some("") => return None,
            Some("-") => return words.next(),
            Some("-check-hash-based-pycs") => drop(words.next()),
            Some(flags) => {
                // Flags cluster; the first that takes a value has the rest, or the next word.
                let Some(at) = flags.find(['c', 'm', 'W', 'X']) else { continue };
                let (flag, rest) = flags[at..].split_at(1);
                let value = if rest.is_empty() { words.next() } else { Some(rest) };
                match flag {
                    "c" => return None,
                    "m" => return value,
                    _ => {}
                }
            }
        }
    }
    None
}

fn java_script<'a>(arguments: &[&'a str]) -> Option<&'a str> {
    let mut words = arguments.iter().copied();
    while let Some(word) = words.next() {
        match word {
            "-jar" | "-m" | "--module" => return words.next().filter(|w| !w.starts_with('-')),
            _ if word.starts_with("--module=") => return word.strip_prefix("--module="),
            // An argument file may name the main class, which makes the next word an argument.
            _ if word.starts_with('@') => return None,
            "--enable-preview" | "--show-version" => {}
            _ if JAVA_FLAGS_WITH_VALUE.contains(&word) => drop(words.next()),
            _ if word.starts_with("--") && !word.contains('=') => drop(words.next()),
            _ if word.starts_with('-') => {}
            _ => return Some(word),
        }
    }
    None
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// At most `limit` characters, from the end: that is where paths differ.
fn tail(text: &str, limit: usize) -> String {
    match text.chars().count().saturating_sub(limit) {
        0 => text.to_owned(),
        excess => std::iter::once('…').chain(text.chars().skip(excess + 1)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_script_is_shown_and_no_other_argument() {
        for (line, expected) in [
            ("/usr/bin/node server.js SECRET", "node server.js"),
            ("node --inspect -r dotenv.js --max-old-space-size=9 dist/app", "node dist/app"),
            ("node --enable-source-maps app.mjs SECRET", "node app.mjs"),
            ("node --unlisted SECRET app.js", "node"),
            ("node -e SECRET", "node"),
            ("node --eval=code SECRET", "node"),
            ("node - SECRET", "node"),
            ("python3.12 -u -X dev -Wignore app.py SECRET", "python3.12 app.py"),
            ("python -um http.server SECRET", "python http.server"),
            ("python -uc SECRET", "python"),
            ("python -cSECRET SECRET", "python"),
            ("java -Dkey=SECRET -cp a:b --add-opens x org.Main SECRET", "java org.Main"),
            ("java -Xmx1g -jar app.jar SECRET", "java app.jar"),
            ("java @options SECRET", "java"),
            ("/bin/mysql -p SECRET", "mysql"),
        ] {
            assert_eq!(name(&line.replace(' ', "\0"), ""), expected);
        }
    }

    #[test]
    fn a_title_is_shown_without_the_arguments_in_it() {
        for (line, executable, expected) in [
            ("npm exec tool SECRET\0\0\0", "/usr/bin/node", "npm (node)"),
            ("node /srv/app.js SECRET\0\0", "/usr/bin/node", "node /srv/app.js"),
            ("api\0\0\0\0", "/usr/bin/node", "api (node)"),
            ("nginx: worker process\0", "/usr/sbin/nginx", "nginx: worker"),
            ("/opt/my app/node\0a.js\0", "/opt/my app/node", "node a.js"),
            ("  \0", "/usr/bin/node", "node"),
            ("", "", "unknown"),
        ] {
            assert_eq!(name(line, executable), expected);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_command_line_gives_a_short_name(
            line in "(node|python|java|.{0,50})([\\x00 ](-{0,2}[cmXeé=]{0,3}|.{0,99})){0,5}",
        ) {
            let length = name(&line, "").chars().count();
            prop_assert!((1..=MAX_PROGRAM + 1 + MAX_SCRIPT).contains(&length));
        }
    }
}
