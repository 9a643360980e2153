//! What a long command needs: a progress bar, and a clean end on a signal.

use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;
use weir_runtime::progress::Progress;

const REDRAW: Duration = Duration::from_millis(100);

/// It draws only on a terminal, and until it is dropped.
pub struct Bar {
    pub progress: Progress,
    bar: ProgressBar,
    _drawing: AbortOnDropHandle<()>,
}

impl Bar {
    pub fn show() -> Result<Self> {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} read, {eta} left")?;
        let (progress, bar) = (Progress::default(), ProgressBar::no_length().with_style(style));
        for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
            let (mut signal, stop) = (signal(kind)?, progress.stop.clone());
            tokio::spawn(async move {
                signal.recv().await;
                stop.cancel();
            });
        }
        let (watched, drawn) = (progress.clone(), bar.clone());
        let drawing = tokio::spawn(async move {
            loop {
                let (done, total) = watched.counts();
                drawn.set_length(total);
                drawn.set_position(done);
                tokio::time::sleep(REDRAW).await;
            }
        });
        Ok(Self { progress, bar, _drawing: AbortOnDropHandle::new(drawing) })
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
