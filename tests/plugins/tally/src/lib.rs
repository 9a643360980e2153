//! Records a sample for each line of the payload: `add NAME VALUE LABEL=VALUE...`, or the same with `observe`.

use weir_sdk::{
    Message, Outcome,
    bindings::metrics::{Label, add, observe},
};

fn handle(message: &Message) -> Outcome {
    for line in String::from_utf8_lossy(message.payload()).lines() {
        let words: Vec<_> = line.split(' ').collect();
        let [verb, name, value, labels @ ..] = words.as_slice() else { return Outcome::reject(line) };
        let Ok(value) = value.parse() else { return Outcome::reject(line) };
        let labels = labels.iter().filter_map(|label| label.split_once('='));
        let labels: Vec<_> =
            labels.map(|(name, value)| Label { name: name.into(), value: value.into() }).collect();
        match *verb {
            "add" => add(name, value, &labels),
            _ => observe(name, value, &labels),
        }
    }
    Outcome::done()
}

weir_sdk::handler!(handle);
