//! The machine's own qemu, or else Debian's, unpacked beside it. Installing that one would remove a
//! `qemu-utils` from the backports.

use std::ffi::OsString;

use anyhow::Result;

use crate::arch::Arch;
use crate::cache::Entry;
use crate::command;
use crate::fetch::apt;

/// The words of a command that starts qemu with a machine of this CPU. They set its variables, as
/// sudo would drop ours.
pub fn words(arch: Arch) -> Result<Vec<OsString>> {
    let (package, machine): (_, &[&str]) = match arch {
        Arch::X86_64 => ("qemu-system-x86", &[]),
        // Return addresses are signed, as on Graviton 3, by a method that is quick to emulate.
        Arch::Aarch64 => {
            ("qemu-system-arm", &["-machine", "virt", "-cpu", "max,pauth-impdef=on,sve=off"])
        }
    };
    let mut words = program(&format!("qemu-system-{}", arch.name()), package)?;
    words.extend(machine.iter().map(Into::into));
    Ok(words)
}

fn program(name: &str, package: &str) -> Result<Vec<OsString>> {
    if let Some(program) = command::find(name) {
        return Ok(vec![program.into()]);
    }
    let root =
        Entry::named(package)?.or_fetch(|root| apt::unpack_with_missing(&[package], root))?;
    let (at, libraries) = (root.display(), format!("lib/{}-linux-gnu", Arch::HOST.name()));
    let words = [
        "env".to_owned(),
        format!("LD_LIBRARY_PATH={at}/usr/{libraries}:{at}/{libraries}"),
        format!("QEMU_MODULE_DIR={at}/usr/{libraries}/qemu"),
        format!("{at}/usr/bin/{name}"),
    ];
    let firmware = ["qemu", "seabios"].map(|it| ["-L".to_owned(), format!("{at}/usr/share/{it}")]);
    Ok(words.into_iter().chain(firmware.into_iter().flatten()).map(Into::into).collect())
}
