//! Reads a series from CSV as dashboards and spreadsheets export it, in the order of its times.
//!
//! The table begins at the first row with a time and a value. From there on, a row that cannot be
//! read is an error, since a guess would change the score unseen.

use std::{fs::File, io::Read, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};

use super::cells::{Dates, Numbers, is_gap};

const MOST_BYTES: u64 = 16 << 20;
const MOST_VALUES: usize = 200_000;
/// Titles and notes above the table.
const MOST_ROWS_ABOVE: usize = 50;

pub struct Series {
    pub values: Vec<f64>,
    pub rows_skipped: usize,
    /// The median.
    pub step: Duration,
}

struct Row {
    line: u64,
    time: String,
    value: String,
}

impl Series {
    pub fn read(path: &Path, column: &str) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MOST_BYTES, "is over 16 MiB; export a shorter time");
        Self::parse(&String::from_utf8_lossy(&bytes), column)
    }

    fn parse(text: &str, column: &str) -> Result<Self> {
        let table = [b'\t', b';', b'|', b',']
            .into_iter()
            .find_map(|delimiter| Some((delimiter, rows(text, delimiter, column).transpose()?)));
        let (delimiter, rows) = table.context(
            "has no row with a time and a number; save it as UTF-8 CSV with both columns, \
             and with the times formatted as dates, such as `2026-05-01 12:00:00,1200`",
        )?;
        let mut rows = rows?;
        let all = rows.len();
        rows.retain(|row| !is_gap(&row.value));

        let numbers = Numbers::ALL.map(|numbers| read_all(&rows, |row| numbers.read(&row.value)));
        // Semicolons are the habit of places where a point may separate thousands.
        let marks: &[char] = if delimiter == b';' { &[',', '.'] } else { &[','] };
        let values = match numbers {
            [Ok(_), Ok(_)] if let Some(row) = rows.iter().find(|row| row.value.contains(marks)) => {
                bail!(
                    "line {}: {:.40} has two readings; export numbers like 1200.5, with commas between the columns",
                    row.line,
                    row.value
                )
            }
            [Ok(values), _] | [_, Ok(values)] => values,
            [Err(a), Err(b)] => {
                let Row { line, value, .. } = if a.line > b.line { a } else { b };
                bail!("line {line}: \"{value:.40}\" is no amount of traffic; give a plain number, 0 or more")
            }
        };
        let times = match Dates::ALL.map(|dates| read_all(&rows, |row| dates.read(&row.time))) {
            [Ok(day_first), Ok(month_first)] if order(&day_first) != order(&month_first) => {
                bail!("its dates may begin with the day or the month; export them like 2026-05-01 12:00:00")
            }
            [Ok(times), _] | [_, Ok(times)] => times,
            [Err(a), Err(b)] => {
                let Row { line, time, .. } = if a.line > b.line { a } else { b };
                bail!(
                    "line {line}: \"{time:.40}\" is no time; write it like 2026-05-01 12:00:00, or remove the row"
                )
            }
        };

        let mut order = order(&times);
        order.dedup_by_key(|at| times[*at]);
        // An hour comes twice when the clocks go back. Many more are several series in one file.
        ensure!(
            order.len() * 10 >= rows.len() * 9,
            "many rows have the time of another; export one series, with the time of day"
        );
        let mut steps: Vec<_> =
            order.windows(2).map(|pair| times[pair[1]].abs_diff(times[pair[0]])).collect();
        steps.sort_unstable();
        Ok(Self {
            rows_skipped: all - order.len(),
            values: order.into_iter().map(|at| values[at]).collect(),
            step: Duration::from_millis(steps.get(steps.len() / 2).copied().unwrap_or(0)),
        })
    }
}

/// `None` if this delimiter makes no table.
fn rows(text: &str, delimiter: u8, column: &str) -> Result<Option<Vec<Row>>> {
    let mut reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text.as_bytes());
    let (mut heading, mut columns, mut rows) = (StringRecord::new(), None, Vec::new());
    for (index, record) in reader.records().enumerate() {
        let record = record?;
        let line = record.position().map_or(0, csv::Position::line);
        let width = record.iter().filter(|cell| !cell.is_empty()).count();
        if width == 0 || record.get(0).is_some_and(|cell| cell.starts_with('#')) || record == heading {
            continue;
        }
        if columns.is_none() {
            columns = find_columns(&record, &heading, column).with_context(|| format!("line {line}"))?;
        }
        let Some((time, value)) = columns else {
            if index > MOST_ROWS_ABOVE {
                break;
            }
            heading = record;
            continue;
        };
        ensure!(
            record.iter().skip(heading.len().max(time.max(value) + 1)).all(str::is_empty),
            "line {line}: has more cells than the table has columns; export numbers with no comma in them"
        );
        ensure!(rows.len() < MOST_VALUES, "has over {MOST_VALUES} rows; export a shorter time");
        let cell = |at| record.get(at).unwrap_or_default().to_owned();
        rows.push(Row { line, time: cell(time), value: cell(value) });
    }
    Ok(columns.map(|_| rows))
}

/// Where the time and the value are, if this is a row of the table.
fn find_columns(
    record: &StringRecord,
    heading: &StringRecord,
    column: &str,
) -> Result<Option<(usize, usize)>> {
    let cells = || record.iter().enumerate();
    let Some((time, _)) = cells().find(|(_, cell)| Dates::ALL.iter().any(|dates| dates.read(cell).is_some()))
    else {
        return Ok(None);
    };
    if let Some(named) =
        heading.iter().position(|name| name.eq_ignore_ascii_case(column)).filter(|at| *at != time)
    {
        return Ok(Some((time, named)));
    }
    let is_number = |cell: &str| Numbers::ALL.iter().any(|numbers| numbers.read(cell).is_some());
    match cells().filter(|(at, cell)| *at != time && is_number(cell)).map(|(at, _)| at).collect::<Vec<_>>()[..]
    {
        [] => Ok(None),
        [value] if column == "value" => Ok(Some((time, value))),
        _ => bail!("no column is headed {column:?}; name the one with the traffic with --column"),
    }
}

/// Or the first row that cannot be read.
fn read_all<T>(rows: &[Row], read: impl Fn(&Row) -> Option<T>) -> Result<Vec<T>, &Row> {
    rows.iter().map(|row| read(row).ok_or(row)).collect()
}

fn order(times: &[i64]) -> Vec<usize> {
    let mut order: Vec<_> = (0..times.len()).collect();
    order.sort_by_key(|at| times[*at]);
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_is_the_same_however_it_was_exported() {
        for text in [
            "timestamp,value\n2026-05-13 12:00:00,1.5\n2026-05-13 12:05:00,1200\n",
            "\u{feff}Orders\r\n\r\nTime;Rate\r\n13.05.2026 12:00;1,5\r\n13.05.2026 12:05;1.200\r\n;\r\n",
            "1778673900000\t1200\n1778673600000\t1.5\n",
            "n,Value,time\n1,1.5,5/13/2026 12:00 PM\n2,\"1,200\",5/13/2026 12:05 PM\n3,NaN,5/13/2026 12:10 PM",
            "time,orders\n2026-05-13T14:00:00+02:00,1.5\n2026-05-13T12:05:00Z,1.2e3\n",
        ] {
            let series = Series::parse(text, "value").unwrap_or_else(|error| panic!("{text}: {error:#}"));
            assert_eq!((series.values, series.step.as_secs()), (vec![1.5, 1200.0], 300), "{text}");
        }
    }

    #[test]
    fn what_cannot_be_read_for_sure_is_refused_with_its_place() {
        for (text, wanted) in [
            ("", "no row with a time"),
            ("t,value\n46093.4166666667,1126.87\n", "formatted as dates"),
            ("t,value\n2026-05-13 12:00,1\n2026-05-13 12:05,-4\n", "line 3: \"-4\""),
            ("t,value\n2026-05-13 12:00,1\nTotal,4\n", "line 3: \"Total\""),
            ("t,value\n2026-05-13 12:00,1,5\n", "line 2: has more cells"),
            ("t;value\n2026-05-13 12:00;1,200\n", "two readings"),
            ("t;value\n2026-05-13 12:00;1.200\n", "two readings"),
            ("t,a,b\n2026-05-13 12:00,1,2\n", "--column"),
            ("01/02/2026,1\n02/01/2026,2\n", "the day or the month"),
            ("2026-05-13,1\n2026-05-13,2\n", "one series"),
        ] {
            let error = Series::parse(text, "value").err().map(|error| format!("{error:#}"));
            assert!(error.as_ref().is_some_and(|error| error.contains(wanted)), "{text}: {error:?}");
        }
    }
}
