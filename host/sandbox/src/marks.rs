//! What an SDK and `weir plugin build` note in a component: custom sections named `weir-…`, at its end.

use std::fmt;

use serde::{Deserialize, Serialize};
use wasm_encoder::{ComponentSection, CustomSection};
use wasmparser::{BinaryReader, Parser, Payload};

use crate::Digest;

const PREFIX: &str = "weir-";
const ONE_AT_A_TIME: &str = "weir-one-at-a-time";
const IDENTITY: &str = "weir-plugin";
const SOURCE: &str = "weir-source";
const OVERLAY: &str = "weir-overlay";
const HEADER_BYTES: usize = 8;
const CUSTOM_SECTION: u8 = 0;
const LONGEST_WORD: usize = 100;

pub struct Marks<'a> {
    /// All before the marks. It is what gets compiled, so that other marks need no new compilation.
    pub code: &'a [u8],
    sections: Vec<(&'a str, &'a [u8])>,
}

/// What a plugin says of itself. A stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub version: Option<String>,
    pub commit: Option<String>,
}

impl<'a> Marks<'a> {
    pub fn of(component: &'a [u8]) -> Self {
        let unmarked = Self { code: component, sections: Vec::new() };
        Self::read(component).unwrap_or(unmarked)
    }

    fn read(component: &'a [u8]) -> wasmparser::Result<Self> {
        const MOST_MARKS: usize = 16;
        let mut reader = BinaryReader::new(component, 0);
        reader.read_bytes(HEADER_BYTES)?;
        let mut marks = Self { code: &component[..HEADER_BYTES], sections: Vec::new() };
        while !reader.eof() {
            let (id, length) = (reader.read_u8()?, reader.read_var_u32()?);
            let mut section = BinaryReader::new(reader.read_bytes(length as usize)?, 0);
            let name = if id == CUSTOM_SECTION { section.read_string()? } else { "" };
            if name.starts_with(PREFIX) && marks.sections.len() < MOST_MARKS {
                marks.sections.push((name, section.read_bytes(section.bytes_remaining())?));
            } else {
                marks.code = &component[..reader.current_position()];
                marks.sections.clear();
            }
        }
        Ok(marks)
    }

    fn get(&self, name: &str) -> Option<&'a [u8]> {
        self.sections.iter().rfind(|(other, _)| *other == name).map(|(_, content)| *content)
    }

    /// Whether the handler is known to take the messages of a batch one by one. Rust's SDK notes that in its module.
    pub fn handles_one_at_a_time(&self) -> bool {
        let is_it =
            |payload| matches!(payload, Payload::CustomSection(section) if section.name() == ONE_AT_A_TIME);
        self.get(ONE_AT_A_TIME).is_some()
            || Parser::new(0).parse_all(self.code).map_while(Result::ok).any(is_it)
    }

    pub fn identity(&self) -> Option<Identity> {
        serde_json::from_slice::<Identity>(self.get(IDENTITY)?).ok().filter(|it| it.check().is_ok())
    }

    /// The same for two builds of one source. An interpreter's snapshot differs each time, so its SDK tells.
    pub fn source(&self) -> Digest {
        let told = self.get(SOURCE).and_then(|hex| str::from_utf8(hex).ok()?.parse().ok());
        told.unwrap_or_else(|| Digest::of(&[self.code, self.get(OVERLAY).unwrap_or_default()].concat()))
    }

    /// In a quick build, the project's own code. `init` gets it, and runs it in each instance.
    pub fn overlay(&self) -> Option<&'a str> {
        str::from_utf8(self.get(OVERLAY)?).ok()
    }
}

impl Identity {
    /// These words go into logs, headers and terminals, and no name may pass for that of a built-in plugin.
    pub fn check(&self) -> Result<(), String> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-+@/!".contains(c);
        let words = [
            ("name", Some(&self.name)),
            ("version", self.version.as_ref()),
            ("commit", self.commit.as_ref()),
        ];
        for (what, word) in words.into_iter().filter_map(|(what, word)| Some((what, word?))) {
            if !(1..=LONGEST_WORD).contains(&word.len()) || !word.chars().all(is_allowed) {
                return Err(format!(
                    "{word:?} cannot be a plugin's {what}; use up to {LONGEST_WORD} letters, digits and `._-+@/`"
                ));
            }
        }
        Ok(())
    }

    pub fn append_to(&self, component: &mut Vec<u8>) {
        let data = serde_json::to_vec(self).unwrap_or_default().into();
        CustomSection { name: IDENTITY.into(), data }.append_to_component(component);
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.version.iter().try_for_each(|version| write!(f, " {version}"))?;
        self.commit.iter().try_for_each(|commit| write!(f, " at {commit}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EMPTY: &[u8] = b"\0asm\x0d\0\x01\0";

    fn marked(name: &str, commit: &str) -> Vec<u8> {
        let mut component = EMPTY.to_vec();
        Identity { name: name.into(), version: Some("1.2.0".into()), commit: Some(commit.into()) }
            .append_to(&mut component);
        component
    }

    #[test]
    fn another_commit_of_the_same_code_has_the_same_source() {
        let (first, second) = (marked("orders", "3f2a9c1"), marked("orders", "77b01de"));
        assert_eq!(Marks::of(&first).identity().unwrap().to_string(), "orders 1.2.0 at 3f2a9c1");
        assert_eq!(
            (Marks::of(&first).code, Marks::of(&first).source()),
            (EMPTY, Marks::of(&second).source())
        );
    }

    #[test]
    fn the_frozen_marks_are_read() {
        let frozen = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/frozen/0.2.0-dev.1/marks.wasm");
        let frozen = std::fs::read(frozen).unwrap();
        let marks = Marks::of(&frozen);
        assert_eq!(
            (marks.code, marks.overlay(), marks.source().to_string()),
            (EMPTY, Some("code"), "ab".repeat(32))
        );
        assert!(
            marks.handles_one_at_a_time()
                && marks.identity() == Marks::of(&marked("orders", "3f2a9c1")).identity()
        );
    }

    #[test]
    fn a_name_that_could_mislead_is_no_identity_and_damage_is_left_to_the_compiler() {
        for name in ["builtin:shed", "two\nlines", ""] {
            assert_eq!(Marks::of(&marked(name, "3f2a9c1")).identity(), None);
        }
        let whole = marked("orders", "3f2a9c1");
        assert!((0..whole.len()).all(|cut| Marks::of(&whole[..cut]).code == &whole[..cut]));
    }
}
