//! Sizes as people type them: `512MB`, `1 GiB`.

use bytesize::ByteSize;

const LEAST: ByteSize = ByteSize::kb(100);

/// In bytes.
pub fn parse(text: &str) -> Result<u64, String> {
    let text = text.trim();
    match text.parse::<ByteSize>() {
        Ok(_) if text.parse::<f64>().is_ok() => {
            Err(format!("{text:?} has no unit; write {text}MB or {text}GB"))
        }
        Ok(size) if size >= LEAST => Ok(size.as_u64()),
        Ok(_) => Err(format!("{text:?} is too small; give at least 100kB")),
        Err(_) => Err(format!("{text:?} is not a size; write a number and a unit, such as 512MB")),
    }
}
