//! Readers of plain values. Numbers and booleans may come as text, because the environment has nothing else.

use std::{fmt, ops::RangeInclusive, path::PathBuf, str::FromStr, time::Duration};

use bytesize::ByteSize;
use serde_json::{Value, json};

use crate::{
    durations,
    error::{Result, suggest},
    node::Node,
    reader::Reader,
    shape::Shape,
    units::duration_name,
};

pub fn text() -> Reader<String> {
    let shape = Shape::new("text", json!({ "type": "string", "minLength": 1 }));
    Reader::new(shape, |node| node.text().map(str::to_owned))
}

/// Text in the form that `T` parses.
pub fn parsed<T: FromStr<Err = String> + 'static>() -> Reader<T> {
    text().then(|text, node| text.parse().map_err(|problem| node.error(problem)))
}

/// Relative paths start at the configuration file.
pub fn path() -> Reader<PathBuf> {
    text().takes("path").then(|path, node| Ok(node.document.directory.join(path)))
}

pub fn choice<T: Copy + 'static>(choices: &[(&'static str, T)]) -> Reader<T> {
    let (names, values): (Vec<_>, Vec<_>) = choices.iter().copied().unzip();
    let shape = Shape::new(format!("`{}`", names.join("`, `")), json!({ "type": "string", "enum": names }));
    Reader::new(shape, move |node| {
        let text = node.text()?;
        let chosen = names.iter().position(|name| name.eq_ignore_ascii_case(text)).map(|index| values[index]);
        chosen.ok_or_else(|| node.error(format!("{text:?} is not a choice here; {}", suggest(text, &names))))
    })
}

pub fn flag() -> Reader<bool> {
    let spelled = choice(&[("true", true), ("false", false)]);
    Reader::new(Shape::new("boolean", json!({ "type": "boolean" })), move |node| match node.value {
        Some(Value::Bool(flag)) => Ok(*flag),
        Some(Value::String(_)) => spelled.read(node),
        _ => Err(node.expected("true or false")),
    })
}

pub fn count<T>(range: RangeInclusive<T>) -> Reader<T>
where
    T: FromStr + PartialOrd + fmt::Display + Into<Value> + Copy + 'static,
{
    let mut count = number("a whole number", range);
    count.shape.schema["type"] = "integer".into();
    count
}

/// `what` completes "… is not".
pub fn number<T>(what: &str, range: RangeInclusive<T>) -> Reader<T>
where
    T: FromStr + PartialOrd + fmt::Display + Into<Value> + Copy + 'static,
{
    let (least, most) = (*range.start(), *range.end());
    let wanted = format!("{what} from {least} to {most}");
    let schema = json!({ "type": "number", "minimum": least.into(), "maximum": most.into() });
    Reader::new(Shape::new(format!("{least} to {}", with_commas(most)), schema), move |node| {
        let text = number_or_text(node, &wanted)?;
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| node.error(format!("{} is not {wanted}", text.escape_debug())))
    })
}

pub fn duration(range: RangeInclusive<Duration>) -> Reader<Duration> {
    const WANTED: &str = "a duration with its unit (ms, s, m, h or d), such as \"30s\"";
    let limits = format!("{} to {}", duration_name(*range.start()), duration_name(*range.end()));
    let schema = json!({ "type": "string", "pattern": r"^\s*(0|[0-9][0-9.\s]*[a-zA-Zµ].*)$" });
    Reader::new(Shape::new(&limits, schema), move |node| {
        let text = number_or_text(node, WANTED)?;
        match durations::parse(&text) {
            Ok(duration) if range.contains(&duration) => Ok(duration),
            Ok(_) => Err(node.error(format!("{text:?} is out of range; use a duration from {limits}"))),
            Err(_) => Err(node.error(format!("{text:?} is not {WANTED}"))),
        }
    })
}

/// In bytes.
pub fn size(range: RangeInclusive<usize>) -> Reader<usize> {
    const WANTED: &str = "a size such as \"64MiB\" or \"500kB\"";
    let limits = format!("{} to {}", ByteSize(*range.start() as u64), ByteSize(*range.end() as u64));
    let schema = json!({ "type": ["string", "integer"], "pattern": r"^\s*[0-9.]+\s*[a-zA-Z]*\s*$" });
    Reader::new(Shape::new(limits.replace(".0 ", ""), schema), move |node| {
        let text = number_or_text(node, WANTED)?;
        let size: ByteSize = text.parse().map_err(|_| node.error(format!("{text:?} is not {WANTED}")))?;
        usize::try_from(size.as_u64()).ok().filter(|bytes| range.contains(bytes)).ok_or_else(|| {
            node.error(format!("{text:?} is out of range; use a size from {limits}, with its unit"))
        })
    })
}

fn number_or_text(node: &Node, wanted: &str) -> Result<String> {
    match node.value {
        Some(Value::Number(number)) => Ok(number.to_string()),
        Some(Value::String(_)) => node.text().map(str::to_owned),
        _ => Err(node.expected(wanted)),
    }
}

fn with_commas(number: impl fmt::Display) -> String {
    let digits = number.to_string();
    if digits.contains('.') {
        return digits;
    }
    Vec::from_iter(digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy)).join(",")
}
