//! Where a value departs from its schema, and how.

use std::{borrow::Cow, fmt::Display};

use weir_core::Reason;

/// More steps than this would push the cause out of a reason.
const STEPS_SHOWN: usize = 8;

/// Boxed, so that the results of the decoder's inner loops stay small.
#[derive(Debug)]
pub struct Misfit(Box<Parts>);

#[derive(Debug)]
struct Parts {
    /// Quotes nothing of the value.
    what: Cow<'static, str>,
    quote: Option<String>,
    /// Innermost first: each as anyone may see it, and as it is.
    steps: Vec<(String, String)>,
    is_final: bool,
}

impl Misfit {
    #[cold]
    pub fn new(what: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Parts { what: what.into(), quote: None, steps: Vec::new(), is_final: false }))
    }

    /// Adds words that may quote the value.
    pub fn quoting(mut self, words: impl Display) -> Self {
        self.0.quote = Some(words.to_string());
        self
    }

    /// A limit was reached, so no other branch of a union is worth a try.
    pub fn ending_all_tries(mut self) -> Self {
        self.0.is_final = true;
        self
    }

    pub fn ends_all_tries(&self) -> bool {
        self.0.is_final
    }

    pub fn depth(&self) -> usize {
        self.0.steps.len()
    }

    /// A name from the schema.
    #[cold]
    pub fn in_field(mut self, name: &str) -> Self {
        self.0.steps.push((name.to_owned(), name.to_owned()));
        self
    }

    /// An index or a map's key, which is part of the value.
    #[cold]
    pub fn in_item(mut self, item: impl Display) -> Self {
        self.0.steps.push(("*".to_owned(), item.to_string()));
        self
    }

    /// `opening` says what does not fit which schema.
    pub fn reason(&self, opening: &str) -> Reason {
        let Parts { what, quote, steps, .. } = &*self.0;
        let text = |step: fn(&(String, String)) -> &str| {
            let path: String = steps.iter().rev().take(STEPS_SHOWN).flat_map(|it| ["/", step(it)]).collect();
            let more = if steps.len() > STEPS_SHOWN { "/…" } else { "" };
            let at = if path.is_empty() { "" } else { " at " };
            format!("{opening}{at}{path}{more}: {what}")
        };
        let quote = quote.as_ref().map(|quote| format!(" ({quote})")).unwrap_or_default();
        Reason::new(text(|step| &step.0), text(|step| &step.1) + &quote)
    }
}
