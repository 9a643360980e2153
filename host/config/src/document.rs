//! The file with the environment laid over it, and the way back from a key to where it was set.
//!
//! A parser's own report shows the faulty line, which may hold a secret; only its position is passed on.

use std::{
    cell::RefCell,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use figment::{
    Figment,
    providers::{Format, Serialized, Toml},
};
use serde_json::{Map, Value};
use toml_edit::{ImDocument, Item};

use crate::{
    environment::{Environment, Override},
    error::{ConfigError, Result},
    shape::Shape,
};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The keys that lead to each secret that could not be read, and its refusal.
pub type UnreadSecrets = Vec<(Vec<String>, ConfigError)>;

pub struct Document {
    pub path: PathBuf,
    /// Absolute, so that what is resolved against it survives a change of directory.
    pub directory: PathBuf,
    pub environment: Environment,
    pub merged: Value,
    /// Collects them in a lenient load. Without it, the first is a refusal.
    pub unread_secrets: Option<RefCell<UnreadSecrets>>,
    /// Each file from which a secret was read, with what it held.
    pub secret_files: RefCell<Vec<(PathBuf, String)>>,
    syntax: ImDocument<String>,
    overrides: Vec<Override>,
}

impl Document {
    /// Without `text`, it comes from the file.
    pub fn read(path: &Path, text: Option<&str>, environment: Environment, root: &Shape) -> Result<Self> {
        let unreadable = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => {
                ConfigError::at(path.display(), "no such file; create it, or name another with --config FILE")
            }
            _ => ConfigError::at(path.display(), format!("cannot be read: {error}")),
        };
        let text = text.map_or_else(|| read_text(path), |text| Ok(text.to_owned())).map_err(unreadable)?;
        let mut directory = std::path::absolute(path).map_err(unreadable)?;
        directory.pop();
        let syntax = ImDocument::parse(text.clone()).map_err(|error| not_toml(path, &text, &error))?;

        let invalid = |error: figment::Error| ConfigError::at(path.display(), error.kind);
        let mut file: Value = Figment::from(Toml::string(&text)).extract().map_err(invalid)?;
        if let Some(Value::Object(properties)) = file.pointer_mut("/broker/properties") {
            let mut flat = Map::new();
            flatten("", std::mem::take(properties), &mut flat);
            *properties = flat;
        }
        let overrides = environment.overrides(&file, root);
        let layers = overrides.iter().map(|set| Serialized::defaults(set.nested()));
        let figment = layers.fold(Figment::from(Serialized::defaults(file)), Figment::merge);
        let merged = figment.extract().map_err(invalid)?;
        Ok(Self {
            path: path.to_owned(),
            directory,
            environment,
            merged,
            unread_secrets: None,
            secret_files: RefCell::default(),
            syntax,
            overrides,
        })
    }

    pub fn text(&self) -> &str {
        self.syntax.raw()
    }

    /// The variable that set this key; or else the file, with the line of the key or of its nearest parent.
    pub fn origin(&self, keys: &[String]) -> String {
        let (depth, offset) = self.find(keys);
        let sets_it = |set: &&Override| {
            keys.starts_with(&set.keys) || (depth < keys.len() && set.keys.starts_with(keys))
        };
        // A table that is missing a key, and that only the environment has.
        let made_parent = |set: &&Override| {
            keys.split_last().is_some_and(|(_, parent)| depth < parent.len() && set.keys.starts_with(parent))
        };
        match (self.overrides.iter().rfind(sets_it).or(self.overrides.iter().find(made_parent)), offset) {
            (Some(set), _) => set.variable.escape_debug().to_string(),
            (None, Some(offset)) => format!("{}:{}", self.path.display(), line_at(self.syntax.raw(), offset)),
            (None, None) => self.path.display().to_string(),
        }
    }

    /// How many of `keys` the file has, and the offset of the last of those.
    fn find(&self, keys: &[String]) -> (usize, Option<usize>) {
        let (mut item, mut offset) = (self.syntax.as_item(), None);
        for (depth, key) in keys.iter().enumerate() {
            let dotted = || key.split('.').try_fold((item, None), |(parent, _), part| child(parent, part));
            let Some((found, found_at)) = child(item, key).or_else(dotted) else { return (depth, offset) };
            (item, offset) = (found, found_at.or(offset));
        }
        (keys.len(), offset)
    }
}

fn child<'a>(parent: &'a Item, key: &str) -> Option<(&'a Item, Option<usize>)> {
    let (item, span) = match parent.as_table_like() {
        Some(table) => table.get_key_value(key).map(|(key, item)| (item, key.span()))?,
        None => parent.get(key.parse::<usize>().ok()?).map(|item| (item, item.span()))?,
    };
    Some((item, span.map(|span| span.start)))
}

/// Whether the table names the variable or file that holds a secret.
pub fn is_reference(table: &Map<String, Value>) -> bool {
    table.contains_key("env") || table.contains_key("file")
}

/// TOML reads an unquoted `session.timeout.ms` as three nested tables; the client wants one name.
fn flatten(prefix: &str, table: Map<String, Value>, flat: &mut Map<String, Value>) {
    for (key, value) in table {
        match value {
            Value::Object(inner) if !is_reference(&inner) => flatten(&format!("{prefix}{key}."), inner, flat),
            value => drop(flat.insert(format!("{prefix}{key}"), value)),
        }
    }
}

/// A small text file: UTF-8, unless its byte-order mark says UTF-16, as PowerShell's does.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB; check that this is the right file"));
    }
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    match text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_damaged).or(text.find('\0')) {
        Some(offset) => Err(io::Error::other(format!(
            "line {} is not UTF-8 text; save it as UTF-8",
            line_at(&text, offset)
        ))),
        None => Ok(text.into_owned()),
    }
}

fn not_toml(path: &Path, text: &str, error: &toml_edit::TomlError) -> ConfigError {
    let offset = error.span().map_or(0, |span| span.start);
    let line_start = text.get(..offset).and_then(|before| before.rsplit('\n').next()).unwrap_or_default();
    let place = format!("{}:{}:{}", path.display(), line_at(text, offset), line_start.chars().count() + 1);
    let reported = error.message().lines().collect::<Vec<_>>().join(", ");
    // The first three look right in an editor, so the parser's words would not help.
    let problem = match text.get(offset..).and_then(|rest| rest.chars().next()) {
        Some('\u{a0}') => "a no-break space; replace it with a plain one".to_owned(),
        Some('\r') if !text.contains('\n') => "a line ends in CR alone; save with LF or CRLF".to_owned(),
        Some('“' | '”' | '‘' | '’') => "a curly quote; replace it with a straight one".to_owned(),
        Some('`') => "a backtick; remove any Markdown fence, and put text in quotes".to_owned(),
        _ if reported.is_empty() => "a character that does not belong here; remove it".to_owned(),
        _ if reported.contains("escape") || reported.contains("unicode") => {
            format!("{reported}; text with backslashes goes in single quotes")
        }
        _ if reported.starts_with("invalid string") || reported.starts_with("expected newline") => {
            format!("{reported}; text, durations and sizes go in straight quotes, as in \"30s\"")
        }
        _ => reported,
    };
    ConfigError::at(place, format!("not valid TOML: {problem}"))
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}
