//! Whose code a file is: the runtime's, an installed package's, or the user's own.

pub fn package_of(file: &str) -> Option<String> {
    let mut parts = file.rsplit_once("node_modules/")?.1.split('/');
    let first = parts.next()?;
    Some(if first.starts_with('@') { format!("{first}/{}", parts.next()?) } else { first.into() })
}

pub fn is_runtime(file: &str) -> bool {
    file.starts_with("node:")
}
