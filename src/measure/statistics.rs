//! Estimates from a sample, each with a 95% confidence interval.

use serde::Serialize;
use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, Gamma, StudentsT};
use statrs::statistics::Statistics;

/// The probability that the true value lies beyond one end of an interval.
const TAIL: f64 = 0.025;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub value: f64,
    /// An end of the interval is `None` where the sample does not bound it.
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// Whether trials that reached the limit make `value` only a lower bound.
    pub at_least: bool,
}

impl Estimate {
    fn without_interval(value: f64, at_least: bool) -> Self {
        Self { value, low: None, high: None, at_least }
    }

    /// How often something happens in a unit of time, by the exact interval for a Poisson count.
    pub fn rate(count: usize, time: f64) -> Self {
        let end = |shape: usize, probability| {
            Some(Gamma::new(shape as f64, 1.0).ok()?.inverse_cdf(probability) / time)
        };
        let (low, high) = (end(count, TAIL).or(Some(0.0)), end(count + 1, 1.0 - TAIL));
        Self { value: count as f64 / time, low, high, at_least: false }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Distribution {
    /// How many trials reached the limit.
    pub over_limit: usize,
    pub min: Estimate,
    pub median: Estimate,
    pub mean: Estimate,
    pub p90: Estimate,
    pub p99: Estimate,
    pub max: Estimate,
    /// The sorted values before the first censored one.
    #[serde(skip)]
    pub uncensored: Vec<f64>,
}

impl Distribution {
    /// `None` stands for an unknown value above `limit`. An empty sample has no distribution.
    pub fn of(values: impl IntoIterator<Item = Option<f64>>, limit: f64) -> Option<Self> {
        Self::of_bounds(values.into_iter().map(|value| (value.unwrap_or(limit), value.is_none())))
    }

    /// Each value comes with whether it is censored, that is, only a lower bound.
    pub fn of_bounds(values: impl IntoIterator<Item = (f64, bool)>) -> Option<Self> {
        let mut bounds = Vec::from_iter(values);
        bounds.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        let values = Vec::from_iter(bounds.iter().map(|(value, _)| *value));
        let uncensored = &values[..bounds.iter().take_while(|(_, is_censored)| !is_censored).count()];
        (!values.is_empty()).then(|| Self {
            over_limit: bounds.iter().filter(|(_, is_censored)| *is_censored).count(),
            min: Estimate::without_interval(values[0], uncensored.is_empty()),
            median: quantile(&values, uncensored, 0.5),
            mean: mean(&values, uncensored),
            p90: quantile(&values, uncensored, 0.9),
            p99: quantile(&values, uncensored, 0.99),
            max: Estimate::without_interval(values[values.len() - 1], uncensored.len() < values.len()),
            uncensored: uncensored.to_vec(),
        })
    }

    pub const NAMES: [&str; 6] = ["min", "median", "mean", "p90", "p99", "max"];

    /// The estimates, in the order of [`Self::NAMES`].
    pub fn estimates(&self) -> [Estimate; 6] {
        [self.min, self.median, self.mean, self.p90, self.p99, self.max]
    }
}

/// `values` is in ascending order, and `uncensored` is its part before the first censored value.
///
/// The number of values below a quantile is binomial, whatever their distribution. That gives the indexes of two
/// values between which the quantile lies.
fn quantile(values: &[f64], uncensored: &[f64], probability: f64) -> Estimate {
    let rank = probability * (values.len() - 1) as f64;
    let (below, above) = (rank.floor() as usize, rank.ceil() as usize);
    let binomial = Binomial::new(probability, values.len() as u64).expect("it is between 0 and 1");
    let indexes = Vec::from_iter(0..values.len());
    let first_index_at = |tail| indexes.partition_point(|&index| binomial.cdf(index as u64) < tail);
    let value = values[below] + (values[above] - values[below]) * rank.fract();
    let low = first_index_at(TAIL).checked_sub(1).map(|index| values[index].min(value));
    let high = uncensored.get(first_index_at(1.0 - TAIL)).copied();
    Estimate { value, low, high, at_least: above >= uncensored.len() }
}

/// The interval uses Student's t. There is none if all values are equal, since they say nothing of the spread.
fn mean(values: &[f64], uncensored: &[f64]) -> Estimate {
    let (value, size, at_least) = (values.mean(), values.len() as f64, uncensored.len() < values.len());
    let t = StudentsT::new(0.0, 1.0, size - 1.0).ok().filter(|_| values.first() != values.last());
    let Some(t) = t else { return Estimate::without_interval(value, at_least) };
    let margin = t.inverse_cdf(1.0 - TAIL) * values.std_dev() / size.sqrt();
    let (low, high) = (Some((value - margin).max(0.0)), (!at_least).then_some(value + margin));
    Estimate { value, low, high, at_least }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The value and its interval, to two decimals.
    fn figures(Estimate { value, low, high, .. }: Estimate) -> [Option<f64>; 3] {
        [Some(value), low, high].map(|figure| Some((figure? * 100.0).round() / 100.0))
    }

    #[test]
    fn the_numbers_to_a_hundred_give_the_textbook_figures() {
        let all = Distribution::of((1..=100).rev().map(|value| Some(value.into())), 1000.0).unwrap();
        assert_eq!((all.min.value, all.max.value, all.over_limit), (1.0, 100.0, 0));
        assert_eq!(figures(all.median), [50.5, 40.0, 61.0].map(Some));
        assert_eq!(figures(all.mean), [50.5, 44.74, 56.26].map(Some));
        assert_eq!(figures(all.p90), [90.1, 84.0, 96.0].map(Some));
        assert_eq!(figures(all.p99), [Some(99.01), Some(97.0), None]);
        assert!(all.estimates().iter().all(|estimate| !estimate.at_least));
    }

    #[test]
    fn trials_that_reach_the_limit_raise_the_figures_and_leave_them_open_above() {
        let some =
            Distribution::of((1..=20).map(|value| (value <= 12).then_some(value.into())), 50.0).unwrap();
        assert_eq!((some.over_limit, figures(some.median)), (8, [Some(10.5), Some(6.0), None]));
        assert_eq!((figures(some.mean)[0], some.mean.high, some.p90.value), (Some(23.9), None, 50.0));
        let open = some.estimates().map(|estimate| estimate.at_least);
        assert_eq!(open, [false, false, true, true, true, true]);
    }

    #[test]
    fn a_count_that_was_cut_short_leaves_open_every_figure_from_its_own_up() {
        let counts = Distribution::of_bounds([(9.0, false), (2.0, true), (1.0, false)]).unwrap();
        assert_eq!((counts.over_limit, counts.median.value, counts.max.value), (1, 2.0, 9.0));
        assert_eq!(counts.estimates().map(|it| it.at_least), [false, true, true, true, true, true]);
    }

    #[test]
    fn one_trial_has_no_interval_and_none_has_no_figures() {
        let one = Distribution::of([Some(7.0)], 9.0).unwrap();
        assert_eq!(
            [one.min, one.median, one.mean, one.p90, one.max],
            [Estimate::without_interval(7.0, false); 5]
        );
        // All but one in a hundred lie below it.
        assert_eq!((one.p99.low, one.p99.high), (Some(7.0), None));
        assert_eq!(Distribution::of([Some(7.0); 9], 9.0).unwrap().mean.high, None);
        assert!(Distribution::of([], 9.0).is_none());
    }

    #[test]
    fn a_rate_has_the_interval_of_the_poisson_tables() {
        assert_eq!(figures(Estimate::rate(0, 1.0)), [0.0, 0.0, 3.69].map(Some));
        assert_eq!(figures(Estimate::rate(10, 2.0)), [5.0, 2.4, 9.2].map(Some));
    }

    #[test]
    fn intervals_cover_the_true_values_of_a_skewed_distribution_about_19_times_in_20() {
        let (mut random, mut covered) = (ChaCha8Rng::seed_from_u64(0), [0; 3]);
        for _ in 0..400 {
            let exponential = (0..200).map(|_| Some(-(1.0 - random.random::<f64>()).ln()));
            let Distribution { median, mean, p90, .. } = Distribution::of(exponential, f64::MAX).unwrap();
            for (count, (estimate, truth)) in
                covered.iter_mut().zip([(median, 2f64.ln()), (mean, 1.0), (p90, 10f64.ln())])
            {
                *count += usize::from((estimate.low.unwrap()..estimate.high.unwrap()).contains(&truth));
            }
        }
        assert!(covered.iter().all(|count| (368..=396).contains(count)), "{covered:?}");
    }
}
