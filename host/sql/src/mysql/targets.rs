//! What a statement, or the body of a trigger or routine, writes to and calls.

use super::tokens::Token;

const MODIFIERS: [&str; 6] = ["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO"];
const BEFORE_A_TABLE: [&str; 4] = ["FROM", "JOIN", "STRAIGHT_JOIN", "USING"];
const AFTER_THE_TABLES: [&str; 6] = ["SET", "WHERE", "GROUP", "ORDER", "LIMIT", "RETURNING"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Target {
    pub schema: String,
    pub name: String,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Action {
    Insert,
    Update,
    Delete,
    Call,
}

/// Names without a schema are in `schema`. Any name before a bracket counts as a call, and so does
/// every table that an UPDATE or DELETE joins as written to.
pub(super) fn targets(tokens: &[Token], schema: &str) -> Vec<Target> {
    let (mut targets, mut inserted) = (Vec::new(), None);
    for (at, token) in tokens.iter().enumerate() {
        let (before, rest) = (at.checked_sub(1).map(|before| &tokens[before]), &tokens[at + 1..]);
        if before == Some(&Token::Symbol(b'.')) {
            continue;
        }
        let follows = |keywords: &[&str]| before.is_some_and(|before| before.is(keywords));
        let named = &rest[rest.iter().take_while(|token| token.is(&MODIFIERS)).count()..];
        if token.is(&["INSERT", "REPLACE"]) {
            // Both are functions too, and then no name follows.
            let Some((table, _)) = target(named, schema, Action::Insert) else { continue };
            targets
                .extend(token.is(&["REPLACE"]).then(|| Target { action: Action::Delete, ..table.clone() }));
            targets.push(table.clone());
            inserted = Some(table);
        } else if token.is(&["UPDATE"]) && follows(&["KEY"]) {
            targets.extend(inserted.take().map(|table| Target { action: Action::Update, ..table }));
        } else if token.is(&["UPDATE"]) && !follows(&["FOR"]) {
            targets.extend(tables(named, schema, Action::Update));
        } else if token.is(&["DELETE"]) {
            targets.extend(tables(named, schema, Action::Delete));
        } else if let Some((routine, after)) = target(&tokens[at..], schema, Action::Call)
            && (follows(&["CALL"]) || after.first() == Some(&Token::Symbol(b'(')))
        {
            targets.push(routine);
        }
    }
    targets
}

/// The tables that a view's definition selects from.
pub(super) fn tables_of_view(tokens: &[Token], schema: &str, action: Action) -> Vec<Target> {
    let from = unnested(tokens).find(|(_, token)| token.is(&["FROM"]));
    from.map_or_else(Vec::new, |(at, _)| tables(&tokens[at..], schema, action))
}

/// The list of tables that `tokens` begin with.
fn tables(tokens: &[Token], schema: &str, action: Action) -> Vec<Target> {
    let ends = |token: &Token| token.is(&AFTER_THE_TABLES) || *token == Token::Symbol(b';');
    let separators = unnested(tokens)
        .take_while(|(_, token)| !ends(token))
        .filter(|(_, token)| token.is(&BEFORE_A_TABLE) || **token == Token::Symbol(b','));
    let table = |at: usize| {
        let start = tokens[at..].iter().position(|token| *token != Token::Symbol(b'('))?;
        let tokens = &tokens[at + start..];
        target(tokens, schema, action).filter(|_| !tokens[0].is(&["FROM", "SELECT"])).map(|(table, _)| table)
    };
    [0].into_iter().chain(separators.map(|(at, _)| at + 1)).filter_map(table).collect()
}

/// The tokens outside brackets, with their places.
fn unnested<'a>(tokens: &'a [Token<'a>]) -> impl Iterator<Item = (usize, &'a Token<'a>)> {
    let mut depth = 0;
    tokens.iter().enumerate().filter(move |(_, token)| {
        depth += i32::from(**token == Token::Symbol(b'(')) - i32::from(**token == Token::Symbol(b')'));
        depth == 0
    })
}

/// The name that `tokens` begin with, and what follows it.
fn target<'a>(tokens: &'a [Token<'a>], schema: &str, action: Action) -> Option<(Target, &'a [Token<'a>])> {
    let (schema, name, rest) = match tokens {
        [schema, Token::Symbol(b'.'), name, rest @ ..] => (schema.name()?, name.name()?, rest),
        [name, rest @ ..] => (schema, name.name()?, rest),
        [] => return None,
    };
    Some((Target { schema: schema.to_owned(), name: name.to_owned(), action }, rest))
}

#[cfg(test)]
mod tests {
    use super::{
        super::{mode::Mode, tokens::tokens},
        *,
    };

    #[test]
    fn what_is_written_is_told_from_what_is_read() {
        for (statement, wanted) in [
            ("insert ignore into `a``b` SELECT * FROM c FOR UPDATE", "Insert shop.a`b"),
            ("INSERT x.a SET b = 'UPDATE c' ON DUPLICATE KEY UPDATE d = 1", "Insert x.a, Update x.a"),
            ("REPLACE /* b */ a VALUE ROW", "Delete shop.a, Insert shop.a"),
            ("UPDATE a, b AS c JOIN d ON e SET f = 1, g = 2", "Update shop.a, Update shop.b, Update shop.d"),
            ("WITH a AS b DELETE FROM c WHERE d = t.update", "Delete shop.c"),
            ("BEGIN DELETE FROM a; CALL b; DO x.c(REPLACE(1)); END", "Delete shop.a, Call shop.b, Call x.c"),
            ("UPDATE", ""),
        ] {
            let targets = targets(&tokens(statement, &Mode::default()), "shop");
            let show = |target: &Target| format!("{:?} {}.{}", target.action, target.schema, target.name);
            assert_eq!(targets.iter().map(show).collect::<Vec<_>>().join(", "), wanted);
        }
    }
}
