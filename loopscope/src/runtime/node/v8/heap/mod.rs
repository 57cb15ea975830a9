//! Tagged values, and checked reads of the objects that they point to.

mod objects;
mod shapes;
mod strings;

use std::cell::Cell;

pub use self::objects::{Object, Objects};
pub use self::shapes::Shapes;
use super::layout::{Kind, Layout};
use crate::process::Memory;
use crate::stack::blocks::Blocks;

const MAP_INSTANCE_TYPE: u64 = 12;
const ARRAY_LENGTH: u64 = 8;
const ARRAY_DATA: u64 = 16;
const WRAPPED: u64 = 8;
pub const MAX_TABLE_BYTES: u64 = 1 << 20;

/// A small integer in the high half, or an object's address plus 1, or plus 3 if weak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tagged(pub u64);

impl Tagged {
    pub fn smi(self) -> Option<i32> {
        (self.0 as u32 == 0).then_some((self.0 >> 32) as i32)
    }

    /// A small integer that is not negative.
    pub fn index(self) -> Option<u64> {
        self.smi()?.try_into().ok()
    }

    pub fn is_object(self) -> bool {
        self.0 & 7 == 1 && (1 << 16..1 << 56).contains(&self.0)
    }

    /// The address of one of the object's fields.
    pub fn at(self, offset: u64) -> u64 {
        self.0.wrapping_add(offset).wrapping_sub(1)
    }
}

/// The heap, for the length of one stack.
pub struct Heap<'a> {
    pub layout: &'a Layout,
    pub memory: Blocks<'a>,
    /// A pointer led to a string that the collector has moved, and has yet to be updated.
    pub met_moved_string: Cell<bool>,
    /// Some code had no lines, as it came from the Maglev of V8 12.
    pub met_early_maglev: Cell<bool>,
}

impl<'a> Heap<'a> {
    pub fn new(layout: &'a Layout, memory: Blocks<'a>) -> Self {
        Self {
            layout,
            memory,
            met_moved_string: Cell::new(false),
            met_early_maglev: Cell::new(false),
        }
    }

    pub fn field(&self, object: Tagged, offset: u64) -> Option<Tagged> {
        object.is_object().then(|| self.memory.word(object.at(offset)))?.map(Tagged)
    }

    /// Where a value is now. An object that the collector has moved leaves its new address behind.
    pub fn moved(&self, value: Tagged) -> Tagged {
        let address = self.field(value, 0).filter(|map| map.0 & 7 == 0);
        address.map(|it| Tagged(it.0 | 1)).filter(|it| it.is_object()).unwrap_or(value)
    }

    pub fn moved_field(&self, object: Tagged, offset: u64) -> Option<Tagged> {
        self.field(object, offset).map(|value| self.moved(value))
    }

    pub fn u32(&self, object: Tagged, offset: u64) -> Option<u32> {
        self.memory.u32(object.at(offset))
    }

    /// The object's type, if its first word is a map: an object whose map is its own map.
    pub fn instance_type(&self, object: Tagged) -> Option<u16> {
        let (map, meta) = self.maps_of(object)?;
        (self.layout.kind_of(self.type_in(meta)?)? == Kind::Map).then(|| self.type_in(map))?
    }

    /// The same while the type of maps is not known.
    pub fn type_number(&self, object: Tagged) -> Option<u16> {
        self.type_in(self.maps_of(object)?.0)
    }

    /// The object's map, and that of all maps.
    fn maps_of(&self, object: Tagged) -> Option<(Tagged, Tagged)> {
        let map = self.field(object, 0)?;
        let meta = self.field(map, 0)?;
        (self.field(meta, 0)? == meta).then_some((map, meta))
    }

    fn type_in(&self, map: Tagged) -> Option<u16> {
        Some(self.u32(map, MAP_INSTANCE_TYPE)? as u16)
    }

    pub fn kind(&self, object: Tagged) -> Option<Kind> {
        let kind_of = |object| self.layout.kind_of(self.instance_type(object)?);
        let kind = kind_of(object);
        // In place of its map, a moved object has its new address, without the tag.
        if kind.is_none() && kind_of(Tagged(self.field(object, 0)?.0 ^ 1)) == Some(Kind::String) {
            self.met_moved_string.set(true);
        }
        kind
    }

    pub fn expect(&self, object: Tagged, kind: Kind) -> Option<Tagged> {
        (self.kind(object)? == kind).then_some(object)
    }

    pub fn unwrapped(&self, object: Tagged) -> Option<Tagged> {
        match self.kind(object)? {
            Kind::Wrapper => self.field(object, WRAPPED),
            _ => Some(object),
        }
    }

    /// The length of an array of any kind.
    pub fn length(&self, array: Tagged) -> Option<u64> {
        let word = self.field(array, ARRAY_LENGTH)?;
        Some(word.index().unwrap_or(u64::from(word.0 as u32)))
    }

    /// An element of a fixed array. A weak reference is given as a strong one.
    pub fn element(&self, array: Tagged, index: u64) -> Option<Tagged> {
        self.unchecked_element(self.expect(array, Kind::Elements)?, index)
    }

    /// The same of an object that may be of any type.
    pub fn unchecked_element(&self, array: Tagged, index: u64) -> Option<Tagged> {
        let is_within = index < self.length(array)?;
        let element = is_within.then(|| self.field(array, ARRAY_DATA + 8 * index))??;
        Some(Tagged(element.0 & !2))
    }

    pub fn bytes(&self, array: Tagged) -> Option<Vec<u8>> {
        self.table(array.at(ARRAY_DATA), self.length(self.expect(array, Kind::Bytes)?)?)
    }

    /// Bytes whose length the target gave.
    pub fn table(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        (len <= MAX_TABLE_BYTES).then(|| self.memory.bytes(address, len as usize))?
    }
}
