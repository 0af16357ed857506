//! Parses the times and the numbers of a history file.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;

use crate::model::{Invalid, reject};

/// As seconds this would be in the year 5138, and as milliseconds it is in 1973.
const LEAST_MILLISECONDS: f64 = 1e11;
/// A spreadsheet keeps a date as the days since 1900. These are the years 1982 to 2173.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 30_000.0..100_000.0;
const MOST: f64 = 1e18;

/// Returns Unix time. A time without a zone is taken as UTC, since only the distances between times count.
#[allow(clippy::cast_possible_truncation, reason = "the cast saturates, and the range is checked")]
pub fn time(cell: &str) -> Result<i64, Invalid> {
    let time = match cell.parse::<f64>() {
        Ok(days) if SPREADSHEET_DAYS.contains(&days) && days.fract() != 0.0 => {
            reject!(
                "{cell:.40} looks like a spreadsheet's number of days; format the column as 2026-01-31 14:05:00"
            )
        }
        Ok(_) if cell.len() == 8 && cell.starts_with("20") && cell.parse::<Date>().is_ok() => {
            reject!("{cell} may be a date or Unix time; write it as 2026-01-31 14:05:00")
        }
        Ok(number) if number >= LEAST_MILLISECONDS => Timestamp::from_millisecond(number as i64).ok(),
        Ok(number) if number >= 0.0 => Timestamp::from_second(number as i64).ok(),
        Ok(_) => None,
        Err(_) => cell.parse().or_else(|_| Offset::UTC.to_timestamp(cell.parse::<DateTime>()?)).ok(),
    };
    match time {
        Some(time) => Ok(time.as_second()),
        None => reject!("{:?} is neither Unix time nor a time such as 2026-01-31T14:05:00Z", shortened(cell)),
    }
}

/// Returns `None` for a gap. A comma is refused, because it may separate thousands or begin a fraction.
#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the range is checked")]
pub fn number(cell: &str) -> Result<Option<u64>, Invalid> {
    let shown = shortened(cell);
    match cell.parse::<f64>() {
        _ if cell.is_empty() => Ok(None),
        Ok(number) if number.is_nan() => Ok(None),
        Ok(number) if number < 0.0 => reject!("{shown} is negative"),
        Ok(number) if number > MOST => reject!("{shown} is too large"),
        Ok(number) => Ok(Some(number.round() as u64)),
        Err(_) if cell.contains(',') => {
            reject!("{shown:?} has a comma; write a fraction with a point, and thousands without a separator")
        }
        Err(_) => reject!("{shown:?} is not a number; write it without a unit, or leave the cell empty"),
    }
}

fn shortened(cell: &str) -> &str {
    &cell[..cell.floor_char_boundary(40)]
}
