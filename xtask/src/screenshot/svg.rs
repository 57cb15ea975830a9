//! Draws a captured terminal as SVG. Each word is placed on the grid, and blocks and rules are
//! shapes, so the picture does not depend on the reader's fonts.

const CELL_WIDTH: usize = 8;
const CELL_HEIGHT: usize = 18;
const MARGIN: usize = 14;
const BACKGROUND: &str = "#16181d";
const FOREGROUND: &str = "#d7dae0";
const FAINT: &str = "#7a818e";
const PALETTE: [&str; 8] =
    [BACKGROUND, "#f2777a", "#8fc97a", "#e5c07b", "#61afef", "#d291e4", "#56b6c2", FOREGROUND];

#[derive(Clone, Copy, Default, PartialEq)]
struct Pen {
    colour: Option<usize>,
    bold: bool,
    dim: bool,
    reversed: bool,
}

impl Pen {
    /// Takes the parameters of a Select Graphic Rendition sequence.
    fn change(&mut self, parameters: &str) {
        let mut codes = parameters.split(';').map(|code| code.parse().unwrap_or(0));
        while let Some(code) = codes.next() {
            match code {
                0 => *self = Self::default(),
                1 => self.bold = true,
                2 => self.dim = true,
                7 => self.reversed = true,
                22 => (self.bold, self.dim) = (false, false),
                27 => self.reversed = false,
                30..=37 => self.colour = Some(code - 30),
                38 => self.colour = codes.nth(1),
                39 => self.colour = None,
                _ => {}
            }
        }
    }

    fn ink(self) -> &'static str {
        let plain = if self.dim { FAINT } else { FOREGROUND };
        self.colour.and_then(|at| PALETTE.get(at).copied()).unwrap_or(plain)
    }
}

/// `screen` is what `tmux capture-pane -e` printed.
pub fn draw(screen: &str, columns: usize, rows: usize) -> String {
    let (width, height) = (columns * CELL_WIDTH + 2 * MARGIN, rows * CELL_HEIGHT + 2 * MARGIN);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\" font-size=\"13.3\" \
         font-family=\"'DejaVu Sans Mono',Menlo,Consolas,monospace\">\n\
         <rect width=\"{width}\" height=\"{height}\" rx=\"8\" fill=\"{BACKGROUND}\"/>\n"
    );
    let mut pen = Pen::default();
    for (row, line) in screen.lines().enumerate() {
        let (mut x, y) = (MARGIN, MARGIN + row * CELL_HEIGHT);
        let cells = cells(line, &mut pen);
        let is_text = |c| eighths(c).is_none() && c != '─';
        for run in cells.chunk_by(|a, b| a == b || a.1 == b.1 && is_text(a.0) && is_text(b.0)) {
            svg += &shapes(run, x, y);
            x += run.len() * CELL_WIDTH;
        }
        svg.push('\n');
    }
    svg + "</svg>\n"
}

fn cells(line: &str, pen: &mut Pen) -> Vec<(char, Pen)> {
    let mut cells = Vec::new();
    for (at, mut text) in line.split("\x1b[").enumerate() {
        if let Some((parameters, rest)) = text.split_once('m').filter(|_| at > 0) {
            pen.change(parameters);
            text = rest;
        }
        cells.extend(text.chars().map(|c| (c, *pen)));
    }
    cells
}

fn eighths(c: char) -> Option<usize> {
    "▁▂▃▄▅▆▇█".chars().position(|block| block == c).map(|at| at + 1)
}

fn shapes(run: &[(char, Pen)], x: usize, y: usize) -> String {
    let ((first, pen), width) = (run[0], run.len() * CELL_WIDTH);
    let rect = |top: usize, height: usize| {
        let (y, ink) = (y + top, pen.ink());
        format!(
            r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{ink}" shape-rendering="crispEdges"/>"#
        )
    };
    if let Some(height) = eighths(first).map(|eighths| eighths * CELL_HEIGHT / 8) {
        return rect(CELL_HEIGHT - height, height);
    }
    if first == '─' {
        return rect(CELL_HEIGHT / 2, 1);
    }
    let mut svg = if pen.reversed { rect(0, CELL_HEIGHT) } else { String::new() };
    let ink = if pen.reversed { BACKGROUND } else { pen.ink() };
    let (baseline, weight) = (y + CELL_HEIGHT - 5, if pen.bold { "bold" } else { "normal" });
    let (whole, mut left) = (String::from_iter(run.iter().map(|cell| cell.0)), x);
    for word in whole.split(' ') {
        let width = word.chars().count() * CELL_WIDTH;
        if width > 0 {
            let word = word.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            svg += &format!(
                r#"<text x="{left}" y="{baseline}" textLength="{width}" fill="{ink}" font-weight="{weight}">{word}</text>"#
            );
        }
        left += width + CELL_WIDTH;
    }
    svg
}
