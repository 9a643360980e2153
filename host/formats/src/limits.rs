//! How deep and how large a value may be.

use serde_json::Value;

use crate::misfit::Misfit;

pub const MAX_DEPTH: usize = 64;
/// For the formats whose libraries build a tree, which takes tens of bytes for each value.
pub const MAX_VALUES: usize = 1_000_000;
const MAX_BYTES: usize = 32 << 20;
/// A few bytes can stand for millions of nulls. Honest data grows by its fields' names, and far less than this.
const MAX_GROWTH: usize = 256;
const ALWAYS_ALLOWED: usize = 1 << 20;

/// The most that `input` may become in the other form.
pub fn most_bytes(input: &[u8]) -> usize {
    input.len().saturating_mul(MAX_GROWTH).saturating_add(ALWAYS_ALLOWED).min(MAX_BYTES)
}

pub fn check_size(input: &[u8]) -> Result<(), Misfit> {
    if input.len() > MAX_BYTES { Err(too_large()) } else { Ok(()) }
}

/// Refuses JSON that is too deep or has too many values, before anything is built from it.
pub fn check_json(json: &[u8]) -> Result<(), Misfit> {
    let (mut depth, mut values, mut in_string, mut is_escaped) = (0_usize, 0, false, false);
    for byte in json {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'[' | b'{' if depth == MAX_DEPTH => return Err(too_deep()),
            b'[' | b'{' => (depth, values) = (depth + 1, values + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
    }
    if values > MAX_VALUES { Err(too_many_values()) } else { Ok(()) }
}

pub fn parse_json(json: &[u8]) -> Result<Value, Misfit> {
    check_json(json)?;
    serde_json::from_slice(json).map_err(not_json)
}

pub fn not_json(error: serde_json::Error) -> Misfit {
    Misfit::new("it is not JSON").quoting(error)
}

pub fn too_many_values() -> Misfit {
    Misfit::new("it has more than a million values").ending_all_tries()
}

pub fn too_large() -> Misfit {
    Misfit::new("it grows past the limit of 32 MiB, or of 1 MiB and 256 times its size").ending_all_tries()
}

pub fn too_deep() -> Misfit {
    Misfit::new("it is nested more than 64 levels deep").ending_all_tries()
}
