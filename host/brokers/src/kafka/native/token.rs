//! Gives a client the token for its OAUTHBEARER logins.

use std::{ptr, time::SystemTime};

use super::{Client, ErrorBuffer, c_string, check_with, sys};
use crate::kafka::msk::TokenSink;

impl TokenSink for Client {
    fn set_token(&self, token: &str, expires: SystemTime) {
        let expires_ms =
            expires.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let mut error_text: ErrorBuffer = [0; _];
        // SAFETY: the strings are copied, and the buffer is as long as it is said to be.
        let set = c_string(token).and_then(|token| unsafe {
            let code = sys::rd_kafka_oauthbearer_set_token(
                self.raw(),
                token.as_ptr(),
                expires_ms,
                c"weir".as_ptr(),
                ptr::null_mut(),
                0,
                error_text.as_mut_ptr(),
                error_text.len(),
            );
            check_with(code, error_text.as_ptr())
        });
        if let Err(fault) = set {
            self.observer.note(&fault);
        }
    }
}
