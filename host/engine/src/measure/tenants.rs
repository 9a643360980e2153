//! Looks for one tenant that has most of the waiting messages.
//!
//! Without `fair` it goes by a header whose name suggests a tenant, so that the doctor can propose a rule.

use foldhash::HashMap;
use weir_core::{FairRule, Field, Record, fingerprint};

use crate::{
    monitor::NoisyTenant,
    window::{Entry, Window},
};

const HINTS: [&str; 6] = ["tenant", "customer", "account", "merchant", "workspace", "organi"];
const LONGEST_NAME: usize = 64;
const SAMPLED: usize = 2048;
const LEAST_MESSAGES: u64 = 50;
const NOISY_SHARE: f64 = 0.8;

#[derive(Default)]
pub(super) struct TenantWatch {
    field: Option<Field>,
    /// A flood can push all others out of the window, so it is remembered that there are some.
    first_seen: Option<u64>,
    has_several: bool,
}

impl TenantWatch {
    pub fn read(&mut self, window: &Window, fair: Option<&FairRule>) -> Option<NoisyTenant> {
        let guess = || tenant_header(&window.entries().next()?.message.record);
        let field = fair.map(|rule| rule.by.clone()).or_else(guess)?;
        if self.field.as_ref() != Some(&field) {
            *self = Self { field: Some(field.clone()), ..Self::default() };
        }
        let tenant_of = |entry: &Entry| match fair {
            Some(_) => Some(entry.tenant),
            None => field.read(&entry.message.record).map(|name| fingerprint(&name)),
        };
        let stride = window.entries().len() / SAMPLED + 1;
        let sample = window
            .entries()
            .step_by(stride)
            .filter(|entry| fair.is_none() || !entry.is_undecoded())
            .filter_map(tenant_of);
        let mut counts = HashMap::<u64, u64>::default();
        for (tenant, count) in sample.map(|tenant| (tenant, stride as u64)).chain(window.parked_tenants()) {
            self.has_several |= *self.first_seen.get_or_insert(tenant) != tenant;
            *counts.entry(tenant).or_default() += count;
        }
        let (most, all) = (*counts.values().max()?, counts.values().sum::<u64>());
        let share = most as f64 / all as f64;
        (self.has_several && most >= LEAST_MESSAGES && share >= NOISY_SHARE)
            .then(|| NoisyTenant { field: field.to_string(), share })
    }
}

/// The name goes into a command that an operator may paste, so it has only plain characters.
fn tenant_header(record: &Record) -> Option<Field> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
    let names = record.headers.iter().map(|header| &*header.name);
    let plain = names.filter(|name| name.len() <= LONGEST_NAME && name.iter().all(is_plain));
    let name = plain.filter_map(|name| str::from_utf8(name).ok()).find(|name| {
        let name = name.to_ascii_lowercase();
        HINTS.iter().any(|hint| name.contains(hint))
    })?;
    Some(Field::Header(name.to_owned()))
}
