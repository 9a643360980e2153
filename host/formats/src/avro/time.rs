//! Avro's dates and times, as RFC 3339 has them.

use jiff::{
    SignedDuration,
    civil::{self, DateTime},
    fmt::temporal::{DateTimeParser, DateTimePrinter},
};

/// Not jiff's `Timestamp`, which ends a day before the common "never" of 9999-12-31.
const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const NANOS_A_DAY: i128 = 86_400_000_000_000;

/// With the number of digits after the second.
#[derive(Clone, Copy)]
pub enum Time {
    Date,
    OfDay(u8),
    Instant(u8),
    Local(u8),
}

impl Time {
    pub fn named(base: &str, logical: Option<&str>) -> Option<Self> {
        Some(match (base, logical?) {
            ("int", "date") => Self::Date,
            ("int", "time-millis") => Self::OfDay(3),
            ("long", "time-micros") => Self::OfDay(6),
            ("long", "timestamp-millis") => Self::Instant(3),
            ("long", "timestamp-micros") => Self::Instant(6),
            ("long", "timestamp-nanos") => Self::Instant(9),
            ("long", "local-timestamp-millis") => Self::Local(3),
            ("long", "local-timestamp-micros") => Self::Local(6),
            ("long", "local-timestamp-nanos") => Self::Local(9),
            _ => return None,
        })
    }

    pub fn is_int(self) -> bool {
        matches!(self, Self::Date | Self::OfDay(3))
    }

    pub fn example(self) -> &'static str {
        match self {
            Self::Date => "a date such as \"2026-05-01\"",
            Self::OfDay(_) => "a time such as \"12:00:00\", with no more digits than the type has",
            Self::Instant(_) => {
                "a time such as \"2026-05-01T12:00:00Z\", with no more digits than the type has"
            }
            Self::Local(_) => "a time such as \"2026-05-01T12:00:00\", with no more digits than the type has",
        }
    }

    fn nanos_per_unit(self) -> i128 {
        match self {
            Self::Date => NANOS_A_DAY,
            Self::OfDay(digits) | Self::Instant(digits) | Self::Local(digits) => {
                10_i128.pow(9 - u32::from(digits))
            }
        }
    }

    /// In quotes. Writes nothing, and says so, for a value that RFC 3339 has no form for.
    pub fn print(self, units: i64, json: &mut Vec<u8>) -> bool {
        let nanos = i128::from(units) * self.nanos_per_unit();
        let moment =
            SignedDuration::try_from_nanos_i128(nanos).and_then(|since| EPOCH.checked_add(since).ok());
        let has_form = |moment: &DateTime| match self {
            Self::OfDay(_) => moment.date() == EPOCH.date(),
            _ => moment.year() >= 0,
        };
        let Some(moment) = moment.filter(has_form) else { return false };
        let with = |digits| DateTimePrinter::new().precision(Some(digits));
        json.push(b'"');
        let printed = match self {
            Self::Date => with(0).print_date(&moment.date(), &mut *json),
            Self::OfDay(digits) => with(digits).print_time(&moment.time(), &mut *json),
            Self::Instant(digits) | Self::Local(digits) => with(digits).print_datetime(&moment, &mut *json),
        };
        json.extend_from_slice(if matches!(self, Self::Instant(_)) { b"Z\"" } else { b"\"" });
        printed.is_ok()
    }

    /// `None` also if it would have to be rounded, or would lose its offset.
    pub fn parse(self, text: &str) -> Option<i64> {
        let parser = DateTimeParser::new();
        let since = if let Self::OfDay(_) = self {
            let time = parser.parse_time(text).ok().filter(|_| !text.contains(['-', '+', 'T', 't', ' ']))?;
            time.duration_since(civil::Time::midnight())
        } else {
            let pieces = parser.parse_pieces(text).ok()?;
            let offset = match (self, pieces.time(), pieces.to_numeric_offset()) {
                (Self::Instant(_), Some(_), Some(offset)) => offset.seconds(),
                (Self::Local(_), Some(_), None) | (Self::Date, None, None) => 0,
                _ => return None,
            };
            let moment = pieces.date().to_datetime(pieces.time().unwrap_or_default());
            moment.duration_since(EPOCH) - SignedDuration::from_secs(offset.into())
        };
        let (nanos, unit) = (since.as_nanos(), self.nanos_per_unit());
        (nanos / unit).try_into().ok().filter(|_| nanos % unit == 0)
    }
}
