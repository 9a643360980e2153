//! In its first call, an instance reserves four times `settings.mib` and fills a quarter of that, as an
//! interpreter would. Each call then sleeps `settings.ms`, and takes more memory in the way that its payload names.

use std::{hint::black_box, sync::Once, time::Duration};

use serde::Deserialize;
use weir_sdk::{Message, Outcome, Publish};

const MIB: usize = 1 << 20;
/// For a call that needs much and is no leak.
const LARGE_BYTES: usize = 12 * MIB;
/// Most of the engine's stack, and little of the guest's own.
const DEPTH: u32 = 8000;

static HEAP: Once = Once::new();

#[derive(Deserialize)]
struct Settings {
    mib: usize,
    ms: u64,
    #[serde(default, rename = "reserve_mib", deserialize_with = "reserve_in_init")]
    _reserve: (),
}

/// The allocator keeps the pages, so a later call can fill them and not grow.
fn reserve_in_init<'de, D: serde::Deserializer<'de>>(setting: D) -> Result<(), D::Error> {
    black_box(Vec::<u8>::with_capacity(usize::deserialize(setting)? * MIB));
    Ok(())
}

fn handle(settings: &Settings, message: &Message) -> Outcome {
    HEAP.call_once(|| {
        let mut heap = black_box(Vec::with_capacity(settings.mib << 22));
        heap.resize(settings.mib << 20, 1_u8);
        black_box(heap.leak());
    });
    let sleep = || weir_sdk::sleep(Duration::from_millis(settings.ms));
    match message.payload() {
        b"leak" => loop {
            sleep();
            black_box(vec![1_u8; 4 * MIB].leak());
        },
        b"write-later" => {
            let mut reserved = black_box(Vec::with_capacity(LARGE_BYTES));
            sleep();
            reserved.resize(LARGE_BYTES, 1_u8);
            sleep();
            black_box(reserved);
        }
        b"descend" => _ = black_box(descend(DEPTH)),
        b"publish" => return Outcome::publish(Publish::new("out", vec![1; MIB])),
        _ => sleep(),
    }
    Outcome::done()
}

/// Called through a pointer, so that the compiler cannot turn it into a loop.
fn descend(depth: u32) -> u32 {
    static NEXT: fn(u32) -> u32 = descend;
    if depth == 0 { 0 } else { black_box(&NEXT)(depth - 1) ^ depth }
}

weir_sdk::handler!(handle, settings = Settings);
