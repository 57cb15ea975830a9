//! gzip and zstd around a recording: chosen by name to write, and by the first bytes to read.

use std::io::{self, Cursor, Read, Write};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

/// The largest zstd window, as a power of two: 128 MiB, as in the `zstd` command.
const WINDOW_LOG: u32 = 27;
/// A tenth smaller than the default level for a busy loop's Records, for 2 MB more memory.
const ZSTD_LEVEL: i32 = 6;

/// The plain bytes of `source`. A compressed stream that is cut ends in `UnexpectedEof`.
pub fn decompress(mut source: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    let mut magic = Vec::new();
    source.by_ref().take(4).read_to_end(&mut magic)?;
    let whole = Cursor::new(magic.clone()).chain(source);
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(whole)),
        // The second is a skippable frame, with which pzstd begins.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            let mut decoder = zstd::Decoder::new(whole)?;
            decoder.window_log_max(WINDOW_LOG)?;
            Box::new(decoder)
        }
        [0xfd, b'7', b'z', b'X'] => return Err(packed("xz", "xz -d")),
        [b'P', b'K', 3, 4] => return Err(packed("zip", "unzip")),
        [b'B', b'Z', b'h', b'1'..=b'9'] => return Err(packed("bzip2", "bzip2 -d")),
        _ => Box::new(whole),
    })
}

fn packed(format: &str, command: &str) -> io::Error {
    let why = format!(
        "it is packed with {format}, and only gzip and zstd are read; unpack it with `{command}`"
    );
    io::Error::new(io::ErrorKind::Unsupported, why)
}

/// Turns lines into the bytes of a file.
#[derive(Default)]
pub enum Compressor {
    #[default]
    Plain,
    Gzip(Box<GzEncoder<Vec<u8>>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Compressor {
    pub fn for_name(path: &Path) -> io::Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        Ok(match extension.to_str() {
            Some("gz") => Self::Gzip(Box::new(GzEncoder::new(Vec::new(), Default::default()))),
            Some("zst") => {
                let mut encoder = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
            _ => Self::Plain,
        })
    }

    /// The bytes to append. With them `lines` can be read back, even if nothing ever follows.
    pub fn push(&mut self, lines: &[u8]) -> io::Result<Vec<u8>> {
        let flushed = |to: &mut dyn Write| to.write_all(lines).and_then(|()| to.flush());
        match self {
            _ if lines.is_empty() => Ok(Vec::new()),
            Self::Plain => Ok(lines.to_vec()),
            Self::Gzip(to) => flushed(to).map(|()| std::mem::take(to.get_mut())),
            Self::Zstd(to) => flushed(to).map(|()| std::mem::take(to.get_mut())),
        }
    }

    /// The bytes that end the file.
    pub fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Plain => Ok(Vec::new()),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}
