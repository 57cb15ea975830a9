//! A sorted table of numbers, compressed in blocks so that a lookup unpacks only one.
//!
//! Each column of a block is compressed apart, with each number as a varint of its step from the
//! one above. Steps are small and repeat, so zstd leaves under two bytes of a mapping.

use zstd::bulk::{Compressor, Decompressor};

/// A line and a UTF-16 column, both from 0.
pub type Position = (u32, u32);

/// Larger blocks compress better, and make each lookup slower.
const BLOCK_ROWS: usize = 2048;
const LONGEST_VARINT: usize = 5;

struct Block<const N: usize> {
    first: Position,
    rows: usize,
    columns: [Box<[u8]>; N],
}

/// Rows of `N` numbers, of which the first two are the position that they are sorted by.
pub struct Table<const N: usize>(Box<[Block<N>]>);

pub fn position<const N: usize>(row: &[u32; N]) -> Position {
    (row[0], row[1])
}

impl<const N: usize> Table<N> {
    pub fn bytes(&self) -> usize {
        let columns = self.0.iter().flat_map(|block| &block.columns);
        size_of_val(&*self.0) + columns.map(|packed| packed.len()).sum::<usize>()
    }

    /// The rows at or before a position, the last first.
    pub fn back_from(&self, at: Position) -> impl Iterator<Item = [u32; N]> {
        let blocks = &self.0[..self.0.partition_point(|block| block.first <= at)];
        let rows = blocks.iter().rev().flat_map(|block| block.unpack().into_iter().rev());
        rows.skip_while(move |row| position(row) > at)
    }
}

impl<const N: usize> Block<N> {
    fn pack(rows: &[[u32; N]], compressor: &mut Compressor) -> Self {
        let columns = std::array::from_fn(|column| {
            let mut bytes = Vec::with_capacity(2 * rows.len());
            for row in 0..rows.len() {
                let step = rows[row][column].wrapping_sub(base(rows, row, column)).cast_signed();
                // The sign goes in the lowest bit.
                let mut rest = ((step << 1) ^ (step >> 31)).cast_unsigned();
                while rest >= 0x80 {
                    bytes.push(rest as u8 | 0x80);
                    rest >>= 7;
                }
                bytes.push(rest as u8);
            }
            // A copy, as shrinking each buffer in place would leave the heap full of holes.
            compressor.compress(&bytes).expect("zstd takes any bytes").as_slice().into()
        });
        Self { first: position(&rows[0]), rows: rows.len(), columns }
    }

    fn unpack(&self) -> Vec<[u32; N]> {
        let (mut rows, mut decompressor) = (vec![[0; N]; self.rows], Decompressor::default());
        for (column, packed) in self.columns.iter().enumerate() {
            let bytes = decompressor.decompress(packed, LONGEST_VARINT * self.rows);
            let (mut row, mut step, mut shift) = (0, 0, 0);
            for byte in bytes.expect("`pack` made these bytes") {
                (step, shift) = (step | u32::from(byte & 0x7f) << shift, shift + 7);
                if byte < 0x80 {
                    let signed = (step >> 1) ^ (step & 1).wrapping_neg();
                    rows[row][column] = base(&rows, row, column).wrapping_add(signed);
                    (row, step, shift) = (row + 1, 0, 0);
                }
            }
        }
        rows
    }
}

/// What a number is stored as a step from: the one above it. Numbers come in pairs, as a line and a
/// column do, and the second counts from 0 where the first has changed.
fn base<const N: usize>(rows: &[[u32; N]], row: usize, column: usize) -> u32 {
    let Some(above) = row.checked_sub(1).map(|above| &rows[above]) else { return 0 };
    let restarts = column % 2 == 1 && above[column - 1] != rows[row][column - 1];
    if restarts { 0 } else { above[column] }
}

/// Takes rows in the order of their positions, and holds only one block of them unpacked.
pub struct TableBuilder<const N: usize> {
    blocks: Vec<Block<N>>,
    rows: Vec<[u32; N]>,
    compressor: Compressor<'static>,
}

impl<const N: usize> Default for TableBuilder<N> {
    fn default() -> Self {
        let compressor = Compressor::new(1).expect("zstd has this level");
        Self { blocks: Vec::new(), rows: Vec::new(), compressor }
    }
}

impl<const N: usize> TableBuilder<N> {
    pub fn push(&mut self, row: [u32; N]) {
        if self.rows.len() == BLOCK_ROWS {
            self.blocks.push(Block::pack(&self.rows, &mut self.compressor));
            self.rows.clear();
        }
        self.rows.push(row);
    }

    pub fn last(&self) -> Option<&[u32; N]> {
        self.rows.last()
    }

    pub fn finish(mut self) -> Table<N> {
        if !self.rows.is_empty() {
            self.blocks.push(Block::pack(&self.rows, &mut self.compressor));
        }
        Table(self.blocks.into())
    }
}
