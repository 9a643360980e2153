//! Flow control's steps in words, for the journal and the log.

use weir_engine::{FlowStep, RateCause};

pub struct Words {
    pub action: &'static str,
    pub detail: String,
    pub reason: String,
}

impl From<&FlowStep> for Words {
    fn from(step: &FlowStep) -> Self {
        match *step {
            FlowStep::Limit { calls, ceiling } => Self {
                action: "limit",
                detail: format!("{calls} of {ceiling} calls at once"),
                reason: if calls < ceiling {
                    "more bring failures or no more work"
                } else {
                    "all bring work"
                }
                .to_owned(),
            },
            FlowStep::Rate { per_second, cause } => Self {
                action: "rate",
                detail: format!("rate is {per_second:.1}/s"),
                reason: match cause {
                    RateCause::History { capacity } => {
                        format!("the group has managed {capacity:.1}/s before")
                    }
                    RateCause::Headroom { success } => {
                        format!("{:.0}% succeed, and the rate is what limits", success * 100.0)
                    }
                    RateCause::Failures { success } => format!("only {:.0}% succeed", success * 100.0),
                    RateCause::Load { load } => format!("the downstream's load is {:.0}%", load * 100.0),
                },
            },
        }
    }
}
