//! How long a reader's fetch waits at the broker for records.
//!
//! While it waits no other is sent, so it must be short for partitions that were left out of it because
//! their queues were full. But a short wait on a quiet topic is a busy loop. So it is long until a record comes.

use std::{ffi::CString, ptr, time::Duration};

use parking_lot::Mutex;

use super::{Client, sys};

const DOZING: Duration = Duration::from_millis(900);

#[derive(Default)]
pub(super) struct Linger(Mutex<State>);

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Stirred,
    Quiet,
    Dozing {
        usual: Duration,
    },
}

impl Client {
    /// Lengthens the wait, if nothing has stirred since the last call.
    pub fn doze(&self, usual: Duration) {
        let mut state = self.linger.0.lock();
        *state = match *state {
            State::Stirred => State::Quiet,
            State::Quiet => {
                self.set_fetch_wait(DOZING);
                State::Dozing { usual }
            }
            dozing => dozing,
        };
    }

    /// A feed's queue calls this on the thread that has just filled it, so before that sends its next fetch.
    pub(super) fn stir(&self) {
        let mut state = self.linger.0.lock();
        if let State::Dozing { usual } = std::mem::take(&mut *state) {
            self.set_fetch_wait(usual);
        }
    }

    fn set_fetch_wait(&self, wait: Duration) {
        let Ok(millis) = CString::new(wait.as_millis().to_string()) else { return };
        // SAFETY: librdkafka has no call for this. The property is one aligned `int`, which its threads
        // only read, anew for each fetch, and which nothing is derived from. The lock keeps writers apart.
        unsafe {
            let live = sys::rd_kafka_conf(self.raw()).cast_mut();
            sys::rd_kafka_conf_set(live, c"fetch.wait.max.ms".as_ptr(), millis.as_ptr(), ptr::null_mut(), 0);
        }
    }
}
