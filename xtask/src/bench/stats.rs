//! From alternating slices to a cost with its confidence interval.

use serde::Serialize;

/// What the server did in the measured part of one slice.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    /// Consecutive slices have consecutive numbers, and the tool is on in the even ones.
    pub number: u64,
    pub seconds: f64,
    pub requests: f64,
    pub cpu_seconds: f64,
}

impl Slice {
    fn is_on(&self) -> bool {
        self.number.is_multiple_of(2)
    }
}

/// A cost, as a fraction of the figure without the tool.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Cost {
    /// Over the on slices, each against the mean of its two neighbours.
    pub median: f64,
    /// The median's 95% confidence interval. Absent with too few slices.
    pub interval: Option<(f64, f64)>,
    /// All on slices against all off slices.
    pub totals: f64,
}

/// The on slices of a run against its off slices.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Comparison {
    pub ratios: usize,
    pub untraced_requests_per_second: f64,
    pub untraced_cpu_seconds_per_request: f64,
    pub throughput_lost: Cost,
    pub cpu_per_request_added: Cost,
}

/// None unless an on slice has both neighbours, and both served requests.
pub fn compare(slices: &[Slice]) -> Option<Comparison> {
    let triples: Vec<_> = slices
        .array_windows()
        .filter(|[before, on, after]| on.is_on() && after.number == before.number + 2)
        .filter(|[before, _, after]| before.requests > 0.0 && after.requests > 0.0)
        .collect();
    let total = |on: bool| {
        let sum = |part: fn(&Slice) -> f64| {
            slices.iter().filter(|slice| slice.is_on() == on).map(part).sum()
        };
        Slice {
            number: u64::from(!on),
            seconds: sum(|slice| slice.seconds),
            requests: sum(|slice| slice.requests),
            cpu_seconds: sum(|slice| slice.cpu_seconds),
        }
    };
    let (on, off) = (total(true), total(false));
    let cost = |figure: fn(&Slice) -> f64, of_ratio: fn(f64) -> f64| {
        let costs: Vec<_> = triples
            .iter()
            .map(|[before, on, after]| {
                of_ratio(figure(on) / figure(before).midpoint(figure(after)))
            })
            .collect();
        Some(Cost {
            median: median(&costs)?,
            interval: median_interval(&costs),
            totals: of_ratio(figure(&on) / figure(&off)),
        })
    };
    let throughput = |slice: &Slice| slice.requests / slice.seconds;
    let cpu = |slice: &Slice| slice.cpu_seconds / slice.requests.max(1.0);
    Some(Comparison {
        ratios: triples.len(),
        untraced_requests_per_second: throughput(&off),
        untraced_cpu_seconds_per_request: cpu(&off),
        throughput_lost: cost(throughput, |ratio| 1.0 - ratio)?,
        cpu_per_request_added: cost(cpu, |ratio| ratio - 1.0)?,
    })
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values
}

pub fn median(values: &[f64]) -> Option<f64> {
    let values = sorted(values);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

/// The narrowest symmetric pair of order statistics that holds the true median 95% of the time.
fn median_interval(values: &[f64]) -> Option<(f64, f64)> {
    let (values, n) = (sorted(values), values.len());
    // The number of values below the true median is binomial. Logarithms keep 2^-n in range.
    let mut log_chance = -(n as f64) * 2f64.ln();
    let mut tail = 0.0;
    let mut interval = None;
    for below in 0..n / 2 {
        tail += log_chance.exp();
        if tail > 0.025 {
            break;
        }
        interval = Some((values[below], values[n - 1 - below]));
        log_chance += ((n - below) as f64 / (below + 1) as f64).ln();
    }
    interval
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Uniform in -0.5..0.5, from a linear congruential generator.
    fn noise(mut state: u64) -> impl FnMut() -> f64 {
        move || {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 11) as f64 / (1u64 << 53) as f64 - 0.5
        }
    }

    fn run(length: u64, mut requests: impl FnMut(u64) -> f64) -> Vec<Slice> {
        (1..=length)
            .map(|number| Slice {
                number,
                seconds: 1.0,
                requests: requests(number),
                cpu_seconds: 1.0,
            })
            .collect()
    }

    #[test]
    fn the_interval_has_the_ranks_of_the_sign_test_tables() {
        let ranks = |n: u32| median_interval(&(1..=n).rev().map(f64::from).collect::<Vec<_>>());
        assert_eq!(ranks(5), None);
        assert_eq!(ranks(6), Some((1.0, 6.0)));
        assert_eq!(ranks(20), Some((6.0, 15.0)));
        assert_eq!(ranks(100), Some((40.0, 61.0)));
        assert_eq!(ranks(10_000), Some((4902.0, 5099.0)));
    }

    #[test]
    fn the_interval_holds_a_planted_cost_through_noise_and_drift() {
        let mut noise = noise(7);
        let mut held = 0;
        for _ in 0..400 {
            let slices = run(201, |number| {
                let kept = if number % 2 == 0 { 0.98 } else { 1.0 };
                (1000.0 + 2.0 * number as f64) * kept * (1.0 + 0.05 * noise())
            });
            let (low, high) = compare(&slices).unwrap().throughput_lost.interval.unwrap();
            assert!(low > 0.0 && high < 0.04, "{low} to {high}");
            held += u32::from((low..=high).contains(&0.02));
        }
        assert!(held >= 360, "{held} of 400");
    }

    #[test]
    fn a_rare_burst_shows_in_the_totals_and_not_in_the_median() {
        let found = compare(&run(21, |number| if number == 10 { 50.0 } else { 100.0 })).unwrap();
        assert_eq!(found.throughput_lost.median, 0.0);
        assert!((found.throughput_lost.totals - 0.05).abs() < 1e-9);
        assert!((found.cpu_per_request_added.totals - 5.0 / 95.0).abs() < 1e-9);
    }

    #[test]
    fn a_slice_without_both_neighbours_gives_no_ratio() {
        let mut slices = run(7, |_| 100.0);
        slices.retain(|slice| slice.number != 3);
        assert_eq!(compare(&slices).unwrap().ratios, 1);
        assert!(compare(&run(7, |_| 0.0)).is_none());
        assert!(compare(&[]).is_none());
    }
}
