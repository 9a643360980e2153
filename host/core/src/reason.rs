//! Why a message failed, in two parts that have different readers.

use std::sync::Arc;

/// Details are cut to this, so that a copy's headers have a bound.
pub const MAX_DETAIL_BYTES: usize = 1024;
pub const MAX_CLASS_BYTES: usize = 256;

/// It has no `Display`, so that every place that shows a reason has to choose a part.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reason(Arc<Parts>);

#[derive(Debug, Default, PartialEq, Eq)]
struct Parts {
    class: Box<str>,
    detail: Box<str>,
}

impl Reason {
    pub fn new(class: impl AsRef<str>, detail: impl AsRef<str>) -> Self {
        let (class, detail) =
            (clip(class.as_ref(), MAX_CLASS_BYTES), clip(detail.as_ref(), MAX_DETAIL_BYTES));
        Self(Arc::new(Parts { class: class.into(), detail: detail.into() }))
    }

    /// For the host's own words, which quote nothing.
    pub fn plain(text: impl AsRef<str>) -> Self {
        Self::new(&text, &text)
    }

    /// A status, a SQLSTATE, a type of error or a place in the code. The same for every message that one
    /// cause fails, and safe to show to anyone.
    pub fn class(&self) -> &str {
        &self.0.class
    }

    /// The whole reason, which may quote the message. Only for those who may read payloads.
    pub fn detail(&self) -> &str {
        &self.0.detail
    }
}

pub(crate) fn clip(text: &str, most: usize) -> &str {
    &text[..text.floor_char_boundary(most)]
}
