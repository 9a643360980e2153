//! The IAM login of Amazon MSK: OAUTHBEARER, with a request signed by AWS credentials for a token.

mod credentials;
mod renewal;
mod settings;
mod token;

use std::time::SystemTime;

pub use self::settings::Settings;
use self::{credentials::Loader, renewal::Renewal};
use super::bearer::Login;

pub fn login(settings: Settings) -> Login {
    let (mut loader, mut renewal) = (Loader::new(settings), Renewal::default());
    Login::new(("IAM", "AWS credentials"), move || renewal.advance(loader.load(), SystemTime::now()))
}
