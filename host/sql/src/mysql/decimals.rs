//! Makes the server take a decimal parameter as a decimal.
//!
//! The client library can send one only as text, and the server computes with text as with floats.
//! So its placeholder is wrapped in a CAST that is wide enough. The value still travels apart.

use std::borrow::Cow;

use super::{
    mode::Mode,
    tokens::{Token, tokens},
};
use crate::{SqlError, Statement, Value};

const MAX_DIGITS: i64 = 65;
const MAX_SCALE: i64 = 30;

pub(super) fn cast<'a>(statement: &Statement<'a>, mode: &Mode) -> Result<Cow<'a, str>, SqlError> {
    if !statement.params.iter().any(|param| matches!(param, Value::Decimal(_))) {
        return Ok(statement.text.into());
    }
    let places = tokens(statement.text, mode).into_iter().filter_map(|token| match token {
        Token::Placeholder(at) => Some(at),
        _ => None,
    });
    let (mut text, mut copied) = (String::new(), 0);
    for (at, param) in places.zip(statement.params) {
        let Value::Decimal(decimal) = param else { continue };
        let scale = scale(decimal).ok_or_else(|| {
            let most = format!("{MAX_DIGITS} digits, {MAX_SCALE} of them after the point");
            SqlError::plain(SqlError::Data, format!("a decimal must be a number of at most {most}"))
        })?;
        text += &statement.text[copied..at];
        text += &format!(" CAST(? AS DECIMAL({MAX_DIGITS}, {scale}))");
        copied = at + 1;
    }
    Ok((text + &statement.text[copied..]).into())
}

/// The digits after the point, as written if there is room for them. None if no DECIMAL can hold the number.
fn scale(decimal: &str) -> Option<i64> {
    let unsigned = decimal.strip_prefix(['-', '+']).unwrap_or(decimal);
    let (number, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let written = i64::try_from(fraction.len()).ok()? - i64::from(exponent.parse::<i32>().ok()?);
    let significant = digits.trim_start_matches('0');
    if significant.is_empty() {
        return Some(written.clamp(0, MAX_SCALE));
    }
    let before_point = (i64::try_from(significant.len()).ok()? - written).max(0);
    let needed = written - i64::try_from(significant.len() - significant.trim_end_matches('0').len()).ok()?;
    let room = MAX_SCALE.min(MAX_DIGITS - before_point);
    (needed.max(0) <= room).then(|| written.clamp(0, room))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_keeps_its_scale_unless_it_cannot_be_held() {
        let (zeros, widest) = (format!("1.5{}", "0".repeat(40)), "9".repeat(65));
        for (decimal, wanted) in
            [("19.90", 2), ("-.5", 1), ("1e30", 0), ("+12.5E-3", 4), ("0e99", 0), (&zeros, 30), (&widest, 0)]
        {
            assert_eq!(scale(decimal), Some(wanted), "{decimal}");
        }
        for decimal in ["", ".", "NaN", "1,5", "--1", "1e", "1e65", "1e-31", "1e99999999999", "1) + (2"] {
            assert_eq!(scale(decimal), None, "{decimal}");
        }
    }

    #[test]
    fn only_the_placeholders_of_decimals_are_cast() {
        let params = [Value::Integer(1), Value::Decimal("0.5".into())];
        for (mode, start) in [
            ("", "SELECT '?''\\'é?', \"\\\"?\", `?\\`, ? /* ? */ # ?\n -- ?\n --"),
            ("NO_BACKSLASH_ESCAPES", "SELECT '\\', ?,"),
            ("ANSI_QUOTES", "SELECT \"\\\", ?,"),
        ] {
            let statement = Statement { text: &format!("{start}? x"), params: &params, wants_rows: true };
            let text = cast(&statement, &Mode::strict(mode)).unwrap();
            assert_eq!(text, format!("{start} CAST(? AS DECIMAL(65, 1)) x"));
        }
    }
}
