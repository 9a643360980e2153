//! A pipeline's flow control.

use serde_json::json;
use weir_engine::{FlowRules, control::RATES};

use crate::{reader::Reader, shape::Shape, values::number};

#[derive(Clone, Debug, PartialEq)]
pub struct Flow {
    pub rules: FlowRules,
    /// A Prometheus query.
    pub downstream_load: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rate {
    Auto,
    Fixed(f64),
}

impl Rate {
    pub fn fixed(self) -> Option<f64> {
        match self {
            Self::Auto => None,
            Self::Fixed(rate) => Some(rate),
        }
    }
}

pub fn rate() -> Reader<Rate> {
    let fixed = number("\"auto\" or a number of messages a second", RATES);
    let auto = Shape::new("`\"auto\"`", json!({ "type": "string", "const": "auto" }));
    Reader::new(fixed.shape.or(&auto), move |node| match node.text() {
        Ok(text) if text.eq_ignore_ascii_case("auto") => Ok(Rate::Auto),
        _ => fixed.read(node).map(Rate::Fixed),
    })
}
