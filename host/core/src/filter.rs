//! Which messages a pipeline wants.

use crate::{Field, Record, field::Reading};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    /// `None` takes every value.
    pub from: Option<Field>,
    /// Empty takes every value. In both lists, one that ends in `*` is a prefix.
    pub only: Vec<String>,
    pub except: Vec<String>,
    pub tombstones: bool,
}

impl Filter {
    /// A key or a payload may be framed, and is then read as JSON.
    pub fn may_need_json(&self) -> bool {
        !matches!(self.from, None | Some(Field::Header(_)))
    }

    /// A message that the rule cannot read is wanted, and so is a tombstone under a rule on the payload.
    #[inline]
    pub fn wants(&self, record: &Record) -> bool {
        self.wants_value_of(record).unwrap_or(self.only.is_empty())
    }

    /// `None` if the record lacks the field.
    pub fn wants_value_of(&self, record: &Record) -> Option<bool> {
        if record.payload.is_none() && !self.tombstones {
            return Some(false);
        }
        let Some(from) = &self.from else { return Some(true) };
        match from.look_up(record) {
            Reading::Value(value) => Some(self.takes(&value)),
            Reading::Boolean(value) => Some(self.takes(value.to_string().as_bytes())),
            Reading::Absent => None,
            Reading::Tombstone | Reading::Unreadable => Some(true),
        }
    }

    fn takes(&self, value: &[u8]) -> bool {
        let matches = |pattern: &String| match pattern.strip_suffix('*') {
            Some(prefix) => value.starts_with(prefix.as_bytes()),
            None => value == pattern.as_bytes(),
        };
        let is_listed = self.only.is_empty() || self.only.iter().any(matches);
        // A binary value matches nothing, whatever it stands for.
        let is_binary = || !str::from_utf8(value).is_ok_and(|text| !text.trim().contains(char::is_control));
        (is_listed || is_binary()) && !self.except.iter().any(matches)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanted(only: &[&str], except: &[&str], payload: Option<&[u8]>) -> bool {
        let list = |values: &[&str]| values.iter().map(|&value| value.to_owned()).collect();
        let from = Some(Field::Json("/type".to_owned()));
        let filter = Filter { from, only: list(only), except: list(except), tombstones: true };
        filter.wants(&Record { payload: payload.map(Into::into), ..Record::default() })
    }

    #[test]
    fn a_message_is_wanted_if_its_value_is_listed_and_not_excepted() {
        let of_type = |kind: &str| {
            let payload = format!(r#"{{"type": {kind}}}"#);
            wanted(&["order.*", "7", "true"], &["order.test"], Some(payload.as_bytes()))
        };
        assert!([r#""order.paid""#, r#""order.""#, "7", "true"].into_iter().all(of_type));
        assert!(![r#""order""#, r#""order.test""#, r#""Order.paid""#, "70", "null"].into_iter().any(of_type));
        assert!(wanted(&[], &["ping"], Some(b"{}")));
    }

    #[test]
    fn what_the_rule_cannot_read_is_not_thrown_away() {
        for payload in [None, Some(&b"not json"[..]), Some(b"\0\0\0\0\x01avro"), Some(br#"{"type": {}}"#)] {
            assert!(wanted(&["order.*"], &[], payload), "{payload:?}");
        }
    }
}
