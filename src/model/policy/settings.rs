//! Parses and formats the values of flags and config files.

use std::time::Duration;

use crate::model::{Invalid, PerResource, Quantity, Resource, reject};

/// Parses `cpu=X,memory=Y`, where either may be left out.
pub fn parse_pairs<T>(
    text: &str,
    parse: impl Fn(Resource, &str) -> Result<T, Invalid>,
) -> Result<PerResource<Option<T>>, Invalid> {
    let mut values = PerResource { cpu: None, memory: None };
    for pair in text.split(',') {
        let Some((name, value)) = pair.split_once('=') else {
            reject!("{pair:?} is not of the form cpu=500m or memory=256Mi");
        };
        let resource = name.trim().parse()?;
        if values[resource].replace(parse(resource, value)?).is_some() {
            reject!("{resource} is given twice");
        }
    }
    Ok(values)
}

/// Parses `cpu=8,memory=16Gi`.
pub fn parse_amounts(text: &str) -> Result<PerResource<Option<u64>>, Invalid> {
    parse_pairs(text, |resource, value| Ok(Quantity::parse(resource, value)?.amount))
}

/// Parses `30s` or `1h30m`. The result is capped at 100 years, so that adding it to an instant cannot
/// overflow.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    let span = if text == "0" { Some(jiff::SignedDuration::ZERO) } else { text.parse().ok() };
    match span.and_then(|span| Duration::try_from(span).ok()) {
        Some(duration) => Ok(duration.min(Duration::from_hours(100 * 365 * 24))),
        None => {
            reject!(
                "{text:?} is not a duration: write a number and a unit up to hours, such as 500ms, 30s, 5m or 1h30m"
            )
        }
    }
}

/// Is like [`parse_duration`], and also takes days and weeks, as in `7d`. A day has 24 hours.
pub fn parse_long_duration(text: &str) -> Result<Duration, Invalid> {
    let span = text
        .parse::<jiff::Span>()
        .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
    match span.ok().and_then(|span| Duration::try_from(span).ok()).or_else(|| parse_duration(text).ok()) {
        Some(duration) => Ok(duration),
        None => reject!(
            "{text:?} is not a duration: write a number and a unit up to weeks, such as 30m, 12h or 7d"
        ),
    }
}

/// Formats a duration, to the millisecond, in the form that [`parse_duration`] reads.
pub fn duration_text(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let parts = [
        (seconds / 3600, "h"),
        (seconds / 60 % 60, "m"),
        (seconds % 60, "s"),
        (duration.subsec_millis().into(), "ms"),
    ];
    let named =
        parts.iter().filter(|(amount, _)| *amount > 0).map(|(amount, unit)| format!("{amount}{unit}"));
    if duration.as_millis() == 0 { "0s".to_owned() } else { named.collect() }
}

pub fn parse_trial_window(text: &str) -> Result<Duration, Invalid> {
    check_trial_window(parse_duration(text)?)
}

pub fn check_trial_window(window: Duration) -> Result<Duration, Invalid> {
    if window > Duration::from_hours(1) {
        reject!("a trial of {} is too long: the most is 1h", duration_text(window));
    }
    Ok(window)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::MI;

    #[test]
    fn pairs_name_each_resource_once() {
        assert_eq!(parse_amounts("memory=1Mi"), Ok(PerResource { cpu: None, memory: Some(MI) }));
        for (text, cause) in [("cpu=1,cpu=2", "twice"), ("gpu=1", "unknown resource"), ("1", "form")] {
            assert!(parse_amounts(text).unwrap_err().0.contains(cause), "{text}");
        }
    }

    #[test]
    fn a_duration_needs_its_unit() {
        assert_eq!(parse_duration("1m30s"), Ok(Duration::from_secs(90)));
        for text in ["0s", "2s", "1m4s", "1h500ms"] {
            assert_eq!(duration_text(parse_duration(text).unwrap()), text);
        }
        assert!(parse_trial_window("61m").unwrap_err().0.contains("the most is 1h"));
        assert!(parse_duration("30").is_err() && parse_duration("-1s").is_err());
    }
}
