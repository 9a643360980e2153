//! Whose fault each of MySQL's and MariaDB's errors is.

use mysql_async::{
    DriverError::{MixedParams, PacketTooLarge},
    Error, Row, ServerError,
};
use weir_core::Reason;

use crate::{
    SqlError,
    SqlError::{Conflict, Data, Denied, Limit, MissingTable, Other, Unavailable},
    error::Kind,
    statement::too_large,
};

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        match error {
            Error::Server(server) => {
                let (kind, meaning) = sort(&server);
                let code = format!("error {}, SQLSTATE {}", server.code, server.state);
                kind(Reason::new(format!("{code}, {meaning}"), format!("{} ({code})", server.message)))
            }
            Error::Driver(PacketTooLarge) => too_large(),
            Error::Io(cause) if cause.to_string().contains("packet too large") => too_large(),
            Error::Driver(cause @ MixedParams) => Self::plain(Other, cause.to_string()),
            // The library's words can hold a packet that it did not expect.
            other => Unavailable(Reason::new("the connection failed", other.to_string())),
        }
    }
}

fn sort(server: &ServerError) -> (Kind, &'static str) {
    match (server.code, server.state.as_str()) {
        (1146 | 1932, _) => (MissingTable, "undefined table"),
        (1054, _) => (Unavailable, "missing column"),
        (1136, _) => (Unavailable, "the statement does not fit the table's columns"),
        (1046 | 1049 | 1305 | 1356 | 1449, _) => (Unavailable, "missing database, routine, view or definer"),
        (1969 | 3024, _) => (Limit, "statement timeout"),
        (1153, _) => (Limit, "packet too large"),
        (1205, _) => (Conflict, "lock timeout"),
        (1412 | 1615, _) => (Conflict, "the table has changed"),
        (1020, _) | (_, "40001" | "XA100" | "XA102" | "XA106") => {
            (Conflict, "deadlock or failure to serialise")
        }
        (1399, _) if server.message.contains("ROLLBACK ONLY") => (Conflict, "rolled back"),
        (1399, _) => (Denied, "attempt to end the transaction"),
        (1044 | 1142 | 1143 | 1227 | 1370, _) => (Denied, "missing privilege"),
        (1792, _) => (Denied, "read-only transaction"),
        (1036 | 1223 | 1290 | 1836 | 1874, _) => (Unavailable, "read-only server"),
        (3 | 1021 | 1114, _) => (Unavailable, "disk or table full"),
        (1040 | 1203 | 1226, _) => (Unavailable, "too many connections or statements"),
        (5 | 1037 | 1038 | 1041 | 1135 | 1206 | 1461 | 1637, _) => (Unavailable, "out of resources"),
        (1016 | 1026 | 1030 | 1034 | 1180 | 1194 | 1195 | 1598 | 1712 | 3100, _) => {
            (Unavailable, "storage failure")
        }
        (1820 | 3032 | 4031, _) | (_, "70100" | "28000") => (Unavailable, "the session was ended"),
        // ProxySQL's own.
        (9001..=9020, _) => (Unavailable, "proxy failure"),
        (1048 | 1364, _) => (Data, "no value for a NOT NULL column"),
        (1062, _) => (Data, "duplicate key"),
        (1526, _) => (Data, "missing partition"),
        (1265 | 1366 | 3988, _) => (Data, "invalid value"),
        (3819, _) => (Data, "broken constraint"),
        (_, state) if state.starts_with("08") => (Unavailable, "connection failure"),
        (_, state) if state.starts_with("22") => (Data, "invalid value"),
        (_, state) if state.starts_with("23") => (Data, "broken constraint"),
        (1064, _) => (Other, "syntax error"),
        _ => (Other, "other error"),
    }
}

/// The error for a row of SHOW WARNINGS that says that another value was stored than was given.
pub(super) fn altered_value(warning: &Row) -> Option<SqlError> {
    let (level, code, message): (String, u16, String) = mysql_async::from_row_opt(warning.clone()).ok()?;
    // A note is about rounding to the column's scale, which every database does.
    let is_altered = level != "Note"
        && (matches!(code, 1048 | 1264 | 1265 | 1366 | 1406)
            || (code == 1292 && message.starts_with("Incorrect")));
    is_altered.then(|| {
        Data(Reason::new(format!("warning {code}, invalid value"), format!("{message} (warning {code})")))
    })
}
