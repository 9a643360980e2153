//! In its first call, an instance reserves four times `settings.mib` and fills a quarter of that, as an
//! interpreter would. Each call then sleeps `settings.ms`.

use std::{hint::black_box, sync::Once, time::Duration};

use serde::Deserialize;
use weir_sdk::{Message, Outcome};

static HEAP: Once = Once::new();

#[derive(Deserialize)]
struct Settings {
    mib: usize,
    ms: u64,
}

fn handle(settings: &Settings, _: &Message) -> Outcome {
    HEAP.call_once(|| {
        let mut heap = black_box(Vec::with_capacity(settings.mib << 22));
        heap.resize(settings.mib << 20, 1_u8);
        black_box(heap.leak());
    });
    weir_sdk::sleep(Duration::from_millis(settings.ms));
    Outcome::done()
}

weir_sdk::handler!(handle, settings = Settings);
