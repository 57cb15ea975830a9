//! Which CPython a binary is.

use std::fmt;

use crate::process::Elf;
use crate::runtime::code::Function;

const MAX_TEXT: usize = 16;

/// In the form of `sys.hexversion`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(pub u32);

impl Version {
    pub fn of(elf: &Elf) -> Option<Self> {
        let Some(symbol) = elf.symbol("Py_Version") else { return Self::from_code(elf) };
        Some(Self(u32::from_le_bytes(elf.read(symbol.address, 4)?.try_into().ok()?)))
    }

    /// Before 3.11 the version is only a string, which has no symbol.
    fn from_code(elf: &Elf) -> Option<Self> {
        Function::named(elf, "Py_GetVersion")?.constants().into_iter().find_map(|address| {
            let text = elf.read(address, MAX_TEXT)?;
            Self::parse(str::from_utf8(text.split(|&byte| byte == 0).next()?).ok()?)
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.trim_end_matches('+').splitn(3, '.');
        let (major, minor, rest) = (parts.next()?, parts.next()?, parts.next()?);
        let (patch, release) = LEVELS
            .iter()
            .find_map(|&(level, mark)| {
                let (patch, serial) = rest.split_once(mark)?;
                Some((patch, level << 4 | serial.parse::<u8>().ok()? & 0xf))
            })
            .unwrap_or((rest, 0xf0));
        let bytes = [major.parse().ok()?, minor.parse().ok()?, patch.parse().ok()?, release];
        Some(Self(u32::from_be_bytes(bytes)))
    }

    /// The major and minor number.
    pub fn series(self) -> (u8, u8) {
        let [major, minor, ..] = self.0.to_be_bytes();
        (major, minor)
    }

    /// Layouts still change during the alpha and beta releases.
    pub fn is_frozen(self) -> bool {
        self.0 & 0xf0 >= 0xc0
    }
}

const LEVELS: [(u8, &str); 3] = [(0xa, "a"), (0xb, "b"), (0xc, "rc")];

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [major, minor, patch, release] = self.0.to_be_bytes();
        write!(f, "{major}.{minor}.{patch}")?;
        match LEVELS.iter().find(|(level, _)| *level == release >> 4) {
            Some((_, mark)) => write!(f, "{mark}{}", release & 0xf),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_reads_and_prints_as_python_writes_it() {
        for (text, hex) in [("3.10.22", 0x030a_16f0), ("3.10.0rc2", 0x030a_00c2)] {
            assert_eq!(Version::parse(text), Some(Version(hex)));
            assert_eq!(Version(hex).to_string(), text);
        }
        assert_eq!(Version::parse("%.80s (%.80s)"), None);
    }
}
