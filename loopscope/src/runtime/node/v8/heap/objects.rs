//! Reads a program's own values: objects, arrays, maps, closures and their variables.
//!
//! Each read has a bound. A value that the collector has just moved is followed to its new place.

use std::iter::successors;
use std::sync::Arc;

use super::super::layout::{Kind, ObjectLayout};
use super::shapes::{BACKING_STORE, Property, Shapes, Variable};
use super::{ARRAY_DATA, Heap, Tagged, WRAPPED};

const ELEMENTS: u64 = 16;
/// The first field of an array, a map or a bound function: its length, table or target.
const FIRST_FIELD: u64 = 24;
const NUMBER_VALUE: u64 = 8;

// The slots of a context. Variables follow those that every context has.
const SCOPE: u64 = 0;
const PREVIOUS: u64 = 1;
const FIRST_VARIABLE: u64 = 2;
const MOST_CONTEXTS: usize = 16;
/// The closures that V8 makes for promises have no more slots than this.
const MOST_BUILTIN_SLOTS: u64 = 8;

#[derive(Clone)]
pub struct Object {
    pub at: Tagged,
    properties: Arc<[Property]>,
}

impl Object {
    pub fn has(&self, name: &str) -> bool {
        self.properties.iter().any(|it| &*it.name == name)
    }
}

#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub heap: &'a Heap<'a>,
    pub layout: &'a ObjectLayout,
    shapes: &'a Shapes,
}

impl<'a> Objects<'a> {
    /// `None` for a build that does not describe them.
    pub fn new(heap: &'a Heap<'a>, shapes: &'a Shapes) -> Option<Self> {
        Some(Self { heap, layout: heap.layout.objects.as_ref()?, shapes })
    }

    pub fn field(self, object: Tagged, offset: u64) -> Option<Tagged> {
        self.heap.moved_field(object, offset)
    }

    pub fn is(self, value: Tagged, kind: Kind) -> bool {
        self.heap.kind(value) == Some(kind)
    }

    /// The same for equal numbers that are held in the same way.
    pub fn bits_of_number(self, value: Tagged) -> Option<u64> {
        value.index().or_else(|| Some(self.heap.field(value, NUMBER_VALUE)?.0))
    }

    /// `true` is 1, `false` and `null` are 0, and `undefined` is not a number.
    pub fn number(self, value: Tagged) -> Option<f64> {
        value.smi().map(f64::from).or_else(|| {
            matches!(self.heap.kind(value)?, Kind::Number | Kind::Oddball).then_some(())?;
            Some(f64::from_bits(self.heap.field(value, NUMBER_VALUE)?.0))
        })
    }

    /// Of a number or a truth value.
    pub fn is_truthy(self, value: Tagged) -> Option<bool> {
        self.number(value).map(|it| it.abs() > 0.0)
    }

    /// The properties of a plain object or a promise, without those of its prototypes.
    pub fn open(self, value: Tagged) -> Option<Object> {
        matches!(self.heap.kind(value)?, Kind::Object | Kind::Promise).then_some(())?;
        Some(Object { at: value, properties: self.shapes.of_object(self.heap, value)? })
    }

    /// Those that a program has given a function.
    pub fn open_function(self, value: Tagged) -> Option<Object> {
        let at = self.heap.expect(value, Kind::Function)?;
        Some(Object { at, properties: self.shapes.of_object(self.heap, at)? })
    }

    /// The values of the properties whose names are wanted.
    pub fn values(
        self,
        object: &Object,
        is_wanted: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = Tagged> {
        object.properties.iter().filter(move |it| is_wanted(&it.name)).filter_map(move |it| {
            let holder =
                if it.is_inside { object.at } else { self.field(object.at, BACKING_STORE)? };
            self.field(holder, it.offset)
        })
    }

    /// Follows one property after another.
    pub fn get(self, object: &Object, path: &[&str]) -> Option<Tagged> {
        let (first, rest) = path.split_first()?;
        let value = self.values(object, |name| name == *first).next()?;
        if rest.is_empty() { Some(value) } else { self.get(&self.open(value)?, rest) }
    }

    pub fn object(self, object: &Object, path: &[&str]) -> Option<Object> {
        self.open(self.get(object, path)?)
    }

    /// `Some(None)` for a property that is missing, null or a string. `None` for what else is no object:
    /// while the collector runs, a pointer may lead to a page that it has cleared or used again.
    pub fn object_if_any(self, object: &Object, name: &str) -> Option<Option<Object>> {
        if !object.has(name) {
            return Some(None);
        }
        let value = self.get(object, &[name])?;
        match self.heap.kind(value)? {
            Kind::Oddball | Kind::String => Some(None),
            _ => self.open(value).map(Some),
        }
    }

    pub fn text(self, object: &Object, path: &[&str], most: usize) -> Option<String> {
        self.heap.text(self.get(object, path)?, most)
    }

    pub fn array_length(self, array: Tagged) -> Option<u64> {
        self.heap.field(self.heap.expect(array, Kind::Array)?, FIRST_FIELD)?.index()
    }

    pub fn item(self, array: Tagged, index: u64) -> Option<Tagged> {
        (index < self.array_length(array)?).then_some(())?;
        Some(self.heap.moved(self.heap.element(self.field(array, ELEMENTS)?, index)?))
    }

    /// The first items of an array; none for any other value.
    pub fn items(self, array: Tagged, most: u64) -> impl Iterator<Item = Tagged> {
        (0..most).map_while(move |index| self.item(array, index))
    }

    pub fn map_size(self, map: Tagged) -> Option<u64> {
        let table = self.field(self.heap.expect(map, Kind::Collection)?, FIRST_FIELD)?;
        self.heap.field(table, ARRAY_DATA)?.index()
    }

    /// The values of a `Map`'s first entries. Its table has three counts, then the buckets, and then
    /// for each entry a key, a value and a link.
    pub fn map_values(self, map: Tagged, most: u64) -> Vec<Tagged> {
        let read = || {
            let table = self.field(self.heap.expect(map, Kind::Collection)?, FIRST_FIELD)?;
            let count = |index: u64| self.heap.field(table, ARRAY_DATA + 8 * index)?.index();
            let (used, first) = (count(0)? + count(1)?, 3 + count(2)?);
            let value = |entry| self.field(table, ARRAY_DATA + 8 * (first + 3 * entry + 1));
            (0..used.min(most)).map(value).collect::<Option<Vec<_>>>()
        };
        read().unwrap_or_default()
    }

    /// A field of a function, or of the target of a bound one.
    fn of_function(self, function: Tagged, offset: u64) -> Option<Tagged> {
        let function = match self.heap.kind(function)? {
            Kind::Bound => self.field(function, FIRST_FIELD)?,
            _ => function,
        };
        self.field(self.heap.expect(function, Kind::Function)?, offset)
    }

    /// The context that a function was made in.
    pub fn context_of(self, function: Tagged) -> Option<Tagged> {
        self.of_function(function, self.layout.function_context)
    }

    /// The first that `bind` was given after `this`.
    pub fn bound_argument(self, function: Tagged) -> Option<Tagged> {
        let arguments = self.field(self.heap.expect(function, Kind::Bound)?, FIRST_FIELD + 16)?;
        Some(self.heap.moved(self.heap.element(arguments, 0)?))
    }

    pub fn shared_of(self, function: Tagged) -> Option<Tagged> {
        self.of_function(function, self.heap.layout.function_shared)
    }

    /// As `captured`, for a variable that may also be its file's.
    pub fn in_scope(self, function: Tagged, name: &str) -> Option<Tagged> {
        let previous = |context: &Tagged| self.field(*context, ARRAY_DATA + 8 * PREVIOUS);
        let contexts = successors(self.context_of(function), previous).take(MOST_CONTEXTS);
        let mut contexts = contexts.take_while(|it| self.is(*it, Kind::Context));
        contexts.find_map(|context| self.variables(context, |it| &*it.name == name).pop())
    }

    /// A context and those around it that belong to a call, and not to a whole file.
    pub fn call_contexts(self, context: Tagged) -> impl Iterator<Item = Tagged> {
        let previous = move |context: &Tagged| self.field(*context, ARRAY_DATA + 8 * PREVIOUS);
        // A CommonJS file is a function, which lies directly in the global scope.
        let is_of_call = move |context: &Tagged| {
            self.is(*context, Kind::Context)
                && previous(context)
                    .and_then(|it| self.heap.kind(it))
                    .is_some_and(|outer| matches!(outer, Kind::Context | Kind::ModuleContext))
        };
        successors(Some(context), previous).take_while(is_of_call).take(MOST_CONTEXTS)
    }

    /// The values of the wanted variables of one context.
    pub fn variables(self, context: Tagged, is_wanted: impl Fn(&Variable) -> bool) -> Vec<Tagged> {
        let scope = self.field(context, ARRAY_DATA + 8 * SCOPE);
        let all = scope.and_then(|it| self.shapes.of_scope(self.heap, it)).unwrap_or_default();
        let wanted = all.iter().zip(FIRST_VARIABLE..).filter(|(it, _)| is_wanted(it));
        wanted.filter_map(|(_, slot)| self.slot(context, slot)).collect()
    }

    /// The variable that a name stands for inside a function.
    pub fn captured(self, function: Tagged, name: &str) -> Option<Tagged> {
        let mut contexts = self.call_contexts(self.context_of(function)?);
        contexts.find_map(|context| self.variables(context, |it| &*it.name == name).pop())
    }

    /// What a closure of V8's own holds, such as the promise that a `resolve` is for. Its context has
    /// no other around it, unless it is that of an `await`.
    pub fn builtin_slots(self, context: Tagged) -> Vec<Tagged> {
        let is_builtins = match self.heap.kind(context) {
            Some(Kind::AwaitContext) => true,
            Some(Kind::Context) => {
                self.slot(context, PREVIOUS).is_some_and(|it| self.is(it, Kind::Oddball))
            }
            _ => false,
        };
        let length = self.heap.length(context).filter(|_| is_builtins).unwrap_or(0);
        let slots = FIRST_VARIABLE..length.min(MOST_BUILTIN_SLOTS);
        slots.filter_map(|slot| self.slot(context, slot)).collect()
    }

    fn slot(self, context: Tagged, index: u64) -> Option<Tagged> {
        let value = self.field(context, ARRAY_DATA + 8 * index)?;
        if self.is(value, Kind::Cell) { self.field(value, WRAPPED) } else { Some(value) }
    }
}
