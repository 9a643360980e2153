//! Asks a policy about one message, and says what the pipeline would then do.

use std::{
    slice,
    time::{Duration, Instant},
};

use weir_config::Pipeline;
use weir_core::{Decision, Priority};
use weir_engine::Steering;
use weir_sandbox::Policy;

use super::{
    answer::{Answer, Cost, Kind},
    messages::Sample,
};

pub async fn answer(policy: &Policy, pipeline: &Pipeline, sample: &Sample) -> Answer {
    let message = &sample.delivery.message;
    if let Some((kind, reason)) = &sample.refusal {
        return Answer::because(*kind, reason);
    }
    if message.priority == Priority::Critical {
        return Answer::because(Kind::Run, "its priority is critical, so the policy is not asked");
    }
    let began = Instant::now();
    let decision = match policy.decide(sample.pressure, slice::from_ref(&sample.delivery)).await {
        Ok(mut decisions) => decisions.pop().unwrap_or(Decision::Run),
        Err(fault) => return Answer::failed(Kind::Fault, &fault.reason()),
    };
    let cost = Some(Cost { computing: began.elapsed(), waiting: Duration::ZERO });
    let steering = Steering {
        reorder: pipeline.allow.reorder,
        has_degraded_handler: pipeline.degraded_handler.is_some(),
        ..Steering::new(pipeline.concurrency)
    };
    if steering.allowed(message, decision.clone()) == decision {
        return Answer { cost, ..decision.into() };
    }
    let obstacle = match decision {
        Decision::RunDegraded => "the pipeline has no degraded_handler",
        Decision::Defer(_) if !steering.reorder => "that needs allow.reorder",
        _ => "its payload is too much larger than the original",
    };
    Answer {
        cost,
        ..Answer::because(Kind::Run, format!("the policy answered {}, but {obstacle}", decision.name()))
    }
}
