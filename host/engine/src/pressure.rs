//! The pressure level: that of the whole group, with this host's own as a floor.

use std::time::{Duration, Instant};

use weir_core::{Level, Mode};

use crate::{Guidance, Notice, Steering, action::Outbox, context::Context, window::Partitions};

const SURVEY_INTERVAL: Duration = Duration::from_millis(250);
/// Waiting messages go before the policy again about each second.
const SURVEYS_PER_SWEEP: u32 = 4;
/// A start on fewer old messages than this is over in a moment, and holds no replay back.
const SMALL_BACKLOG: u64 = 1000;

pub(crate) struct PressureGauge {
    level: Level,
    /// By the age of this host's oldest message.
    own_level: Level,
    guidance: Guidance,
    next_survey_at: Instant,
    surveys: u32,
}

impl PressureGauge {
    pub fn new(now: Instant) -> Self {
        let level = Level::Green;
        Self { level, own_level: level, guidance: Guidance::default(), next_survey_at: now, surveys: 0 }
    }

    pub fn guide(&mut self, guidance: Guidance) {
        self.guidance = guidance;
    }

    pub fn next_survey_at(&self) -> Instant {
        self.next_survey_at
    }

    pub fn survey(&mut self, pressing_age: Duration, outbox: &mut Outbox, cx: &Context, now: Instant) {
        (self.next_survey_at, self.surveys) = (now + SURVEY_INTERVAL, self.surveys.wrapping_add(1));
        let (from, was) = (self.level, self.mode(&cx.steering));
        self.own_level = self.own_level.after(pressing_age, cx.settings.sla);
        self.level = self.own_level.max(self.guidance.level);
        let (level, mode) = (self.level, self.mode(&cx.steering));
        if level != from {
            outbox.tell(Notice::Level { level, mode, mode_changed: mode != was });
        }
    }

    /// Whether the latest survey is one that looks at every waiting message.
    pub fn is_sweep(&self) -> bool {
        self.surveys.is_multiple_of(SURVEYS_PER_SWEEP)
    }

    pub fn level(&self) -> Level {
        self.level
    }

    pub fn mode(&self, steering: &Steering) -> Mode {
        let can_degrade = steering.has_degraded_handler || steering.has_policy;
        let is_due = self.level == Level::Red && can_degrade && steering.priority.is_some();
        steering.mode.unwrap_or(if is_due { Mode::Degraded } else { Mode::Normal })
    }

    pub fn is_calm(&self, steering: &Steering) -> bool {
        self.level == Level::Green && self.mode(steering) == Mode::Normal
    }

    /// Whether replays stay in the broker for now. Those in the window still run.
    pub fn replays_wait(&self, partitions: &Partitions) -> bool {
        self.guidance.replays_wait
            || (self.own_level >= Level::Orange && partitions.source_lag() >= SMALL_BACKLOG)
    }
}
