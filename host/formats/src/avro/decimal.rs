//! Decimals: two's complement and a scale on the wire, and exact text in JSON.

use bigdecimal::{BigDecimal, num_bigint::BigInt};

use crate::misfit::Misfit;

/// The time to convert a number grows with the square of its length. PostgreSQL's declared precision ends at 1,000.
const MAX_DIGITS: usize = 2_500;
const MAX_BYTES: usize = 1_000;

/// In quotes, with all the digits of its scale.
pub fn print(unscaled: &[u8], scale: i64, json: &mut Vec<u8>) -> Result<(), Misfit> {
    if unscaled.len() > MAX_BYTES || scale.unsigned_abs() > MAX_DIGITS as u64 {
        return Err(too_long());
    }
    let number = BigInt::from_signed_bytes_be(unscaled);
    let text = if scale < 0 {
        format!("{number}E+{}", -scale)
    } else {
        BigDecimal::new(number, scale).to_plain_string()
    };
    json.push(b'"');
    json.extend_from_slice(text.as_bytes());
    json.push(b'"');
    Ok(())
}

/// With the scale as it is written.
pub fn parse(text: &str) -> Result<BigDecimal, Misfit> {
    if text.len() > 2 * MAX_DIGITS {
        return Err(too_long());
    }
    let number: BigDecimal = text.parse().map_err(|_| Misfit::new("expected a decimal such as \"12.50\""))?;
    if number.fractional_digit_count().unsigned_abs() > MAX_DIGITS as u64 {
        Err(too_long())
    } else {
        Ok(number)
    }
}

/// Never rounds.
pub fn unscaled(
    number: &BigDecimal,
    precision: u64,
    scale: i64,
    size: Option<usize>,
) -> Result<Vec<u8>, Misfit> {
    if scale > MAX_DIGITS as i64 || size.is_some_and(|size| size > MAX_BYTES) {
        return Err(too_long());
    }
    let scaled = number.with_scale(scale);
    if scaled != *number {
        return Err(Misfit::new(format!("it has more than {scale} digits after the point")));
    }
    let mut bytes = scaled.as_bigint_and_scale().0.to_signed_bytes_be();
    let size = size.unwrap_or(bytes.len());
    if scaled.digits() > precision || bytes.len() > size {
        return Err(Misfit::new(format!("it has more than {precision} digits")));
    }
    let sign = if bytes.first().is_some_and(|byte| *byte >= 0x80) { 0xff } else { 0 };
    bytes.splice(..0, vec![sign; size - bytes.len()]);
    Ok(bytes)
}

fn too_long() -> Misfit {
    Misfit::new("the decimal has more than 2,400 digits")
}
