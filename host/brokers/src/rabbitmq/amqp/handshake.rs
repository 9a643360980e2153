//! Logs in, and agrees on the limits of a connection.

use std::time::Duration;

use amq_protocol_uri::{AMQPUri, AMQPUserInfo, SASLMechanism};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::{
    Fault, Field, Table,
    wire::{self, Cursor, Method, MethodId},
};

/// The broker gives a silent host's messages to another after two or three of these.
const HEARTBEAT_SECONDS: u16 = 10;
const MIN_FRAME_BYTES: u32 = 4096;
const CAPABILITIES: [&str; 5] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "publisher_confirms",
];

#[derive(Clone, Copy)]
pub struct Tuning {
    pub channel_max: u16,
    pub frame_max: usize,
    pub heartbeat: Option<Duration>,
}

pub async fn shake(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    uri: &AMQPUri,
    name: &str,
) -> Result<Tuning, Fault> {
    exchange(stream, b"AMQP\x00\x00\x09\x01", wire::CONNECTION_START).await?;
    let tune = exchange(stream, &login(uri, name)?.frame(0), wire::CONNECTION_TUNE).await?;
    let mut tune = Cursor(&tune);
    let ((channel_max, frame_max), heartbeat) =
        tune.u16().zip(tune.u32()).zip(tune.u16()).ok_or_else(Fault::garbled)?;
    let channel_max = lower(channel_max, uri.query.channel_max).unwrap_or(u16::MAX);
    let frame_max = lower(frame_max, uri.query.frame_max).unwrap_or(128 << 10).max(MIN_FRAME_BYTES);
    let heartbeat = lower(heartbeat, uri.query.heartbeat.or(Some(HEARTBEAT_SECONDS)));
    let tuned =
        Method::new(wire::CONNECTION_TUNE_OK).u16(channel_max).u32(frame_max).u16(heartbeat.unwrap_or(0));
    let open = Method::new(wire::CONNECTION_OPEN).short(&uri.vhost).short("").flags(&[]);
    exchange(stream, &[tuned.frame(0), open.frame(0)].concat(), wire::CONNECTION_OPEN_OK).await?;
    let heartbeat = heartbeat.map(|seconds| Duration::from_secs(seconds.into()));
    Ok(Tuning { channel_max, frame_max: frame_max as usize, heartbeat })
}

/// Zero sets no limit.
fn lower<T: Ord + Default>(theirs: T, ours: Option<T>) -> Option<T> {
    ours.into_iter().chain([theirs]).filter(|limit| *limit != T::default()).min()
}

fn login(uri: &AMQPUri, name: &str) -> Result<Method, Fault> {
    let (AMQPUserInfo { username, password }, mechanism) =
        (&uri.authority.userinfo, uri.query.auth_mechanism.unwrap_or_default());
    let response = match mechanism {
        SASLMechanism::Plain => format!("\0{username}\0{password}").into_bytes(),
        SASLMechanism::AMQPlain => {
            Table::default().with_text("LOGIN", username).with_text("PASSWORD", password).bytes().to_vec()
        }
        SASLMechanism::Anonymous | SASLMechanism::External => Vec::new(),
        other => return Err(Fault::new(format!("Weir cannot log in with {other}"))),
    };
    let capabilities =
        CAPABILITIES.iter().fold(Table::default(), |table, name| table.with(name, Field::TRUE));
    let client = Table::default()
        .with_text("product", "Weir")
        .with_text("version", env!("CARGO_PKG_VERSION"))
        .with_text("connection_name", name)
        .with_table("capabilities", &capabilities);
    Ok(Method::new(wire::CONNECTION_START_OK)
        .long(client.bytes())
        .short(mechanism.name())
        .long(&response)
        .short("en_US"))
}

/// Returns the arguments of the answer.
async fn exchange(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    request: &[u8],
    expected: MethodId,
) -> Result<Vec<u8>, Fault> {
    stream.write_all(request).await?;
    stream.flush().await?;
    let mut payload = Vec::new();
    while wire::read_frame(stream, &mut payload).await?.0 == wire::HEARTBEAT {}
    let mut arguments = Cursor(&payload);
    match arguments.method() {
        Some(method) if method == expected => Ok(arguments.0.to_vec()),
        Some(wire::CONNECTION_CLOSE) => Err(Fault::closed(arguments)),
        _ => Err(Fault::garbled()),
    }
}
