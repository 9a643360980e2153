//! A swap's settings: how they are laid over the file's, and what looks wrong with them.

use anyhow::{Context, ensure};
use serde_json::{Map, Value};
use url::Url;
use weir_config::UNREAD_HOST;
use weir_engine::control::Choice;
use weir_sandbox::PluginOptions;

const DEEPEST_SETTING: usize = 16;

pub fn overlay(settings: &Value, choice: &Choice) -> anyhow::Result<Value> {
    let mut settings = settings.clone();
    for (key, value) in &choice.settings {
        ensure!(
            key.split('.').count() <= DEEPEST_SETTING,
            "a setting's key has over {DEEPEST_SETTING} parts"
        );
        let mut place = &mut settings;
        for part in key.split('.') {
            if place.is_null() {
                *place = Map::new().into();
            }
            let table = place
                .as_object_mut()
                .with_context(|| format!("setting {key:?} steps into a value that is no table"))?;
            place = table.entry(part).or_insert(Value::Null);
        }
        *place = value.clone();
    }
    Ok(settings)
}

/// Warnings about settings that look like addresses which the plugin could not reach.
pub fn ungranted_addresses(options: &PluginOptions, choice: &Choice) -> Vec<String> {
    let Ok(Value::Object(settings)) = overlay(&options.settings, choice) else { return Vec::new() };
    let is_granted = |url: &Url| options.grants.http.as_ref().is_some_and(|http| http.covers(url));
    let is_out_of_reach = |value: &Value| {
        let url = value.as_str().and_then(|text| Url::parse(text).ok());
        let url = url.filter(|url| url.host_str() != Some(UNREAD_HOST));
        url.is_some_and(|url| matches!(url.scheme(), "http" | "https") && !is_granted(&url))
    };
    let keys = settings.iter().filter(|(_, value)| is_out_of_reach(value)).map(|(key, _)| key);
    keys.map(|key| format!("setting {key:?} is an address that allow.http does not cover")).collect()
}

/// Warnings about keys that the file does not have. Only the plugin knows its keys, and most ignore the rest.
pub fn unknown_settings<'a>(options: &PluginOptions, keys: impl Iterator<Item = &'a String>) -> Vec<String> {
    let warning = |key: &String| {
        let mut table = &options.settings;
        let is_known = key.split('.').all(|part| table.get(part).map(|inner| table = inner).is_some());
        let known: Vec<_> = table.as_object().into_iter().flat_map(Map::keys).map(String::as_str).collect();
        let others = if known.is_empty() { String::new() } else { format!(" (it has {})", known.join(", ")) };
        (!is_known).then(|| {
            format!("setting {key:?} is not in the file{others}; if it is mistyped, the plugin may ignore it")
        })
    };
    keys.filter_map(warning).collect()
}
