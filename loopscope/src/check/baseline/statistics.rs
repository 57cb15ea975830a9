//! Whether one set of runs is worse than another: a one-sided t-test on logarithms, whose variance
//! is drawn towards a prior, because a few runs may agree closely by luck.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// Runs are expected to differ by about 10%, a belief that weighs as much as two more runs.
const PRIOR_SPREAD: f64 = 0.1;
const PRIOR_WEIGHT: f64 = 2.0;

#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// Of the geometric means.
    pub ratio: f64,
    pub p_value: f64,
}

/// `floor` is added to every value, so that a change far below it has no effect size. Neither side
/// is empty.
pub fn change(before: &[f64], after: &[f64], floor: f64) -> Change {
    let describe = |values: &[f64]| {
        let (logs, count) = (values.iter().map(|value| (value + floor).ln()), values.len() as f64);
        let mean = logs.clone().sum::<f64>() / count;
        (count, mean, logs.map(|log| (log - mean).powi(2)).sum::<f64>())
    };
    let ((n, old, old_squares), (m, new, new_squares)) = (describe(before), describe(after));
    let freedom = n + m - 2.0 + PRIOR_WEIGHT;
    let variance = (old_squares + new_squares + PRIOR_WEIGHT * PRIOR_SPREAD.powi(2)) / freedom;
    let t = (new - old) / (variance * (1.0 / n + 1.0 / m)).sqrt();
    let distribution = StudentsT::new(0.0, 1.0, freedom).ok().filter(|_| t.is_finite());
    Change { ratio: (new - old).exp(), p_value: distribution.map_or(1.0, |it| it.sf(t)) }
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let middle = |at: usize| sorted.get(at).copied().unwrap_or(0.0);
    middle(sorted.len() / 2).midpoint(middle(sorted.len().saturating_sub(1) / 2))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn one_run_a_side_gives_the_tabled_value_for_two_degrees_of_freedom() {
        let t: f64 = 4.303;
        let found = change(&[1.0], &[(t * PRIOR_SPREAD * 2f64.sqrt()).exp()], 0.0);
        assert!((found.p_value - 0.025).abs() < 1e-4, "{found:?}");
    }

    #[test]
    fn one_wild_run_is_no_support() {
        let found = change(&[10.0, 10.1, 9.9], &[10.0, 40.0, 10.1], 0.0);
        assert!(found.ratio > 1.5 && found.p_value > 0.1, "{found:?}");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn swapping_the_sides_inverts_the_answer(
            a in prop::collection::vec(0.0..1e9, 1..8), b in prop::collection::vec(0.0..1e9, 1..8),
        ) {
            let (there, back) = (change(&a, &b, 1.0), change(&b, &a, 1.0));
            prop_assert!((there.ratio * back.ratio - 1.0).abs() < 1e-9);
            prop_assert!((there.p_value + back.p_value - 1.0).abs() < 1e-6);
        }
    }
}
