//! Who owns what in a group of the classic protocol. `commits.rs` says why the admin API is not used.

use std::{ptr, time::Duration};

use bytes::{Buf, TryGetError};

use super::{Client, Partition, c_string, check, items, millis, sys, text};
use crate::kafka::fault::Fault;

impl Client {
    /// The partitions that have an owner. `None` while the group is rebalancing.
    pub fn owned_in(&self, group: &str, wait: Duration) -> Result<Option<Vec<Partition>>, Fault> {
        let (group, mut list) = (c_string(group)?, ptr::null());
        // SAFETY: the list is null or ours, and all that is read from it is copied before it is destroyed.
        unsafe {
            let asked = check(sys::rd_kafka_list_groups(self.raw(), group.as_ptr(), &mut list, millis(wait)));
            // With a broker down the list is partial, and may have the group all the same.
            let Some(answer) = list.as_ref() else { return asked.map(|()| None) };
            let groups = items(answer.groups, answer.group_cnt as usize).unwrap_or_default();
            let stable =
                groups.iter().find(|group| check(group.err).is_ok() && text(group.state) == "Stable");
            let owned = stable.map(|group| {
                let mut owned = Vec::new();
                for member in items(group.members, group.member_cnt as usize).unwrap_or_default() {
                    let bytes =
                        items(member.member_assignment.cast(), member.member_assignment_size as usize);
                    // A member that was given nothing may have no bytes at all.
                    let _ = read_assignment(bytes.unwrap_or_default(), &mut owned);
                }
                owned
            });
            sys::rd_kafka_group_list_destroy(list);
            Ok(owned)
        }
    }
}

/// Kafka's `ConsumerProtocolAssignment`, whose versions all begin alike.
fn read_assignment(mut bytes: &[u8], into: &mut Vec<Partition>) -> Result<(), TryGetError> {
    let _version = bytes.try_get_i16()?;
    for _ in 0..bytes.try_get_i32()? {
        let mut topic = vec![0; bytes.try_get_u16()?.into()];
        bytes.try_copy_to_slice(&mut topic)?;
        let topic = String::from_utf8_lossy(&topic);
        for _ in 0..bytes.try_get_i32()? {
            into.push(Partition { topic: (*topic).into(), index: bytes.try_get_i32()? });
        }
    }
    Ok(())
}
