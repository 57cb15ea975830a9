//! Reads a program's own values: dictionaries, attributes, sequences and a frame's arguments.
//!
//! Each read has a bound. Types are known by their names, as few of them are exported.

use std::iter::successors;

use super::chain::{RawFrame, TAG_BITS};
use super::heap::{BYTES_DATA, Heap, SIZE, TYPE};

const TYPE_NAME: u64 = 24;
const TYPE_SIZE: u64 = 32;
const TYPE_FLAGS: u64 = 168;
const TYPE_BASE: u64 = 256;
const TYPE_DICT_OFFSET: u64 = 288;
const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_DICT: u64 = 1 << 4;
/// Before an object whose dictionary the interpreter manages; and in 3.11, its values.
const BEFORE_DICT: u64 = 24;
const BEFORE_VALUES: u64 = 32;
const VALUES_ARE_VALID: u64 = 3;
const DICT_KEYS: u64 = 32;
const DICT_VALUES: u64 = 40;
const SET_MASK: u64 = 32;
const SET_TABLE: u64 = 40;
const CELL_CONTENT: u64 = 16;
/// Of an integer, a list, a method and a `functools.partial`: the digit, items, `self` and arguments.
pub const SECOND_FIELD: u64 = 24;

const MOST_ENTRIES: u64 = 256;
const MOST_ARGUMENTS: u32 = 8;
const MOST_BASES: usize = 8;

impl Heap<'_> {
    fn at_least(&self, minor: u8) -> bool {
        self.layout.minor >= minor
    }

    pub fn pointer(&self, object: u64, offset: u64) -> Option<u64> {
        self.word(object, offset).map(|it| it & !TAG_BITS).filter(|&it| it != 0)
    }

    /// Whether an object's type, or one that it derives from, has this name.
    pub fn is(&self, object: u64, name: &str) -> bool {
        let wanted = [name.as_bytes(), &[0]].concat();
        let has_name = |of_type| {
            let text = self.word(of_type, TYPE_NAME);
            text.and_then(|it| self.memory.bytes(it, wanted.len())).is_some_and(|it| it == wanted)
        };
        let types = successors(self.pointer(object, TYPE), |&it| self.pointer(it, TYPE_BASE));
        types.take(MOST_BASES).any(has_name)
    }

    fn is_string(&self, object: u64, text: &str) -> bool {
        self.word(object, SIZE) == Some(text.len() as u64)
            && self.string(object).is_some_and(|it| it == text)
    }

    pub fn bytes(&self, object: u64, most: usize) -> Option<Vec<u8>> {
        let len = self.size_if(object, self.roots.bytes_type)?.min(most as u64);
        self.memory.bytes(object.checked_add(BYTES_DATA)?, len as usize)
    }

    /// A truth value or a small integer that is not negative.
    pub fn number(&self, object: u64) -> Option<u32> {
        self.is(object, "int").then(|| self.memory.u32(object.checked_add(SECOND_FIELD)?))?
    }

    /// The first items of a tuple or a list; none for any other value.
    pub fn items(&self, object: u64, most: u64) -> Vec<u64> {
        let first = match self.is(object, "tuple") {
            true => object.checked_add(if self.at_least(14) { 32 } else { 24 }),
            false => self.pointer(object, SECOND_FIELD).filter(|_| self.is(object, "list")),
        };
        let len = first.and(self.word(object, SIZE)).unwrap_or(0).min(most);
        (0..len).map_while(|index| self.pointer(first?, 8 * index)).collect()
    }

    /// `None` for a set with room for more than `most`.
    pub fn members(&self, set: u64, most: u64) -> Option<Vec<u64>> {
        let mask = self.word(set, SET_MASK).filter(|&mask| mask < most && self.is(set, "set"))?;
        let table = self.memory.words(self.word(set, SET_TABLE)?, 16 * (mask as usize + 1))?;
        // An entry that was deleted has this in place of its hash.
        let used = table.as_chunks().0.iter().filter(|&&[key, hash]| key != 0 && hash != u64::MAX);
        Some(used.map(|&[key, _]| key).collect())
    }

    /// What a cell holds, or any other value as it is.
    pub fn unwrapped(&self, value: u64) -> Option<u64> {
        if self.is(value, "cell") { self.pointer(value, CELL_CONTENT) } else { Some(value) }
    }

    pub fn entry(&self, dict: u64, key: &str) -> Option<u64> {
        self.is(dict, "dict").then_some(())?;
        self.value_for(self.word(dict, DICT_KEYS)?, self.pointer(dict, DICT_VALUES), key)
    }

    /// The values are apart from the keys where many objects share those.
    fn value_for(&self, keys: u64, values: Option<u64>, key: &str) -> Option<u64> {
        // An entry is a key and a value, and in some tables a hash before those.
        let (count, first_key, stride) = if self.at_least(11) {
            let has_hashes = u64::from(self.byte(keys, 10)? == 0);
            let indices = 1_u64.checked_shl(self.byte(keys, 9)?.into())?;
            (self.word(keys, 24)?, indices.checked_add(32 + 8 * has_hashes)?, 16 + 8 * has_hashes)
        } else {
            let size = self.word(keys, 8).filter(|&size| size <= u16::MAX.into())?;
            (self.word(keys, 32)?, 48 + size * if size > u8::MAX.into() { 2 } else { 1 }, 24)
        };
        let first_key = keys.checked_add(first_key)?;
        let is_wanted = |index: &u64| {
            self.pointer(first_key, stride * index).is_some_and(|it| self.is_string(it, key))
        };
        let index = (0..count.min(MOST_ENTRIES)).find(is_wanted)?;
        match values {
            Some(values) => self.pointer(values, 8 * (index + u64::from(self.at_least(13)))),
            None => self.pointer(first_key, stride * index + 8),
        }
    }

    /// Follows one attribute after another. Only those of the instances count, as nothing is run.
    pub fn attribute(&self, object: u64, path: &[&str]) -> Option<u64> {
        path.iter().try_fold(object, |object, name| self.own_attribute(object, name))
    }

    fn own_attribute(&self, object: u64, name: &str) -> Option<u64> {
        let of_type = self.word(object, TYPE)?;
        let flags = self.word(of_type, TYPE_FLAGS)?;
        if !self.at_least(11) || flags & MANAGED_DICT == 0 {
            let offset = self.word(of_type, TYPE_DICT_OFFSET).filter(|it| it.cast_signed() > 0)?;
            return self.entry(self.word(object, offset)?, name);
        }
        let dict = self.word(object.checked_sub(BEFORE_DICT)?, 0)?;
        let (values, shared_keys) = match self.layout.minor {
            11 => (self.pointer(object.checked_sub(BEFORE_VALUES)?, 0), 872),
            12 => (dict.checked_add(1).filter(|_| dict & 1 == 1), 880),
            minor => {
                let values = object.checked_add(self.word(of_type, TYPE_SIZE)?);
                let are_valid = |&values: &u64| self.byte(values, VALUES_ARE_VALID) != Some(0);
                (
                    values.filter(|_| flags & INLINE_VALUES != 0).filter(are_valid),
                    if minor < 15 { 880 } else { 888 },
                )
            }
        };
        match values {
            Some(_) => self.value_for(self.word(of_type, shared_keys)?, values, name),
            None => self.entry(dict, name),
        }
    }

    /// The names of a function's first parameters.
    pub fn parameters(&self, code: u64) -> Option<Vec<String>> {
        let (count, names) = if self.at_least(11) {
            (self.layout.first_line.checked_sub(16)?, 96)
        } else {
            (16, 72)
        };
        let count = self.memory.u32(code.checked_add(count)?)?.min(MOST_ARGUMENTS);
        self.items(self.word(code, names)?, count.into())
            .into_iter()
            .map(|it| self.string(it))
            .collect()
    }

    pub fn local(&self, frame: &RawFrame, index: usize) -> Option<u64> {
        self.unwrapped(self.pointer(frame.address, self.layout.locals + 8 * index as u64)?)
    }
}
