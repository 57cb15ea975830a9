//! Shares from 0 to 1, as block characters.

/// A bar to the right. Only nothing is drawn as nothing.
pub fn bar(share: f64, width: usize) -> String {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share.clamp(0.0, 1.0) * width as f64 * 8.0).ceil() as usize;
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}

/// One cell of a column that is `rows` high; row 0 is its foot.
pub fn column(share: f64, row: usize, rows: usize) -> char {
    const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let eighths = (share * rows as f64 * 8.0).ceil() as usize;
    EIGHTHS[eighths.saturating_sub(row * 8).min(8)]
}
