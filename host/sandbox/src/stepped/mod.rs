//! Many calls of an async handler in one instance, as `wit/stepped.wit` describes.
//!
//! A call joins its plugin's [line], and costs no task, timer or stack. A [worker] is a task that
//! leases one instance, takes calls from the line, steps the guest, and does its [requests].

mod capacity;
mod input;
mod line;
mod operation;
mod output;
mod requests;
mod stepper;
mod worker;

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use weir_core::Delivery;
use weir_sql::Transaction;

use self::line::{Answer, Submission};
pub(crate) use self::stepper::Stepper;

impl Stepper {
    pub fn call<'a>(
        self: &'a Arc<Self>,
        batch: &'a [Delivery],
        transaction: Option<&'a Transaction>,
    ) -> impl Future<Output = Answer> + 'a {
        Call { stepper: self, unsent: Some((batch, transaction)), slot: None }
    }
}

struct Call<'a> {
    stepper: &'a Arc<Stepper>,
    unsent: Option<(&'a [Delivery], Option<&'a Transaction>)>,
    slot: Option<usize>,
}

impl Future for Call<'_> {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Answer> {
        let (stepper, waker) = (self.stepper, context.waker());
        if let Some((batch, transaction)) = self.unsent.take() {
            let submission = Submission::new(batch, transaction);
            let instance_bytes = submission.is_apart.then(|| stepper.pool.instance_bytes());
            self.slot = Some(stepper.change(|line| line.join(submission, instance_bytes, waker.clone())));
            return Poll::Pending;
        }
        let answer = self.slot.and_then(|slot| stepper.line.lock().collect(slot, waker));
        self.slot = self.slot.filter(|_| answer.is_none());
        answer.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            // A transaction or an answer is dropped outside the lock.
            let _left = self.stepper.line.lock().cancel(slot);
        }
    }
}
