//! What a stall is put down to. That is not always its culprit's line.

use super::{CulpritGroup, Frame, Route, Stall};
use crate::record::SpentOn;

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Code(&'a Frame),
    /// A package rendered a page, and which of its functions took longest is chance.
    Page {
        name: Option<&'a str>,
        renderer: &'a Frame,
    },
    /// This code only set a collection off.
    Collection(&'a Frame),
}

impl<'a> Subject<'a> {
    pub fn of(
        culprit: &'a Frame,
        spent: Option<SpentOn>,
        page: Option<&'a str>,
        route: Option<&'a Route>,
    ) -> Self {
        match spent {
            Some(SpentOn::Rendering) if culprit.package.is_some() => {
                Self::Page { name: page.or_else(|| route?.pattern.as_deref()), renderer: culprit }
            }
            Some(SpentOn::Collection) => Self::Collection(culprit),
            _ => Self::Code(culprit),
        }
    }
}

impl Stall {
    /// The culprit, if the stall is put down to its line.
    pub fn line_at_fault(&self) -> Option<&Frame> {
        self.blamed().filter(|_| matches!(self.subject(), Some(Subject::Code(_))))
    }

    pub fn subject(&self) -> Option<Subject<'_>> {
        let route = self.request.as_ref().map(|it| &it.route);
        Some(Subject::of(self.blamed()?, self.spent_on, self.page.as_deref(), route))
    }
}

impl CulpritGroup {
    pub fn subject(&self) -> Option<Subject<'_>> {
        let (page, route) = (self.page.as_deref(), self.request.as_ref());
        Some(Subject::of(self.culprit.as_ref()?, self.spent_on, page, route))
    }
}
