//! Turns one host's stop for too many rejects into the fleet's pause, which `weir resume` lifts.

use tracing::{debug, warn};
use weir_api::{ControlError, Intent};
use weir_engine::Rejects;

use super::{Control, follower::Follower, levers::Levers};
use crate::pipeline::AUTOMATIC;

impl Control {
    /// The engine dispatches nothing until the lever takes over, so a write that fails can wait for the next poll.
    pub(super) async fn pause_for_rejects(&self, follower: &Follower) {
        let Some(Rejects { rejected, of }) = follower.pipeline.too_many_rejects() else { return };
        let pipeline = &follower.config.name;
        let reason =
            format!("{rejected} of the last {of} messages were rejected, which is over max_reject_share");
        let intent = Intent { by: AUTOMATIC.to_owned(), reason: Some(reason.clone()) };
        let pause = |levers: &mut Levers| match std::mem::replace(&mut levers.paused, true) {
            true => Err(ControlError::NotFound("it is paused already".to_owned())),
            false => Ok("paused".to_owned()),
        };
        match self.write(self.entry(pipeline, "pause", String::new(), intent), pause).await {
            Ok(_) => {
                warn!(pipeline, reason, "paused; see `weir dlq list`, mend the cause, then `weir resume`")
            }
            Err(error) => debug!(pipeline, %error, "no pause"),
        }
    }
}
