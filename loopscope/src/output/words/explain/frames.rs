//! A frame in words, short or in full.

use crate::output::words::{clean, cut};
use crate::process::identity::describe::file_name;
use crate::record::Frame;

/// What stands for a native function without a name.
pub const NATIVE_CODE: &str = "native code";
const LONGEST_TEXT: usize = 100;
/// Names that frameworks and languages give to many files of one project.
const COMMON_STEMS: [&str; 12] = [
    "__init__", "index", "layout", "models", "page", "route", "tasks", "urls", "views", "+layout",
    "+page", "+server",
];
/// Under these folders, a file's path is its route.
const ROUTE_FOLDERS: [&str; 3] = ["app", "pages", "routes"];
const MOST_FOLDERS: usize = 5;

pub fn text(untrusted: &str) -> String {
    clean(&cut(untrusted, LONGEST_TEXT))
}

/// The end of a path says the most.
pub fn path(untrusted: &str) -> String {
    let untrusted = &*crate::file_url::to_path(untrusted);
    match untrusted.char_indices().nth_back(LONGEST_TEXT) {
        Some((at, _)) => format!("…{}", clean(&untrusted[at..])),
        None => clean(untrusted),
    }
}

pub fn base_name(file: &str) -> String {
    path(if file.starts_with("node:") { file } else { file_name(file) })
}

/// A path's file name, after so many of its folders.
fn tail(file: &str, folders: usize) -> &str {
    file.rmatch_indices('/').nth(folders).map_or(file, |(at, _)| &file[at + 1..])
}

/// How many folders it usually takes to tell a file from others.
fn usual_folders(frame: &Frame, file: &str) -> usize {
    let stem = file_name(file).split('.').next().unwrap_or_default();
    if frame.package.is_some() || !COMMON_STEMS.contains(&stem) {
        return 0;
    }
    let mut folders = file.rsplit('/').skip(1).take(MOST_FOLDERS);
    folders.position(|folder| ROUTE_FOLDERS.contains(&folder)).map_or(1, |at| at + 1)
}

pub fn function(frame: &Frame) -> String {
    match (frame.name.as_ref().or(frame.function.as_ref()), frame.address) {
        (Some(name), _) if !name.is_empty() => text(name),
        (_, Some(address)) if frame.file.is_none() => format!("{address:#x}"),
        _ if frame.module.is_some() && frame.file.is_none() => NATIVE_CODE.into(),
        _ => "(anonymous)".into(),
    }
}

fn located(frame: &Frame, place: Option<String>) -> String {
    let place = place.or_else(|| frame.module.as_deref().map(base_name));
    let package = frame.package.as_deref().map(|name| format!("package {}", text(name)));
    let words: Vec<_> = place.into_iter().chain(package).collect();
    match words.is_empty() {
        true => function(frame),
        false => format!("{} ({})", function(frame), words.join(", ")),
    }
}

fn numbered(file: String, numbers: &[Option<u32>]) -> String {
    numbers.iter().map_while(|it| *it).fold(file, |file, number| format!("{file}:{number}"))
}

/// `renderReport (report.js:41)`, `GET (app/api/login/route.js:4)`
pub fn culprit(frame: &Frame) -> String {
    culprit_among(frame, &[])
}

/// The same, with as much of its path as tells it from the files of these frames.
pub fn culprit_among(frame: &Frame, others: &[&Frame]) -> String {
    let short = |file: &str| {
        let others = others.iter().filter_map(|it| it.file.as_deref()).filter(|it| *it != file);
        let tells =
            |&folders: &usize| others.clone().all(|it| tail(it, folders) != tail(file, folders));
        let folders = (usual_folders(frame, file)..=MOST_FOLDERS).find(tells);
        path(folders.filter(|_| !file.starts_with("node:")).map_or(file, |it| tail(file, it)))
    };
    located(frame, frame.file.as_deref().map(|file| numbered(short(file), &[frame.line])))
}

/// `renderReport (/app/report.js:41:7)`
pub fn in_full(frame: &Frame) -> String {
    let start =
        frame.start.filter(|_| frame.line.is_none()).map(|(line, _)| format!(", from line {line}"));
    let place =
        |file| numbered(path(file), &[frame.line, frame.column]) + &start.unwrap_or_default();
    located(frame, frame.file.as_deref().map(place))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(file: &str) -> Frame {
        Frame { function: Some("f".into()), file: Some(file.into()), ..Frame::default() }
    }

    #[test]
    fn a_file_has_enough_of_its_path_to_tell_it_from_others() {
        let others = [at("/srv/users/service.js"), at("/srv/v1/orders/db.js")];
        for (file, shown) in [
            ("/srv/src/orders.ts", "orders.ts"),
            ("/app/src/app/api/login/route.js", "app/api/login/route.js"),
            ("app/[id]/page.tsx", "app/[id]/page.tsx"),
            ("/srv/shop/views.py", "shop/views.py"),
            ("/srv/orders/service.js", "orders/service.js"),
            ("/srv/users/service.js", "service.js"),
            ("/srv/v2/orders/db.js", "v2/orders/db.js"),
            ("node:internal/timers", "node:internal/timers"),
        ] {
            assert_eq!(culprit_among(&at(file), &others.each_ref()), format!("f ({shown})"));
        }
    }
}
