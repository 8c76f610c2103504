//! Times cases on a machine that is not quiet: many short, interleaved samples, and their minimum.

use crate::{Case, Contender};
use std::time::{Duration, Instant};

/// How many samples each entry of a case gets in one sweep, if they fit into [`VISIT`].
const ROUNDS: usize = 2;
const VISIT: Duration = Duration::from_millis(20);
/// A case that has had two sweeps sits one out while it has used more than this for each so far.
const ALLOWANCE: Duration = Duration::from_millis(100);
/// A call that takes this many nanoseconds warms itself up.
const LONG_CALL: f64 = 200_000.0;

/// How to sample.
#[derive(Clone, Copy, Debug)]
pub struct Timer {
    /// The length of one sample, unless a single call is longer.
    pub sample: Duration,
    /// How often to go through all cases. A slow spell of the machine spoils only one sweep.
    pub sweeps: u32,
}

impl Default for Timer {
    fn default() -> Timer {
        Timer {
            sample: Duration::from_micros(50),
            sweeps: 5,
        }
    }
}

/// For each case, the nanoseconds that a call takes for each of its contenders: the mean, over the
/// placements, of the fastest sample. `progress` hears of each sweep before it starts.
pub fn measure(
    cases: &mut [Case],
    timer: Timer,
    mut progress: impl FnMut(u32),
) -> Vec<Vec<(Contender, f64)>> {
    let mut fastest: Vec<_> = cases
        .iter()
        .map(|case| vec![f64::INFINITY; case.build().entries.len()])
        .collect();
    let mut spent = vec![Duration::ZERO; cases.len()];
    for sweep in 0..timer.sweeps {
        progress(sweep);
        for ((case, fastest), spent) in cases.iter_mut().zip(&mut fastest).zip(&mut spent) {
            if sweep < 2 || *spent < ALLOWANCE * sweep {
                *spent += visit(case, fastest, timer.sample, sweep % 2 == 1);
            }
        }
    }
    cases
        .iter()
        .zip(&fastest)
        .map(|(case, fastest)| means(case, fastest))
        .collect()
}

/// Samples each entry a few times, in turns, and returns how long that took.
fn visit(case: &mut Case, fastest: &mut [f64], sample: Duration, backwards: bool) -> Duration {
    let start = Instant::now();
    case.restore();
    let mut turns: Vec<_> = fastest.iter_mut().enumerate().collect();
    // Large data takes many calls to settle in the caches, at the cost of whoever goes first.
    if backwards {
        turns.reverse();
    }
    for _ in (0..ROUNDS).take_while(|&round| round == 0 || start.elapsed() < VISIT) {
        for (nth, fastest) in &mut turns {
            let entry = case.build().entries[*nth].1;
            // The clock's own cost only ever adds, so the first, too short samples do no harm.
            let times = (sample.as_nanos() as f64 / **fastest).max(1.0) as u64;
            if **fastest < LONG_CALL {
                case.repeat(entry, times.div_ceil(3));
            }
            let each = case.repeat(entry, times).as_nanos().max(1) as f64 / times as f64;
            **fastest = fastest.min(each);
        }
    }
    start.elapsed()
}

fn means(case: &Case, fastest: &[f64]) -> Vec<(Contender, f64)> {
    let mean = |contender| {
        let all = case.build().entries.iter().zip(fastest);
        let own: Vec<_> = all
            .filter(|(entry, _)| entry.0 == contender)
            .map(|(_, &time)| time)
            .collect();
        (contender, own.iter().sum::<f64>() / own.len() as f64)
    };
    case.build().contenders().into_iter().map(mean).collect()
}
