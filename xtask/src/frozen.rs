//! The app whose stall the guests have to name: `frozen.js`, as if built from `frozen.ts`.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

const SCRIPT: &str = include_str!("../install/frozen.js");

/// The original has two more lines at its top, so the stall is at `frozen.ts:7`.
pub fn write(folder: &Path) -> Result<()> {
    let mappings = format!("AAEA{}", ";AACA".repeat(SCRIPT.lines().count() - 1));
    let map = json!({ "version": 3, "sources": ["frozen.ts"], "names": [], "mappings": mappings });
    fs::write(folder.join("frozen.js"), SCRIPT)?;
    fs::write(folder.join("frozen.js.map"), map.to_string())?;
    Ok(fs::write(folder.join("frozen.ts"), format!("export {{}};\n\n{SCRIPT}"))?)
}
