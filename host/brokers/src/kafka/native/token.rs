//! Gives a client the token for its OAUTHBEARER logins.

use std::time::SystemTime;

use super::{Client, ErrorBuffer, c_string, check_with, sys};
use crate::kafka::bearer::{Token, TokenSink};

impl TokenSink for Client {
    fn set_token(&self, token: &Token) {
        let expires_ms =
            token.expires.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let mut error_text: ErrorBuffer = [0; _];
        let extensions = token.extensions.iter().map(|text| c_string(text)).collect::<Result<Vec<_>, _>>();
        let set = extensions.and_then(|extensions| {
            let text = c_string(&token.text)?;
            let mut pointers = Vec::from_iter(extensions.iter().map(|text| text.as_ptr()));
            // SAFETY: the strings are copied, and the list and the buffer are as long as they are said to be.
            unsafe {
                let code = sys::rd_kafka_oauthbearer_set_token(
                    self.raw(),
                    text.as_ptr(),
                    expires_ms,
                    c"weir".as_ptr(),
                    pointers.as_mut_ptr(),
                    pointers.len(),
                    error_text.as_mut_ptr(),
                    error_text.len(),
                );
                check_with(code, error_text.as_ptr())
            }
        });
        if let Err(fault) = set {
            self.observer.note(&fault);
        }
    }
}
