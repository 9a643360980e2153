//! Names the right of ACL 2.0 that a refused request needs.

use super::{
    frame::{Request, code},
    route::RETRY_PREFIX,
};

/// A wrong login is refused with the same code.
pub fn advice(request: &Request) -> String {
    let field = |names: &[&str]| names.iter().find_map(|name| request.fields.get(*name));
    let topic = field(&["topic", "b"]).map(|topic| resource(topic));
    let group = field(&["consumerGroup", "group"]).map(|group| format!("Group:{group}"));
    let resources = Vec::from_iter(group.into_iter().chain(topic)).join(" and ");
    let right = match request.code {
        code::BROKER_SETTINGS | code::BROKER_FIGURES => {
            return "check `access.key` and `secret.key`".to_owned();
        }
        code::HEARTBEAT | code::LOCK | code::UNLOCK => {
            "Sub on the group and on each topic that it reads".to_owned()
        }
        code::PULL | code::COMMITTED | code::COMMIT | code::LEAVE | code::MEMBERS | code::QUERY_BY_KEY => {
            format!("Sub on {resources}")
        }
        code::SEND | code::SEND_BATCH => format!("Pub on {resources}"),
        code::CREATE_TOPIC => format!("Create on {resources}"),
        _ => format!("Get on {resources}"),
    };
    format!("check `access.key` and `secret.key`, and that the user has {right}")
}

/// Rights on a retry topic are rights on the group of its name.
fn resource(topic: &str) -> String {
    topic
        .strip_prefix(RETRY_PREFIX)
        .map_or_else(|| format!("Topic:{topic}"), |group| format!("Group:{group}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rocketmq::{route::Queue, write};

    #[test]
    fn a_refusal_names_the_right_that_its_request_needs() {
        let named = |code, topic| advice(&Request::new(code).with("topic", topic));
        assert!(named(code::END_OFFSET, "orders").ends_with("has Get on Topic:orders"));
        assert!(named(code::SUBSCRIPTION, "%RETRY%shop_orders").ends_with("has Get on Group:shop_orders"));
        let send = write::rehearsal(&Queue::new("shop_dlq", "broker-a", 0));
        assert!(advice(&send).ends_with("has Pub on Topic:shop_dlq"));
    }
}
