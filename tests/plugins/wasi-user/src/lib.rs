//! Uses WASI as the runtime of another language would. Rejects with what it can see of the host.

use wasi::{
    cli::{environment, stderr::get_stderr},
    filesystem::preopens,
};
use weir_sdk::{Message, Outcome};

wit_bindgen::generate!({ path: "wasi.wit", generate_all });

fn handle(message: &Message) -> Outcome {
    match message.payload() {
        b"throw" => {
            for piece in ["Traceback\nValue", "Error: \x1b[0m", "bad\n\n"] {
                get_stderr().blocking_write_and_flush(piece.as_bytes()).expect("stderr is open");
            }
            std::process::abort()
        }
        b"hoard-handles" => loop {
            std::mem::forget(get_stderr());
        },
        _ => Outcome::reject(format_args!(
            "{} variables, {} arguments, {} folders",
            environment::get_environment().len(),
            environment::get_arguments().len(),
            preopens::get_directories().len()
        )),
    }
}

weir_sdk::handler!(handle);
