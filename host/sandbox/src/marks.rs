//! What an SDK notes in a component, as custom sections.

use wasmparser::{Parser, Payload};

const ONE_AT_A_TIME: &str = "weir-one-at-a-time";

/// Whether the handler is known to take the messages of a batch one by one.
pub fn handles_one_at_a_time(component: &[u8]) -> bool {
    let mut payloads = Parser::new(0).parse_all(component).map_while(Result::ok);
    payloads
        .any(|payload| matches!(payload, Payload::CustomSection(section) if section.name() == ONE_AT_A_TIME))
}
