//! A verdict as JUnit XML: a test case for each budget, comparison and problem.

use std::collections::HashMap;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::lines::join;
use super::sentences::{self, Reason};
use super::{sections, table};
use crate::check::verdict::{Outcome, Verdict};
use crate::failure::Failure;

pub fn junit(verdict: &Verdict) -> Result<String, Failure> {
    let mut suite = TestSuite::new("loopscope check");
    // Readers keep only one of the cases that share a name, which could hide a failure.
    let mut uses = HashMap::new();
    let mut add = |class, name: String, kind, reason: Reason| {
        let nth = *uses.entry((class, name.clone())).and_modify(|nth| *nth += 1).or_insert(1);
        let name = if nth == 1 { name } else { format!("{name} #{nth}") };
        suite.add_test_case(case(class, &name, kind, &reason));
    };
    for judged in &verdict.budgets {
        let kind = match judged.broken {
            true => Some(NonSuccessKind::Failure),
            false => judged.measured.is_none().then_some(NonSuccessKind::Error),
        };
        add("budget", judged.budget.into(), kind, sentences::budget(judged));
    }
    for compared in &verdict.comparisons {
        let kind = compared.regressed.then_some(NonSuccessKind::Failure);
        add("baseline", sentences::figure(compared), kind, sentences::comparison(compared));
    }
    for problem in &verdict.problems {
        let kind = Some(NonSuccessKind::Error);
        add("problem", problem.kind.to_string(), kind, sentences::problem(problem));
    }
    if verdict.outcome != Outcome::Passed && sentences::failure_reasons(verdict).is_empty() {
        let (title, sentence) = (String::new(), sentences::headline(verdict));
        let reason = Reason { title, sentence, findings: &[] };
        add("problem", "outcome".into(), Some(NonSuccessKind::Error), reason);
    }
    suite.set_system_out(xml(&table(verdict)));
    let mut report = Report::new("loopscope");
    report.add_test_suite(suite);
    report
        .to_string()
        .map_err(|error| Failure::Trace(format!("cannot make the JUnit XML: {error}")))
}

fn case(class: &str, name: &str, kind: Option<NonSuccessKind>, about: &Reason) -> TestCase {
    let mut status = kind.map_or_else(TestCaseStatus::success, TestCaseStatus::non_success);
    status.set_message(xml(&about.sentence));
    status.set_description(xml(&join(&sections::explain(about, &mut Vec::new()))));
    let mut case = TestCase::new(xml(name), status);
    case.set_classname(format!("loopscope.{class}"));
    case
}

/// These are the two characters that clean text may hold and XML may not.
fn xml(clean: &str) -> String {
    clean.replace('\u{fffe}', r"\u{fffe}").replace('\u{ffff}', r"\u{ffff}")
}
