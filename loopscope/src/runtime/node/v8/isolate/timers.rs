//! Node's timers, which all share one handle of libuv. There is a list of them for each delay.

use super::super::heap::{Object, Objects, Tagged};
use super::{Isolate, OBJECT_BYTES, from, pointers_in, vtable};
use crate::process::Memory;
use crate::stack::survey::{Cut, List, Served, Survey};

const REALMS: [&str; 2] = ["_ZTVN4node14PrincipalRealmE", "_ZTVN4node5RealmE"];
const QUEUE: &str = "timerListQueue";

pub struct Timer {
    pub callback: Option<Tagged>,
    pub period_ns: Option<u64>,
    pub repeats: bool,
    pub is_referenced: bool,
}

pub struct Timers<'a> {
    objects: Objects<'a>,
    /// A function of the module that keeps them.
    function: Tagged,
}

impl<'a> Timers<'a> {
    pub fn of(survey: &Survey, objects: Objects<'a>, isolate: &Isolate) -> Option<Self> {
        let (memory, wanted) =
            (&objects.heap.memory, REALMS.iter().find_map(|it| vtable(survey, it)));
        let (_, realm) = pointers_in(memory, from(isolate.environment, OBJECT_BYTES))
            .find(|&(_, it)| wanted.is_some() && memory.word(it) == wanted)?;
        let function = pointers_in(memory, from(realm, OBJECT_BYTES))
            .filter_map(|(_, handle)| Some(objects.heap.moved(Tagged(memory.word(handle)?))))
            .find(|&function| objects.in_scope(function, QUEUE).is_some())?;
        Some(Self { objects, function })
    }

    /// What the next `setImmediate` will call.
    pub fn next_immediate(&self) -> Option<Tagged> {
        let queue = self.objects.open(self.objects.in_scope(self.function, "immediateQueue")?)?;
        self.objects.get(&queue, &["head", "_onImmediate"])
    }

    /// How many of the first few thousand keep the loop alive, and will fire once.
    pub fn count_pending(&self, survey: &Survey) -> usize {
        let (mut seen, mut pending) = (0, 0);
        self.each(survey, |timer| {
            (seen, pending) =
                (seen + 1, pending + usize::from(timer.is_referenced && !timer.repeats));
            seen < Served::MOST_TIMERS
        });
        pending
    }

    /// Visits them for as long as `visit` gives true.
    pub fn each(&self, survey: &Survey, mut visit: impl FnMut(Timer) -> bool) {
        let objects = self.objects;
        let lists = || {
            let queue = objects.open(objects.in_scope(self.function, QUEUE)?)?;
            objects.get(&queue, &["@#heap"]).zip(objects.get(&queue, &["@#size"])?.index())
        };
        let Some((lists, count)) = lists() else { return survey.cut(List::Timers, Cut::NotFound) };
        for index in (1..=count).take_while(|_| survey.has_time_for(List::Timers)) {
            objects.heap.memory.renew();
            let Some(list) = objects.item(lists, index).and_then(|it| objects.open(it)) else {
                survey.cut(List::Timers, Cut::Changed);
                continue;
            };
            let period_ms = objects.get(&list, &["msecs"]).and_then(|it| objects.number(it));
            let visit = |timer: &Object| {
                let timer = self.describe(timer, period_ms);
                timer.map(&mut visit).unwrap_or_else(|| {
                    survey.cut(List::Timers, Cut::Changed);
                    true
                })
            };
            let of = (List::Timers, &objects.heap.memory);
            if !survey.follow(of, list, |it| it.at.0, |it| self.after(it), visit) {
                return;
            }
        }
    }

    fn after(&self, item: &Object) -> Option<Object> {
        let next = self.objects.object(item, &["_idleNext"])?;
        (self.objects.get(&next, &["_idlePrev"])? == item.at).then_some(next)
    }

    fn describe(&self, timer: &Object, period_ms: Option<f64>) -> Option<Timer> {
        let objects = self.objects;
        Some(Timer {
            callback: objects.get(timer, &["_onTimeout"]),
            period_ns: period_ms.map(|ms| (ms * 1e6) as u64),
            repeats: objects.is_truthy(objects.get(timer, &["_repeat"])?)?,
            is_referenced: objects.is_truthy(objects.get(timer, &["@refed"])?)?,
        })
    }
}
