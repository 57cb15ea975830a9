//! From pairs of slices, with and without a tool, to a cost with its confidence interval.

use serde::Serialize;

/// What a server did in one slice of time.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    pub seconds: f64,
    pub requests: f64,
    pub cpu_seconds: f64,
}

/// The geometric mean, whose ratios are the means of the ratios.
pub fn mean(a: Slice, b: Slice) -> Slice {
    Slice {
        seconds: (a.seconds * b.seconds).sqrt(),
        requests: (a.requests * b.requests).sqrt(),
        cpu_seconds: (a.cpu_seconds * b.cpu_seconds).sqrt(),
    }
}

/// A cost, as a fraction of the figure without the tool.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Cost {
    /// Over the pairs.
    pub median: f64,
    /// The median's 95% confidence interval. Absent with too few slices.
    pub interval: Option<(f64, f64)>,
    /// All slices with the tool against all without.
    pub totals: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Comparison {
    pub ratios: usize,
    pub untraced_requests_per_second: f64,
    pub untraced_cpu_seconds_per_request: f64,
    pub throughput_lost: Cost,
    pub cpu_per_request_added: Cost,
}

/// In each pair, the slice with the tool comes first. None unless the other served requests in some.
pub fn compare(pairs: &[[Slice; 2]]) -> Option<Comparison> {
    let pairs: Vec<_> = pairs.iter().filter(|[_, off]| off.requests > 0.0).collect();
    let [on, off] = [0, 1].map(|side| {
        let sum = |part: fn(&Slice) -> f64| pairs.iter().map(|pair| part(&pair[side])).sum();
        Slice {
            seconds: sum(|slice| slice.seconds),
            requests: sum(|slice| slice.requests),
            cpu_seconds: sum(|slice| slice.cpu_seconds),
        }
    });
    let cost = |figure: fn(&Slice) -> f64, of_ratio: fn(f64) -> f64| {
        let costs: Vec<_> =
            pairs.iter().map(|[on, off]| of_ratio(figure(on) / figure(off))).collect();
        Some(Cost {
            median: median(&costs)?,
            interval: median_interval(&costs),
            totals: of_ratio(figure(&on) / figure(&off)),
        })
    };
    let throughput = |slice: &Slice| slice.requests / slice.seconds;
    let cpu = |slice: &Slice| slice.cpu_seconds / slice.requests.max(1.0);
    Some(Comparison {
        ratios: pairs.len(),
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

    fn serving(requests: f64) -> Slice {
        Slice { seconds: 1.0, requests, cpu_seconds: 1.0 }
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
    fn the_interval_holds_a_planted_cost_through_noise_and_unlike_twins() {
        let mut noise = noise(7);
        let mut held = 0;
        for _ in 0..400 {
            let mut slice = |requests: f64| serving(requests * (1.0 + 0.05 * noise()));
            let pair = |_| [0.98, 1.0].map(|kept| mean(slice(1000.0 * kept), slice(700.0 * kept)));
            let pairs: Vec<_> = (0..100).map(pair).collect();
            let (low, high) = compare(&pairs).unwrap().throughput_lost.interval.unwrap();
            assert!(low > 0.0 && high < 0.04, "{low} to {high}");
            held += u32::from((low..=high).contains(&0.02));
        }
        assert!(held >= 360, "{held} of 400");
    }

    #[test]
    fn a_rare_burst_shows_in_the_totals_and_not_in_the_median() {
        let mut pairs = [[serving(100.0); 2]; 10];
        pairs[4][0] = serving(50.0);
        let found = compare(&pairs).unwrap();
        assert_eq!(found.throughput_lost.median, 0.0);
        assert!((found.throughput_lost.totals - 0.05).abs() < 1e-9);
        assert!((found.cpu_per_request_added.totals - 5.0 / 95.0).abs() < 1e-9);
    }

    #[test]
    fn a_server_that_serves_nothing_gives_no_ratio() {
        assert_eq!(compare(&[[serving(1.0); 2], [serving(0.0); 2]]).unwrap().ratios, 1);
        assert!(compare(&[[serving(0.0); 2]]).is_none());
    }
}
