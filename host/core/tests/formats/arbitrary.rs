//! Sound checkpoints of any shape. The engine's tests use them too.

use proptest::{prelude::*, sample::Index};
use weir_core::{Checkpoint, Offset};

pub fn checkpoints() -> impl Strategy<Value = Checkpoint> {
    let length = || prop_oneof![1..4i64, 1..300i64, 1..1i64 << 50];
    let lengths = prop::collection::vec((length(), length()), 0..60);
    (0..1i64 << 50, lengths, any::<Option<Index>>()).prop_map(|(next, lengths, cut)| {
        let mut top = next;
        let finished = lengths.into_iter().map(|(gap, run)| {
            top += gap + run;
            Offset(top - run)..Offset(top)
        });
        let finished: Vec<_> = finished.collect();
        let edges: Vec<_> = finished.iter().flat_map(|range| [range.start, range.end]).collect();
        let cut = cut.map(|cut| if edges.is_empty() { Offset(next + 1) } else { *cut.get(&edges) });
        Checkpoint { next: Offset(next), finished, cut, parking: None }
    })
}
