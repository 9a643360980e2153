//! A [`Reader`] reads one value and describes what it accepts. [`table!`] joins readers into a table, so
//! one line declares a key for the parser, the JSON Schema and the manual.
//!
//! Serde with schemars would do less. Its errors quote the value, which may be a secret, and cannot name
//! the `WEIR_*` variable that set it. A range would be stated twice: for the schema, and in a check.

use std::fmt;

use serde_json::{Value, json};

use crate::{error::Result, node::Node, shape::Shape};

type Read<T> = dyn Fn(&Node) -> Result<T>;

pub struct Reader<T> {
    pub shape: Shape,
    read: Box<Read<T>>,
}

/// Declares a table. Each key has a doc comment for the manual, its name, and the reader of its value.
///
/// The keys are read in this order. In the closure each is a variable, and rules that span keys go there.
///
/// ```text
/// table! {
///     /// How long a batch waits to fill.
///     linger: duration(Duration::ZERO..=MINUTE).or("50ms"),
///     => |_node| Ok(Batch { linger })
/// }
/// ```
macro_rules! table {
    ($($(#[doc = $comment:literal])+ $key:ident: $reader:expr,)+ => |$node:pat_param| $build:expr) => {{
        let ($($key,)+) = ($($reader,)+);
        let keys = vec![$($crate::shape::Key::new(stringify!($key), &[$($comment),+], &$key.shape)),+];
        let shape = $crate::shape::Shape::table(keys);
        let names = shape.names();
        $crate::reader::Reader::new(shape, move |node| {
            node.only(&names)?;
            $(let $key = $key.read(&node.get(stringify!($key).trim_start_matches("r#")))?;)+
            let $node = node;
            $build
        })
    }};
}
pub(crate) use table;

impl<T: 'static> Reader<T> {
    pub fn new(shape: Shape, read: impl Fn(&Node) -> Result<T> + 'static) -> Self {
        Self { shape, read: Box::new(read) }
    }

    pub fn read(&self, node: &Node) -> Result<T> {
        (self.read)(node)
    }

    /// Checks or converts what was read.
    pub fn then<U: 'static>(self, next: impl Fn(T, &Node) -> Result<U> + 'static) -> Reader<U> {
        Reader::new(self.shape, move |node| next((self.read)(node)?, node))
    }

    pub fn map<U: 'static>(self, convert: impl Fn(T) -> U + 'static) -> Reader<U> {
        self.then(move |value, _| Ok(convert(value)))
    }

    /// The default, as the file would have it.
    pub fn or(mut self, default: impl Into<Value>) -> Self {
        let default = default.into();
        self.shape.default = format!("`{default}`");
        self.shape.schema["default"] = default.clone();
        self.or_else(move |_| Ok(default.clone()))
    }

    /// A default that depends on other keys.
    pub fn or_else(self, default: impl Fn(&Node) -> Result<Value> + 'static) -> Self {
        Self::new(self.shape, move |node| match node.is_set() {
            true => (self.read)(node),
            false => (self.read)(&node.with_value(&default(node)?)),
        })
    }

    pub fn optional(self) -> Reader<Option<T>> {
        let read = move |node: &Node| node.is_set().then(|| (self.read)(node)).transpose();
        Reader::new(self.shape, read).unless_set("none")
    }

    pub fn required(mut self, example: &'static str) -> Self {
        self.shape.required = true;
        self.or_else(move |node| Err(node.missing(example))).unless_set("required")
    }

    /// Tells the manual what holds while the key is not set.
    pub fn unless_set(mut self, default: impl fmt::Display) -> Self {
        self.shape.default = default.to_string();
        self
    }

    /// Tells the manual what the key accepts.
    pub fn takes(mut self, values: impl fmt::Display) -> Self {
        self.shape.values = values.to_string();
        self
    }

    /// Keeps the table's keys out of the manual, which explains them elsewhere.
    pub fn unlisted(mut self) -> Self {
        self.shape.keys.clear();
        self
    }

    /// Also accepts a table, which `table` reads.
    pub fn or_table(self, table: Self) -> Self {
        Self::new(self.shape.or(&table.shape), move |node| match node.is_table() {
            true => table.read(node),
            false => self.read(node),
        })
    }

    /// Lets the value of `key`, which may be a secret's reference, stand for the whole table.
    pub fn or_just(self, key: &'static str) -> Self {
        let short = self.shape.get(key).cloned().unwrap_or_default();
        Self::new(short.or(&self.shape), move |node| match node.is_table() && !node.is_reference() {
            true => self.read(node),
            false => self.read(&node.as_table_of(key)),
        })
    }
}

/// A single value is a list of one, and the default is an empty list.
pub fn list_of<T: 'static>(item: Reader<T>) -> Reader<Vec<T>> {
    let list = Shape::new("", json!({ "type": "array", "items": item.shape.schema }));
    let (shape, values) = (list.or(&item.shape), format!("list of {}", item.shape.values));
    let read = move |node: &Node| node.items().iter().map(|node| item.read(node)).collect();
    Reader::new(shape, read).takes(values).unless_set("none")
}

/// A table whose keys the user chooses. The default is an empty one.
pub fn map_of<T: 'static>(item: Reader<T>) -> Reader<Vec<(String, T)>> {
    let schema = json!({ "type": "object", "additionalProperties": item.shape.schema });
    let shape = Shape { keys: item.shape.keys.clone(), ..Shape::new("table", schema) };
    let read = move |node: &Node| {
        node.entries()?.iter().map(|entry| Ok((entry.name().to_owned(), item.read(entry)?))).collect()
    };
    Reader::new(shape, read).unless_set("none")
}
