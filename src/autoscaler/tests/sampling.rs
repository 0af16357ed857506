//! Which rounds of the daemon's usage become samples.

use super::*;
use crate::autoscaler::pod_sampler::{PodSampler, Sample};
use crate::autoscaler::usage_watch::PodReading;
use crate::sizing::recommendation::UsageWindow;
use crate::v1;

fn reading(time: Timestamp, usage: v1::Usage) -> PodReading {
    PodReading { time, usage: [("c0".to_owned(), Some(usage))].into() }
}

#[test]
fn an_idle_pod_is_sampled_rarely_and_a_burst_is_not_spread_over_its_idle_time() {
    let pod = Simulation::new("1 1Gi", "").pod;
    let (mut sampler, mut window) = (PodSampler::default(), UsageWindow::default());
    let (mut sampled_rounds, mut peak) = (Vec::new(), 0.0_f64);
    for round in 0..30 {
        let now = Timestamp::UNIX_EPOCH + STEP * round;
        // It uses a whole core for two rounds.
        let cpu_micros = [(1, 0), (19, 250_000), (20, 500_000)].into_iter().find(|(at, _)| *at == round);
        let usage = cpu_micros.map(|(_, cpu_micros)| v1::Usage { cpu_micros, ..Default::default() });
        let changed = usage.map(|usage| reading(now, usage));
        let Some(due) = sampler.sample(&pod, changed, now) else { continue };
        sampled_rounds.push(round);
        for Sample { pod, time } in due.end_of_idle_time.into_iter().chain([due.present]) {
            let load = window.add_sample(time, pod.counters[0].unwrap());
            peak = peak.max(load.map_or(0.0, |load| load.millicores));
        }
    }
    assert_eq!(sampled_rounds, [1, 2, 3, 4, 5, 13, 19, 20, 21, 22, 23, 24]);
    assert_eq!(peak.to_string(), "500");
}

#[test]
fn a_steady_pod_that_is_read_late_in_a_long_round_has_no_peak() {
    let pod = Simulation::new("1 1Gi", "").pod;
    let (mut sampler, mut window) = (PodSampler::default(), UsageWindow::default());
    let mut loads = Vec::new();
    for round in 0..12 {
        let round_time = Timestamp::UNIX_EPOCH + STEP * round;
        let time = if round == 6 { round_time + STEP / 2 } else { round_time };
        // It uses half a core.
        let usage = v1::Usage { cpu_micros: time.as_microsecond().cast_unsigned() / 2, ..Default::default() };
        let Sample { pod, time } =
            sampler.sample(&pod, Some(reading(time, usage)), round_time).unwrap().present;
        loads.extend(
            window.add_sample(time, pod.counters[0].unwrap()).map(|load| load.millicores.round().to_string()),
        );
    }
    // The window fills during the first second.
    assert_eq!(loads[3..], ["500"; 8]);
}
