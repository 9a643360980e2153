//! `weir dashboard`: a link that opens the dashboard and signs in. The host's log never has one.

use anyhow::{Result, ensure};
use serde_json::json;
use weir_api::Access;

use super::connection::Connection;
use crate::terminal::{say, say_json};

#[derive(clap::Args)]
pub struct Args {
    /// With the token that can change nothing and sees no payload, as for a screen on a wall
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { read_only, connection }: Args) -> Result<()> {
    let client = if read_only { connection.open_read_only() } else { connection.open(Access::Read) }?;
    let access: Access = client.get(&["access"]).await?;
    ensure!(!read_only || access == Access::Read, "that token can change things; give the read-only one");
    let url = client.dashboard_link();
    Ok(if connection.json { say_json(&json!({ "url": url, "access": access })) } else { say(url) }?)
}
