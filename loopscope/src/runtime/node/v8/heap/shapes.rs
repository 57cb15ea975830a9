//! The names of an object's properties and of a context's variables, and where their values lie.
//! Many objects share these, so they are kept from one read to the next.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use super::super::function::{MANY_LOCALS, SCOPE_LOCAL_COUNT};
use super::super::layout::{Kind, ObjectLayout};
use super::{ARRAY_DATA, Heap, Tagged};
use crate::stack::profile::KnownObjects;

/// An object with more properties is a table of data, and is not read.
const MOST_PROPERTIES: u64 = 256;
const LONGEST_NAME: usize = 48;
const MOST_SHAPES: usize = 448;
const MOST_NAMES: usize = 3584;

const MAP_SIZES: u64 = 8;
const MAP_FLAGS: u64 = 16;
const MAP_PROTOTYPE: u64 = 24;
const MAP_DESCRIPTORS: u64 = 40;
const SYMBOL_NAME: u64 = 16;
pub const BACKING_STORE: u64 = 8;
const DICTIONARY_CAPACITY: u64 = 2;
/// A key, its details and its value, in either order.
const ENTRY_BYTES: u64 = 24;
/// In what a ScopeInfo knows of a variable.
const MAYBE_ASSIGNED: i32 = 1 << 5;

/// A property that holds a value. Getters are left out, as nothing is run.
pub struct Property {
    /// That of a symbol begins with `@`.
    pub name: Arc<str>,
    /// In the object, or else in its backing store.
    pub is_inside: bool,
    pub offset: u64,
}

pub struct Variable {
    pub name: Arc<str>,
    /// The code never assigns to it again.
    pub is_constant: bool,
}

pub struct Shapes {
    /// By a map's address and first words, as some programs make and drop maps at every request.
    maps: RefCell<KnownObjects<[u64; 4], Arc<[Property]>>>,
    scopes: RefCell<KnownObjects<Tagged, Arc<[Variable]>>>,
    names: RefCell<KnownObjects<Tagged, Arc<str>>>,
}

impl Default for Shapes {
    fn default() -> Self {
        Self {
            maps: KnownObjects::new(MOST_SHAPES).into(),
            scopes: KnownObjects::new(MOST_SHAPES).into(),
            names: KnownObjects::new(MOST_NAMES).into(),
        }
    }
}

fn words<const N: usize>(heap: &Heap, object: Tagged, offsets: [u64; N]) -> Option<[u64; N]> {
    let mut words = [0; N];
    for (word, offset) in words.iter_mut().zip(offsets) {
        *word = heap.field(object, offset)?.0;
    }
    Some(words)
}

impl Shapes {
    pub fn set_time(&mut self, now: Instant) {
        self.maps.get_mut().set_time(now);
        self.scopes.get_mut().set_time(now);
        self.names.get_mut().set_time(now);
    }

    pub fn of_object(&self, heap: &Heap, object: Tagged) -> Option<Arc<[Property]>> {
        let (layout, map) = (heap.layout.objects.as_ref()?, heap.field(object, 0)?);
        let [sizes, flags, prototype] = words(heap, map, [MAP_SIZES, MAP_FLAGS, MAP_PROTOTYPE])?;
        if flags >> layout.dictionary_shift & 1 != 0 {
            return self.in_dictionary(heap, layout, heap.moved_field(object, BACKING_STORE)?);
        }
        let stamp = || words(heap, map, [MAP_DESCRIPTORS; 3]);
        let read = || self.in_descriptors(heap, layout, map, layout.own_descriptors.of(flags));
        self.maps.borrow_mut().get([map.0, sizes, flags, prototype], stamp, read).cloned()
    }

    fn in_descriptors(
        &self,
        heap: &Heap,
        layout: &ObjectLayout,
        map: Tagged,
        count: u64,
    ) -> Option<Arc<[Property]>> {
        let [size, first_inside, ..] = heap.u32(map, MAP_SIZES)?.to_le_bytes().map(u64::from);
        let (inside, array) =
            (size.checked_sub(first_inside)?, heap.moved_field(map, MAP_DESCRIPTORS)?);
        let mut properties = Vec::new();
        for entry in 0..(count <= MOST_PROPERTIES).then_some(count)? {
            let at = layout.first_descriptor + entry * ENTRY_BYTES;
            let details = u64::from(heap.field(array, at + 8)?.smi()?.cast_unsigned());
            if details & (layout.accessor_mask | layout.no_field_mask) == 0 {
                let index = layout.field_index.of(details);
                let offset = match index.checked_sub(inside) {
                    None => 8 * (first_inside + index),
                    Some(beyond) => ARRAY_DATA + 8 * beyond,
                };
                let name = self.name(heap, heap.field(array, at)?)?;
                properties.push(Property { name, is_inside: index < inside, offset });
            }
        }
        Some(properties.into())
    }

    fn in_dictionary(
        &self,
        heap: &Heap,
        layout: &ObjectLayout,
        table: Tagged,
    ) -> Option<Arc<[Property]>> {
        let capacity = heap.field(table, ARRAY_DATA + 8 * DICTIONARY_CAPACITY)?.index()?;
        let mut properties = Vec::new();
        for entry in 0..(capacity <= MOST_PROPERTIES).then_some(capacity)? {
            let at = ARRAY_DATA + 8 * layout.first_entry + entry * ENTRY_BYTES;
            // An entry that is empty or deleted has no details, or no name.
            let details = heap.field(table, at + 16)?.smi().map(|it| u64::from(it.cast_unsigned()));
            if details.is_some_and(|it| it & layout.accessor_mask == 0)
                && let Some(name) = self.name(heap, heap.field(table, at)?)
            {
                properties.push(Property { name, is_inside: false, offset: at + 8 });
            }
        }
        Some(properties.into())
    }

    /// In the order of a context's slots.
    pub fn of_scope(&self, heap: &Heap, scope: Tagged) -> Option<Arc<[Variable]>> {
        let (count_at, first) = (8 + 8 * SCOPE_LOCAL_COUNT, heap.layout.scope_first_variable);
        let read = || {
            let count = heap.field(heap.expect(scope, Kind::ScopeInfo)?, count_at)?.index()?;
            let get = |index: u64| heap.field(scope, 8 + 8 * (first + index));
            let variable = |index| {
                let is_constant = get(count + index)?.smi()? & MAYBE_ASSIGNED == 0;
                Some(Variable { name: self.name(heap, get(index)?)?, is_constant })
            };
            (0..if count < MANY_LOCALS { count } else { 0 }).map(variable).collect()
        };
        let stamp = || words(heap, scope, [8, count_at, 8 + 8 * first]);
        self.scopes.borrow_mut().get(scope, stamp, read).cloned()
    }

    fn name(&self, heap: &Heap, key: Tagged) -> Option<Arc<str>> {
        let read = || match heap.kind(key)? {
            Kind::Symbol => {
                // A symbol may have no name, but one that has moved must not be kept as such.
                let name = heap.moved_field(key, SYMBOL_NAME)?;
                heap.kind(name)?;
                Some(format!("@{}", heap.text(name, LONGEST_NAME).unwrap_or_default()).into())
            }
            // No string may pass for a symbol.
            _ => Some(heap.text(key, LONGEST_NAME)?.replace('@', "\\@").into()),
        };
        self.names.borrow_mut().get(key, || words(heap, key, [0, 8, 16]), read).cloned()
    }
}
