//! What each format compiles.

/// A schema's text, and those that it refers to by name. Each of these comes after all that it needs.
pub struct Texts {
    pub main: String,
    pub references: Vec<(String, String)>,
}
