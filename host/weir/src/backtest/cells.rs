//! The spellings of a time and of a number. One file keeps to one convention for each.

use jiff::{Timestamp, civil::DateTime, fmt::strtime, tz::Offset};

const LARGEST_VALUE: f64 = 1e18;

#[derive(Clone, Copy)]
pub enum Dates {
    DayFirst,
    MonthFirst,
}

impl Dates {
    pub const ALL: [Self; 2] = [Self::DayFirst, Self::MonthFirst];

    /// In Unix milliseconds. Only order and spacing matter, so a time with no zone counts as UTC.
    pub fn read(self, cell: &str) -> Option<i64> {
        if let Ok(number) = cell.parse::<f64>() {
            // Unix time in seconds, or a finer unit, from 2001 on.
            let mut seconds = [1.0, 1e3, 1e6, 1e9].into_iter().map(|unit| number / unit);
            return seconds
                .find(|seconds| (1e9..1e10).contains(seconds))
                .map(|seconds| (seconds * 1e3).round() as i64);
        }
        let cell = cell.trim_end_matches(" UTC");
        let civil = || Offset::UTC.to_timestamp(cell.parse().ok().or_else(|| self.local(cell))?).ok();
        cell.parse().ok().or_else(civil).map(Timestamp::as_millisecond)
    }

    fn local(self, cell: &str) -> Option<DateTime> {
        const TIMES: [&str; 5] = [" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", ""];
        let own = match self {
            Self::DayFirst => ["%d/%m/%y", "%d/%m/%Y"],
            Self::MonthFirst => ["%m/%d/%y", "%m/%d/%Y"],
        };
        let cell = cell.replace(['.', '-'], "/").replace(',', "");
        let dates = own.into_iter().chain(["%Y/%m/%d", "%d/%b/%Y", "%d %b %Y", "%b %d %Y"]);
        let mut formats = dates.flat_map(|date| TIMES.map(|time| [date, time].concat()));
        formats.find_map(|format| strtime::parse(format, &cell).ok()?.to_datetime().ok())
    }
}

#[derive(Clone, Copy)]
pub struct Numbers {
    decimal: char,
    thousands: char,
}

impl Numbers {
    pub const ALL: [Self; 2] = [Self { decimal: '.', thousands: ',' }, Self { decimal: ',', thousands: '.' }];

    pub fn read(self, cell: &str) -> Option<f64> {
        let (whole, fraction) = cell.split_once(self.decimal).unwrap_or((cell, ""));
        let groups: Vec<_> = whole.split([self.thousands, ' ', '\u{a0}', '\u{202f}', '\'']).collect();
        let (first, rest) = groups.split_first()?;
        let is_grouped =
            (1..=3).contains(&first.len()) && *first != "0" && rest.iter().all(|group| group.len() == 3);
        let plain =
            if fraction.is_empty() { groups.concat() } else { format!("{}.{fraction}", groups.concat()) };
        plain
            .parse()
            .ok()
            .filter(|value| (rest.is_empty() || is_grouped) && (0.0..=LARGEST_VALUE).contains(value))
    }
}

/// How exports say that there was no measurement.
pub fn is_gap(cell: &str) -> bool {
    ["", "-", "na", "n/a", "#n/a", "nan", "null", "none", "undefined"]
        .iter()
        .any(|gap| cell.eq_ignore_ascii_case(gap))
}
