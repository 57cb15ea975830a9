//! The machine's own qemu, or else Debian's, unpacked beside it. Installing that one would remove a
//! `qemu-utils` from the backports.

use std::ffi::OsString;

use anyhow::Result;

use crate::cache::Entry;
use crate::command;
use crate::fetch::apt;

const PROGRAM: &str = "qemu-system-x86_64";
const PACKAGE: &str = "qemu-system-x86";
const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

/// The words of a command that starts qemu. They set its variables, as sudo would drop ours.
pub fn words() -> Result<Vec<OsString>> {
    if let Some(program) = command::find(PROGRAM) {
        return Ok(vec![program.into()]);
    }
    let root = Entry::named(PACKAGE)?.or_fetch(|root| {
        apt::available_version(PACKAGE)?;
        let mut packages = vec![PACKAGE.to_owned()];
        packages.extend(apt::missing_dependencies(PACKAGE, PACKAGE)?);
        apt::unpack(&packages, root)
    })?;
    let at = root.display();
    let words = [
        "env".to_owned(),
        format!("LD_LIBRARY_PATH={at}/{LIBRARIES}:{at}/lib/x86_64-linux-gnu"),
        format!("QEMU_MODULE_DIR={at}/{LIBRARIES}/qemu"),
        format!("{at}/usr/bin/{PROGRAM}"),
    ];
    let firmware = ["qemu", "seabios"].map(|it| ["-L".to_owned(), format!("{at}/usr/share/{it}")]);
    Ok(words.into_iter().chain(firmware.into_iter().flatten()).map(Into::into).collect())
}
