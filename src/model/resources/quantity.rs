//! Kubernetes quantities (`500m`, `1.5Gi`), parsed with exact integer arithmetic.

use std::fmt;

use crate::model::{Invalid, Resource, reject};

const MIB: u64 = 1 << 20;
/// This is `1048576m`, the most that someone who meant mebibytes is likely to write.
const MAX_MISTAKEN_BYTES: u64 = MIB.div_ceil(1000);
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [(&str, i64); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];

/// An amount that knows its unit: millicores or bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quantity {
    pub resource: Resource,
    pub amount: u64,
}

#[derive(Clone, Copy)]
enum Scale {
    PowerOfTen(i64),
    PowerOfTwo(u32),
}

impl Quantity {
    /// An amount is rounded up to a millicore or a byte. Some spellings are valid in Kubernetes but are almost always
    /// mistakes, such as memory `128m` or `128` and CPU `200Mi`. Those are refused with a suggestion.
    pub fn parse(resource: Resource, text: &str) -> Result<Self, Invalid> {
        parse_amount(resource, text.trim())
            .map(|amount| resource.quantity(amount))
            .map_err(|why| why.within(format_args!("{text:?} is not a valid {resource} quantity")))
    }

    /// For messages, an odd amount of memory such as `2745528Ki` becomes whole mebibytes.
    pub fn rounded_down(self) -> Self {
        if self.is_odd_memory() { Self { amount: self.amount / MIB * MIB, ..self } } else { self }
    }

    /// As [`Self::rounded_down`], for an amount that must not be understated.
    pub fn rounded_up(self) -> Self {
        if self.is_odd_memory() {
            Self { amount: self.amount.div_ceil(MIB).saturating_mul(MIB), ..self }
        } else {
            self
        }
    }

    fn is_odd_memory(self) -> bool {
        self.resource == Resource::Memory && self.amount > MIB && !self.amount.is_multiple_of(1_000_000)
    }
}

fn parse_amount(resource: Resource, text: &str) -> Result<u64, Invalid> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number_len = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, suffix) = unsigned.split_at(number_len.unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        reject!("{}", example(resource));
    }
    let Some(scale) = scale_of(suffix) else {
        reject!("{}", suggest_suffix(resource, number, suffix));
    };
    let (mut exponent, shift) = match (resource, scale) {
        (Resource::Cpu, Scale::PowerOfTwo(_)) => {
            reject!("{suffix} is a unit of memory; did you mean {number}m?")
        }
        (Resource::Cpu, Scale::PowerOfTen(exponent)) => (exponent + 3, 0),
        (Resource::Memory, Scale::PowerOfTen(exponent)) => (exponent, 0),
        (Resource::Memory, Scale::PowerOfTwo(shift)) => (0, shift),
    };
    exponent -= i64::try_from(fraction.len()).unwrap_or(i64::from(i32::MAX));

    let scaled = scale_digits(&format!("{whole}{fraction}"), shift, exponent);
    if text.starts_with('-') && scaled != Some(Scaled { amount: 0, exact: true }) {
        reject!("it cannot be negative");
    }
    let Some(Scaled { amount, exact }) = scaled.filter(|scaled| scaled.amount <= resource.max_limit()) else {
        reject!("it is too large");
    };
    if resource == Resource::Memory {
        if suffix == "m" && (1..=MAX_MISTAKEN_BYTES).contains(&amount) {
            reject!("m means thousandths of a byte; did you mean {number}Mi?");
        }
        if suffix.is_empty() && (1..MIB).contains(&amount) {
            let unit = if fraction.is_empty() && amount > 16 { "Mi" } else { "Gi" };
            reject!("a bare number means bytes; did you mean {number}{unit}?");
        }
        // `1.2Gi` is no whole number of bytes either, and Kubernetes prints it as `1288490188800m`.
        if !exact && shift == 0 && amount <= MAX_MISTAKEN_BYTES {
            reject!("it is not a whole number of bytes; {}", example(resource));
        }
    }
    Ok(amount)
}

fn scale_of(suffix: &str) -> Option<Scale> {
    if let Some((_, step)) = BINARY.iter().zip(1..).find(|(name, _)| **name == suffix) {
        return Some(Scale::PowerOfTwo(10 * step));
    }
    if let Some((_, exponent)) = DECIMAL.iter().find(|(name, _)| *name == suffix) {
        return Some(Scale::PowerOfTen(*exponent));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some(Scale::PowerOfTen(exponent.into()))
}

#[derive(PartialEq)]
struct Scaled {
    /// The amount is rounded up, unless it is `exact`.
    amount: u64,
    exact: bool,
}

/// Computes `digits × 2^shift × 10^exponent`. Returns `None` on overflow.
fn scale_digits(digits: &str, shift: u32, exponent: i64) -> Option<Scaled> {
    // This is long multiplication from the last digit, so that any number of digits stays exact.
    let mut product = Vec::new();
    let mut carry = 0_u128;
    let mut rest = digits.bytes().rev();
    while rest.len() > 0 || carry > 0 {
        carry += u128::from(rest.next().map_or(0, |digit| digit - b'0')) << shift;
        product.push(u8::try_from(carry % 10).ok()?);
        carry /= 10;
    }
    let dropped = usize::try_from(-exponent).unwrap_or(0).min(product.len());
    let (below_point, above_point) = product.split_at(dropped);
    let exact = below_point.iter().all(|&digit| digit == 0);
    let mut amount = above_point
        .iter()
        .rev()
        .try_fold(0_u64, |sum, &digit| sum.checked_mul(10)?.checked_add(digit.into()))?;
    if exponent > 0 && amount > 0 {
        amount = amount.checked_mul(10_u64.checked_pow(exponent.try_into().ok()?)?)?;
    }
    Some(Scaled { amount: amount.checked_add((!exact).into())?, exact })
}

fn example(resource: Resource) -> &'static str {
    match resource {
        Resource::Cpu => "write cores or millicores, such as 2, 0.5 or 500m",
        Resource::Memory => "write a number and a unit, such as 256Mi or 1Gi",
    }
}

fn suggest_suffix(resource: Resource, number: &str, suffix: &str) -> String {
    if let Some(rest) = suffix.strip_prefix(',') {
        return format!("write no comma; for a fraction, use a point, as in {number}.{rest}");
    }
    let lower = suffix.trim().to_lowercase();
    let likely = match resource {
        Resource::Cpu => match lower.as_str() {
            "m" | "mi" | "mc" | "millicores" => Some("m"),
            "c" | "core" | "cores" | "cpu" | "cpus" | "vcpu" => Some(""),
            _ => None,
        },
        Resource::Memory => {
            let letter = lower.trim_end_matches('b').trim_end_matches('i');
            BINARY.into_iter().find(|unit| unit[..1].eq_ignore_ascii_case(letter))
        }
    };
    match likely {
        Some(unit) => format!("did you mean {number}{unit}?"),
        None => example(resource).to_owned(),
    }
}

/// Prints the shortest exact spelling, which [`Quantity::parse`] reads back as the same amount.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let amount = self.amount;
        if self.resource == Resource::Cpu {
            return match amount % 1000 {
                0 => write!(f, "{}", amount / 1000),
                _ => write!(f, "{amount}m"),
            };
        }
        let binary = BINARY.into_iter().zip(1..).map(|(unit, step)| (unit, 1024_u64.pow(step)));
        let decimal = DECIMAL[4..].iter().zip(1..).map(|((unit, _), step)| (*unit, 1000_u64.pow(step)));
        let largest = binary
            .chain(decimal)
            .filter(|&(_, size)| amount > 0 && amount.is_multiple_of(size))
            .max_by_key(|&(_, size)| size);
        match largest {
            Some((unit, size)) => write!(f, "{}{unit}", amount / size),
            // The parser would refuse a bare number this small as a mistake.
            None if (1..MIB).contains(&amount) => write!(f, "{}.{:03}k", amount / 1000, amount % 1000),
            None => write!(f, "{amount}"),
        }
    }
}

/// Formats a measured size, rounded up to one decimal, such as `120.4Mi`.
pub fn approximate_bytes(bytes: u64) -> String {
    let step = (bytes.max(1024).ilog2() / 10).min(6);
    let tenths = (u128::from(bytes) * 10).div_ceil(1 << (10 * step));
    let unit = BINARY[step as usize - 1];
    match (tenths / 10, tenths % 10) {
        (0, 0) => "0".to_owned(),
        (whole, 0) => format!("{whole}{unit}"),
        (whole, tenth) => format!("{whole}.{tenth}{unit}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Resource::{Cpu, Memory};
    use crate::model::fixtures::seeded;

    #[test]
    fn reads_every_spelling_exactly() {
        for (resource, text, amount) in [
            (Cpu, "0.1", 100),
            (Cpu, "1e-1", 100),
            (Cpu, "100m", 100),
            (Cpu, "0.1m", 1),
            (Cpu, "100u", 1),
            (Cpu, "1e-2000000000", 1),
            (Cpu, "0.0251", 26),
            (Cpu, "+5.", 5000),
            (Cpu, ".5", 500),
            (Cpu, "1E3", 1_000_000),
            (Cpu, "1.000000000000000000000000000000000000000000001", 1001),
            (Cpu, "-0", 0),
            (Memory, "0", 0),
            (Memory, "0e2000000000", 0),
            (Memory, "129M", 129_000_000),
            (Memory, "129e6", 129_000_000),
            (Memory, "1.5Gi", 1_610_612_736),
            (Memory, "1.1Gi", 1_181_116_007),
            (Memory, "128974848000m", 128_974_848),
            // The API server prints 1.2Gi and 0.1Mi like this.
            (Memory, "1288490188800m", 1_288_490_189),
            (Memory, "104857600m", 104_858),
            (Memory, "1288490188.8", 1_288_490_189),
            (Memory, "1.0000001M", 1_000_001),
            (Memory, "10Ki", 10_240),
            (Memory, "1048576", MIB),
            (Memory, "1E", 1_000_000_000_000_000_000),
        ] {
            assert_eq!(Quantity::parse(resource, text), Ok(resource.quantity(amount)), "{text}");
        }
    }

    #[test]
    fn refuses_mistakes_and_suggests_the_likely_spelling() {
        for (resource, text, advice) in [
            (Memory, "128m", "did you mean 128Mi?"),
            (Memory, "2000m", "did you mean 2000Mi?"),
            (Memory, "1048576m", "did you mean 1048576Mi?"),
            (Memory, "128", "did you mean 128Mi?"),
            (Memory, "1.5", "did you mean 1.5Gi?"),
            (Memory, "1GB", "did you mean 1Gi?"),
            (Memory, "1 GiB", "did you mean 1Gi?"),
            (Memory, "1K", "did you mean 1Ki?"),
            (Memory, "1ki", "did you mean 1Ki?"),
            (Memory, "1,5Gi", "1.5Gi"),
            (Memory, "5u", "whole number of bytes"),
            (Memory, "-1", "negative"),
            (Memory, "9Ei", "too large"),
            (Memory, "1e2000000000", "too large"),
            (Memory, "Gi", "such as 256Mi"),
            (Cpu, "200Mi", "did you mean 200m?"),
            (Cpu, "2 cores", "did you mean 2?"),
            (Cpu, "1e1.5", "such as 2"),
            (Cpu, "1.2.3", "such as 2"),
            (Cpu, "", "such as 2"),
            (Cpu, "1T", "too large"),
        ] {
            let error = Quantity::parse(resource, text).unwrap_err().0;
            assert!(error.contains(advice), "{text}: {error}");
        }
    }

    #[test]
    fn prints_the_largest_whole_unit() {
        for (resource, text) in [
            (Cpu, "1500m"),
            (Cpu, "2"),
            (Memory, "1536Mi"),
            (Memory, "128M"),
            (Memory, "1Ti"),
            (Memory, "1048577"),
            (Memory, "0"),
        ] {
            assert_eq!(Quantity::parse(resource, text).unwrap().to_string(), text);
        }
        assert_eq!(approximate_bytes(0), "0");
        assert_eq!(approximate_bytes(64 * MIB), "64Mi");
        assert_eq!(approximate_bytes(64 * MIB + 1), "64.1Mi");
        assert_eq!(approximate_bytes(u64::MAX), "16Ei");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_is_printed_reads_back(bits in any::<u64>(), down in 0..64_u32, up in 0..64_u32) {
            for resource in Resource::ALL {
                let quantity = resource.quantity(((bits >> down) << up) % (resource.max_limit() + 1));
                prop_assert_eq!(Quantity::parse(resource, &quantity.to_string()), Ok(quantity));
            }
        }

        #[test]
        fn fractions_agree_with_wide_arithmetic(whole in 0..4096_u64, millionths in 0..1_000_000_u64, step in 1..=4_usize) {
            let exact = u128::from(whole * 1_000_000 + millionths);
            let memory = Quantity::parse(Memory, &format!("{whole}.{millionths:06}{}", BINARY[step - 1]))?;
            prop_assert_eq!(u128::from(memory.amount), (exact << (10 * step)).div_ceil(1_000_000));
            let cpu = Quantity::parse(Cpu, &format!("{whole}.{millionths:06}"))?;
            prop_assert_eq!(u128::from(cpu.amount), exact.div_ceil(1000));
        }

        #[test]
        fn any_text_is_refused_or_within_bounds(text in "[-+0-9.,eEmMkKGi é]{0,24}") {
            for resource in Resource::ALL {
                if let Ok(quantity) = Quantity::parse(resource, &text) {
                    prop_assert!(quantity.amount <= resource.max_limit());
                }
            }
        }
    }
}
