//! Reads message files whole, before any message runs.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read},
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use weir_config::{Pipeline, durations};
use weir_core::{Delivery, Message, Namespace, Offset, Pressure, Priority, Record, text::printable};

use super::{
    answer::Kind,
    bytes::{Bytes, Captured, Written, either},
    expect::Expect,
    line::Line,
    stubs::Stub,
};

const MAX_BYTES: usize = 64 << 20;
const MAX_MESSAGES: usize = 100_000;
const EXAMPLE: &str = r#"{"key": "k", "payload": {"id": 1}}"#;
/// Taken for milliseconds, these would lie before March 1973.
const EPOCH_SECONDS: Range<i64> = 1_000_000_000..100_000_000_000;
/// And these after the year 5000.
const FINER_THAN_MILLISECONDS: i64 = 100_000_000_000_000;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Sample {
    pub file: Arc<str>,
    pub line: usize,
    pub name: Option<String>,
    pub delivery: Delivery,
    /// The class that the line itself gives.
    pub priority: Option<Priority>,
    /// What the pipeline would make of it without calling a plugin, and why.
    pub refusal: Option<(Kind, String)>,
    pub pressure: Pressure,
    pub stubs: Vec<Arc<Stub>>,
    pub expect: Option<Expect>,
}

pub fn read(paths: &[PathBuf], pipeline: &Pipeline) -> Result<Vec<Sample>> {
    let mut reader =
        Reader { pipeline, now_ms: jiff::Timestamp::now().as_millisecond(), samples: Vec::new() };
    for path in paths {
        let file: Arc<str> = if path == "-" { "stdin".into() } else { path.display().to_string().into() };
        let bytes = contents(path).with_context(|| format!("cannot read {file}"))?;
        ensure!(bytes.len() <= MAX_BYTES, "{file} is larger than {} MiB; test a part of it", MAX_BYTES >> 20);
        let before = reader.samples.len();
        reader.read_file(&file, &bytes)?;
        ensure!(reader.samples.len() > before, "{file} has no messages; write one a line, such as {EXAMPLE}");
    }
    Ok(reader.samples)
}

fn contents(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

struct Reader<'a> {
    pipeline: &'a Pipeline,
    /// One moment for all messages, so that an `age` is exact.
    now_ms: i64,
    samples: Vec<Sample>,
}

impl Reader<'_> {
    fn read_file(&mut self, file: &Arc<str>, bytes: &[u8]) -> Result<()> {
        // UTF-8 is not decoded here, since that would fix the binary payloads that kcat writes.
        let bytes = match encoding_rs::Encoding::for_bom(bytes) {
            Some((encoding, _)) if encoding != encoding_rs::UTF_8 => {
                encoding.decode(bytes).0.into_owned().into_bytes().into()
            }
            _ => Cow::Borrowed(bytes),
        };
        for (line, number) in bytes.split(|&byte| byte == b'\n').zip(1..) {
            // On any line, since files get joined.
            let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii_end();
            if line.is_empty() {
                continue;
            }
            ensure!(
                self.samples.len() < MAX_MESSAGES,
                "{file}:{number}: a test has at most {MAX_MESSAGES} messages"
            );
            let sample = self.read_line(file, number, line);
            self.samples
                .push(sample.map_err(|cause| anyhow!("{file}:{number}: {}", printable(cause.as_bytes())))?);
        }
        Ok(())
    }

    fn read_line(&self, file: &Arc<str>, number: usize, line: &[u8]) -> Result<Sample, String> {
        match str::from_utf8(line) {
            Ok(text) if text.trim_start().starts_with('{') => {
                let line: Line<Written> =
                    serde_json::from_str(text).map_err(|error| explain(&error, text))?;
                self.sample(file, number, line)
            }
            Ok(_) => Err(format!("a line must be one JSON object, such as {EXAMPLE}")),
            Err(_) => match serde_json::from_slice::<Line<Captured>>(line) {
                Ok(line) if line.tstype.is_some() => self.sample(file, number, line),
                _ => {
                    Err("not UTF-8; save the file as UTF-8, and give other bytes as `payload_base64`".into())
                }
            },
        }
    }

    fn sample(&self, file: &Arc<str>, number: usize, line: Line<impl Into<Bytes>>) -> Result<Sample, String> {
        let Self { pipeline, now_ms, .. } = *self;
        line.http.iter().flatten().try_for_each(Stub::check)?;
        let timestamp_ms = match (line.ts, line.age) {
            (Some(_), Some(_)) => return Err("it has both `ts` and `age`; remove one".into()),
            // What kcat captured is the record's own, however odd.
            (Some(ts), None)
                if line.tstype.is_none()
                    && (EPOCH_SECONDS.contains(&ts) || ts >= FINER_THAN_MILLISECONDS) =>
            {
                return Err(format!("`ts` is {ts}; give milliseconds since 1970, which have 13 digits"));
            }
            (Some(ts), None) => ts,
            (None, age) => now_ms.saturating_sub_unsigned(age.map_or(0, |age| durations::millis(age.0))),
        };
        let record = Record {
            offset: Offset(line.offset.unwrap_or(self.samples.len() as i64)),
            timestamp_ms,
            key: either("key", line.key, line.key_base64)?,
            payload: either("payload", line.payload, line.payload_base64)?,
            headers: line.headers.map(|headers| headers.0).unwrap_or_default(),
            decoded: None,
        };
        let topic =
            line.topic.or_else(|| pipeline.topics.first().cloned()).unwrap_or_else(|| pipeline.name.clone());
        let partition = line.partition.unwrap_or(0);
        let message = Message {
            id: Namespace::new(&pipeline.group, &topic).by_position(partition, &record),
            lacks_id: false,
            topic: topic.into(),
            position: Some((partition, record.offset)),
            // Negative is Kafka's way to say that there is none.
            timestamp_ms: if line.ts.is_some_and(|ts| ts < 0) { now_ms } else { timestamp_ms },
            priority: Priority::Critical,
            forced: None,
            record,
        };
        let given = line.pressure.unwrap_or_default();
        let age = Duration::from_millis(now_ms.saturating_sub(message.timestamp_ms).try_into().unwrap_or(0));
        Ok(Sample {
            file: file.clone(),
            line: number,
            name: line.name,
            delivery: Delivery {
                message: message.into(),
                attempt: line.attempt.map_or(1, u32::from),
                runs_apart: false,
                is_framed: false,
                decoded: None,
            },
            priority: line.priority,
            refusal: None,
            pressure: Pressure {
                level: given.level,
                mode: given.mode,
                lag: given.lag,
                oldest_age: given.oldest_age.map_or(age, |oldest| oldest.0),
                breaker: given.breaker,
                now_ms,
            },
            stubs: line.http.into_iter().flatten().map(Arc::new).collect(),
            expect: line.expect,
        })
    }
}

/// The parser's words, without Rust's types, or its line number, which is always 1.
fn explain(error: &serde_json::Error, line: &str) -> String {
    let words = error.to_string();
    let cause = words.rsplit_once(" at line ").map_or(words.as_str(), |(cause, _)| cause);
    let start = line.floor_char_boundary(error.column().saturating_sub(1));
    let column = line[..start].chars().count() + 1;
    let fix = match line[start..].chars().next() {
        _ if line.contains("}\r{") => "; lines end in CR alone, so save with LF or CRLF",
        _ if error.is_eof() || cause == "trailing characters" => "; put each message on one line, alone",
        _ if cause.starts_with("unknown field") && cause.contains("`tstype`") => {
            "; a message's own fields go inside `payload`"
        }
        _ if error.is_data() => "",
        Some('“' | '”' | '‘' | '’' | '\'') => "; JSON needs straight double quotes",
        Some('\u{a0}') => "; replace the no-break space with a plain one",
        _ => "",
    };
    let cause = match cause.rsplit_once(", expected ") {
        Some((found, "a nonzero u32")) => format!("{found}, expected a whole number from 1"),
        Some((found, "u64")) => format!("{found}, expected a whole number from 0"),
        Some((found, "i32" | "i64")) => format!("{found}, expected a whole number"),
        _ => cause.to_owned(),
    };
    format!("column {column}: {cause}{fix}")
}
