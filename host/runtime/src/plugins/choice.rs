//! From a plugin's bytes to how the orders name it.

use weir_engine::control::Choice;
use weir_sandbox::{Digest, Marks};

use super::{
    builtin,
    signature::{PublicKeys, Signature},
};

/// `name` is that of its file, which counts only if the plugin carries none. Refuses what `keys` did not sign.
pub fn admit(
    name: String,
    bytes: &[u8],
    signatures: &[Signature],
    keys: &PublicKeys,
) -> anyhow::Result<Choice> {
    let is_carried = builtin::is_carried(bytes);
    anyhow::ensure!(
        is_carried || !name.starts_with(Choice::BUILTIN),
        "only the plugins inside Weir are built in"
    );
    let signature = if is_carried { None } else { keys.admit(bytes, signatures)? };
    let marks = Marks::of(bytes);
    let name = marks.identity().map_or(name, |identity| identity.to_string());
    let name = if marks.overlay().is_some() { format!("{name}, a quick build") } else { name };
    Ok(Choice { name, digest: Digest::of(bytes).to_string(), signature, ..Choice::default() })
}
