//! Nothing from a record, a plugin or another operator reaches a terminal as a control code.

use std::io::{self, Write as _};

use comfy_table::{Table, presets};
use serde::Serialize;
use weir_core::text::{json_line, printable};

/// Prints one line, whatever the text holds.
pub fn say(line: impl AsRef<str>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(line.as_ref().as_bytes()))
}

pub fn say_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", json_line(&serde_json::to_value(value)?))
}

/// The lines of a table with aligned columns.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(heading);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(cell.as_bytes()))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.lines().map(|line| line.trim_end().to_owned()).collect()
}

/// A reader such as `head` has seen enough.
pub fn ignore_closed_pipe(result: anyhow::Result<()>) -> anyhow::Result<()> {
    let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    result.or_else(|error| if error.downcast_ref().is_some_and(is_closed_pipe) { Ok(()) } else { Err(error) })
}
