//! Questions about topics and settings. Each call blocks, for [`PATIENCE`] at most.

use std::{
    collections::{BTreeSet, HashMap},
    ptr,
    sync::Arc,
    time::{Duration, Instant},
};

use sys::rd_kafka_admin_op_t as Op;
use weir_core::Offset;

use super::{
    Client, ErrorBuffer, Partition, Position, c_string, check, check_borrowed, check_owned, check_with,
    event::Event,
    items, millis,
    partitions::{leader_epoch, list},
    queue::Queue,
    sys, text,
};
use crate::kafka::{
    fault::{Code, Fault},
    policy::Request,
};

pub const PATIENCE: Duration = Duration::from_secs(15);

/// An answer for each thing asked about.
pub(super) type Each<K, T> = HashMap<K, Result<T, Fault>>;

#[derive(Clone, Debug)]
pub struct TopicState {
    /// A topic that is created again gets another. Zero on brokers before 2.8.
    pub id: u128,
    /// Empty if the cluster has none.
    pub cluster_id: String,
    /// For each partition, whether it has a leader.
    pub led: Vec<bool>,
    /// The ids of the brokers that lead them.
    pub leaders: BTreeSet<i32>,
    pub replication: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Right {
    Read,
    Write,
}

#[derive(Clone, Copy)]
pub enum Bound {
    First,
    /// Below it, every transaction is decided.
    StableEnd,
    End,
    /// The first record with this timestamp or a later one. Without one, the greatest offset there can be.
    Since(i64),
}

// SAFETY, for each call below: librdkafka copies a request before it returns, so its parts are
// destroyed at once; whatever is read from an answer is copied while its event is alive.
impl Client {
    pub fn topic_names(self: &Arc<Self>) -> Result<Vec<String>, Fault> {
        // The call for all topics cannot give up early, so a quick question goes first.
        self.ask(Op::RD_KAFKA_ADMIN_OP_DESCRIBECLUSTER, |options, queue| unsafe {
            sys::rd_kafka_DescribeCluster(self.raw(), options, queue);
        })?;
        let mut metadata = ptr::null();
        unsafe {
            check(sys::rd_kafka_metadata(self.raw(), 1, ptr::null_mut(), &mut metadata, millis(PATIENCE)))?;
            let topics = items((*metadata).topics, (*metadata).topic_cnt as usize).unwrap_or_default();
            let names = topics.iter().map(|topic| text(topic.topic)).collect();
            sys::rd_kafka_metadata_destroy(metadata);
            Ok(names)
        }
    }

    pub fn topic_states(self: &Arc<Self>, topics: &[String]) -> Result<Each<String, TopicState>, Fault> {
        let answer = self.describe_topics(topics, false)?;
        unsafe {
            // The answer has brought it, if the cluster has one.
            let cluster = sys::rd_kafka_clusterid(self.raw(), 0);
            let cluster_id = text(cluster);
            sys::rd_kafka_mem_free(self.raw(), cluster.cast());
            let topics = array(|count| sys::rd_kafka_DescribeTopics_result_topics(answer.0, count));
            let named =
                |&topic| (text(sys::rd_kafka_TopicDescription_name(topic)), topic_state(topic, &cluster_id));
            Ok(topics.iter().map(named).collect())
        }
    }

    /// Those of `topics` on which the broker says that this client lacks the right.
    pub fn topics_denied(self: &Arc<Self>, topics: &[String], right: Right) -> Result<Vec<String>, Fault> {
        use sys::rd_kafka_AclOperation_t::*;
        if topics.is_empty() {
            return Ok(Vec::new());
        }
        let wanted = match right {
            Right::Read => RD_KAFKA_ACL_OPERATION_READ,
            Right::Write => RD_KAFKA_ACL_OPERATION_WRITE,
        };
        let answer = self.describe_topics(topics, true)?;
        unsafe {
            let is_denied = |&topic: &_| {
                let mut count = 0;
                let start = sys::rd_kafka_TopicDescription_authorized_operations(topic, &mut count);
                // Whoever gets a description has a right, so an empty list tells nothing.
                let granted = items(start, count).unwrap_or_default();
                check_borrowed(sys::rd_kafka_TopicDescription_error(topic)).is_ok()
                    && !granted.is_empty()
                    && !granted.iter().any(|right| [wanted, RD_KAFKA_ACL_OPERATION_ALL].contains(right))
            };
            let topics = array(|count| sys::rd_kafka_DescribeTopics_result_topics(answer.0, count));
            let denied = topics.iter().copied().filter(is_denied);
            Ok(denied.map(|topic| text(sys::rd_kafka_TopicDescription_name(topic))).collect())
        }
    }

    fn describe_topics(self: &Arc<Self>, topics: &[String], with_rights: bool) -> Result<Event, Fault> {
        let names = topics.iter().map(|topic| c_string(topic)).collect::<Result<Vec<_>, _>>()?;
        let mut names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        self.ask(Op::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, |options, queue| unsafe {
            let _ = check_owned(sys::rd_kafka_AdminOptions_set_include_authorized_operations(
                options,
                with_rights.into(),
            ));
            let request = sys::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
            sys::rd_kafka_DescribeTopics(self.raw(), request, options, queue);
            sys::rd_kafka_TopicCollection_destroy(request);
        })
    }

    pub fn offsets(
        self: &Arc<Self>,
        partitions: &[Partition],
        bound: Bound,
    ) -> Result<Each<Partition, Offset>, Fault> {
        let positions = self.positions(partitions, bound)?.into_iter();
        Ok(positions.map(|(partition, position)| (partition, position.map(|at| at.offset))).collect())
    }

    /// An end comes with the epoch of the present leader.
    pub fn positions(
        self: &Arc<Self>,
        partitions: &[Partition],
        bound: Bound,
    ) -> Result<Each<Partition, Position>, Fault> {
        use sys::rd_kafka_IsolationLevel_t::*;
        if partitions.is_empty() {
            return Ok(Each::new());
        }
        let (offset, isolation) = match bound {
            Bound::First => {
                (sys::RD_KAFKA_OFFSET_BEGINNING.into(), RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED)
            }
            Bound::StableEnd => (sys::RD_KAFKA_OFFSET_END.into(), RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED),
            Bound::End => (sys::RD_KAFKA_OFFSET_END.into(), RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED),
            // Negative values have meanings of their own.
            Bound::Since(unix_ms) => (unix_ms.max(0), RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED),
        };
        let request = list(partitions, offset)?;
        let answer = self.ask(Op::RD_KAFKA_ADMIN_OP_LISTOFFSETS, |options, queue| unsafe {
            let _ = check_owned(sys::rd_kafka_AdminOptions_set_isolation_level(options, isolation));
            sys::rd_kafka_ListOffsets(self.raw(), request.ptr(), options, queue);
        })?;
        unsafe {
            let infos = array(|count| sys::rd_kafka_ListOffsets_result_infos(answer.0, count));
            let entries =
                infos.iter().map(|&info| &*sys::rd_kafka_ListOffsetsResultInfo_topic_partition(info));
            let known = |offset| match offset {
                0.. => Ok(Offset(offset)),
                _ if matches!(bound, Bound::Since(_)) => Ok(Offset(i64::MAX)),
                _ => Err(Fault::new(Code::OffsetNotAvailable, "its leader gave no offset")),
            };
            let position = |entry: &sys::rd_kafka_topic_partition_t| {
                check(entry.err)?;
                Ok(Position { offset: known(entry.offset)?, leader_epoch: leader_epoch(entry) })
            };
            Ok(entries.map(|entry| (Partition::of(entry), position(entry))).collect())
        }
    }

    pub fn topic_settings(self: &Arc<Self>, topic: &str) -> Result<HashMap<String, String>, Fault> {
        self.settings(sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, topic, None)
    }

    /// The settings that the topic takes from the broker.
    pub fn topic_defaults(self: &Arc<Self>, topic: &str) -> Result<HashMap<String, String>, Fault> {
        let own = sys::rd_kafka_ConfigSource_t::RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG;
        self.settings(sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, topic, Some(own))
    }

    pub fn group_settings(self: &Arc<Self>, group: &str) -> Result<HashMap<String, String>, Fault> {
        self.settings(sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_GROUP, group, None)
    }

    fn settings(
        self: &Arc<Self>,
        kind: sys::rd_kafka_ResourceType_t,
        name: &str,
        except: Option<sys::rd_kafka_ConfigSource_t>,
    ) -> Result<HashMap<String, String>, Fault> {
        let mut each = self.settings_of_each(kind, &[name], except)?;
        each.remove(name).unwrap_or_else(|| Ok(HashMap::new()))
    }

    /// No name may come twice.
    pub fn settings_of_topics(
        self: &Arc<Self>,
        topics: &[&str],
    ) -> Result<Each<String, HashMap<String, String>>, Fault> {
        self.settings_of_each(sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, topics, None)
    }

    fn settings_of_each(
        self: &Arc<Self>,
        kind: sys::rd_kafka_ResourceType_t,
        names: &[&str],
        except: Option<sys::rd_kafka_ConfigSource_t>,
    ) -> Result<Each<String, HashMap<String, String>>, Fault> {
        if names.is_empty() || names.contains(&"") {
            return Err(Fault::new(Code::InvalidArgument, "the name is empty"));
        }
        let names = names.iter().map(|name| c_string(name)).collect::<Result<Vec<_>, _>>()?;
        let answer = self.ask(Op::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, |options, queue| unsafe {
            let mut request = Vec::from_iter(
                names.iter().map(|name| sys::rd_kafka_ConfigResource_new(kind, name.as_ptr())),
            );
            sys::rd_kafka_DescribeConfigs(self.raw(), request.as_mut_ptr(), request.len(), options, queue);
            sys::rd_kafka_ConfigResource_destroy_array(request.as_mut_ptr(), request.len());
        })?;
        unsafe {
            let settings = |resource| {
                check(sys::rd_kafka_ConfigResource_error(resource))?;
                let entries = array(|count| sys::rd_kafka_ConfigResource_configs(resource, count)).iter();
                let wanted =
                    entries.filter(|&&entry| except != Some(sys::rd_kafka_ConfigEntry_source(entry)));
                let setting = |&entry| {
                    (
                        text(sys::rd_kafka_ConfigEntry_name(entry)),
                        text(sys::rd_kafka_ConfigEntry_value(entry)),
                    )
                };
                Ok(wanted.map(setting).collect())
            };
            let resources = array(|count| sys::rd_kafka_DescribeConfigs_result_resources(answer.0, count));
            Ok(resources
                .iter()
                .map(|&it| (text(sys::rd_kafka_ConfigResource_name(it)), settings(it)))
                .collect())
        }
    }

    pub fn create_topic(
        self: &Arc<Self>,
        name: &str,
        &Request { partitions, replication, ref settings }: &Request,
        validate_only: bool,
    ) -> Result<(), Fault> {
        let name = c_string(name)?;
        let settings = settings.iter().map(|(name, value)| Ok((c_string(name)?, c_string(value)?)));
        let settings = settings.collect::<Result<Vec<_>, Fault>>()?;
        let mut error_text: ErrorBuffer = [0; _];
        unsafe {
            let mut request = sys::rd_kafka_NewTopic_new(
                name.as_ptr(),
                partitions,
                replication,
                error_text.as_mut_ptr(),
                error_text.len(),
            );
            if request.is_null() {
                return Err(Fault::new(Code::InvalidArgument, text(error_text.as_ptr())));
            }
            let answer = self.ask(Op::RD_KAFKA_ADMIN_OP_CREATETOPICS, |options, queue| {
                let (text, len) = (error_text.as_mut_ptr(), error_text.len());
                sys::rd_kafka_AdminOptions_set_validate_only(options, validate_only.into(), text, len);
                for (name, value) in &settings {
                    sys::rd_kafka_NewTopic_set_config(request, name.as_ptr(), value.as_ptr());
                }
                sys::rd_kafka_CreateTopics(self.raw(), &mut request, 1, options, queue);
                sys::rd_kafka_NewTopic_destroy(request);
            })?;
            array(|count| sys::rd_kafka_CreateTopics_result_topics(answer.0, count)).iter().try_for_each(
                |&topic| {
                    check_with(
                        sys::rd_kafka_topic_result_error(topic),
                        sys::rd_kafka_topic_result_error_string(topic),
                    )
                },
            )
        }
    }

    pub fn grow_topic(self: &Arc<Self>, name: &str, partitions: usize) -> Result<(), Fault> {
        let name = c_string(name)?;
        let mut error_text: ErrorBuffer = [0; _];
        unsafe {
            let mut request = sys::rd_kafka_NewPartitions_new(
                name.as_ptr(),
                partitions,
                error_text.as_mut_ptr(),
                error_text.len(),
            );
            if request.is_null() {
                return Err(Fault::new(Code::InvalidArgument, text(error_text.as_ptr())));
            }
            let answer = self.ask(Op::RD_KAFKA_ADMIN_OP_CREATEPARTITIONS, |options, queue| {
                sys::rd_kafka_CreatePartitions(self.raw(), &mut request, 1, options, queue);
                sys::rd_kafka_NewPartitions_destroy(request);
            })?;
            for &topic in array(|count| sys::rd_kafka_CreatePartitions_result_topics(answer.0, count)) {
                check_with(
                    sys::rd_kafka_topic_result_error(topic),
                    sys::rd_kafka_topic_result_error_string(topic),
                )?;
            }
        }
        Ok(())
    }

    /// Gives up early once the client knows why no answer will come.
    pub fn check_patience(&self, asked: Instant) -> Result<(), Fault> {
        let waited = asked.elapsed();
        if waited > PATIENCE || self.observer.is_hopeless(waited) { Err(Fault::timed_out()) } else { Ok(()) }
    }

    fn ask(
        self: &Arc<Self>,
        op: Op,
        send: impl FnOnce(*mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    ) -> Result<Event, Fault> {
        let (queue, asked) = (Queue::new(self), Instant::now());
        let mut error_text: ErrorBuffer = [0; _];
        unsafe {
            let options = sys::rd_kafka_AdminOptions_new(self.raw(), op);
            sys::rd_kafka_AdminOptions_set_request_timeout(
                options,
                millis(PATIENCE),
                error_text.as_mut_ptr(),
                error_text.len(),
            );
            send(options, queue.raw);
            sys::rd_kafka_AdminOptions_destroy(options);
        }
        loop {
            if let Some(answer) = queue.poll(Duration::from_millis(500)) {
                answer.result()?;
                self.observer.note_answer();
                return Ok(answer);
            }
            self.check_patience(asked)?;
        }
    }
}

/// # Safety
/// `get` returns null, or an array that outlives `'a` and whose length it has written.
unsafe fn array<'a, T>(get: impl FnOnce(*mut usize) -> *mut *const T) -> &'a [*const T] {
    let mut count = 0;
    let start = get(&mut count);
    unsafe { items(start, count) }.unwrap_or_default()
}

unsafe fn topic_state(
    topic: *const sys::rd_kafka_TopicDescription_t,
    cluster_id: &str,
) -> Result<TopicState, Fault> {
    unsafe {
        check_borrowed(sys::rd_kafka_TopicDescription_error(topic))?;
        let id = sys::rd_kafka_TopicDescription_topic_id(topic);
        let halves =
            [sys::rd_kafka_Uuid_most_significant_bits(id), sys::rd_kafka_Uuid_least_significant_bits(id)];
        let [high, low] = halves.map(|half| u128::from(half.cast_unsigned()));
        let partitions = array(|count| sys::rd_kafka_TopicDescription_partitions(topic, count));
        let mut state = TopicState {
            id: high << 64 | low,
            cluster_id: cluster_id.to_owned(),
            led: vec![false; partitions.len()],
            leaders: BTreeSet::new(),
            replication: 1,
        };
        for &partition in partitions {
            let replicas = array(|count| sys::rd_kafka_TopicPartitionInfo_replicas(partition, count));
            state.replication = state.replication.max(replicas.len());
            if let Some(led) =
                state.led.get_mut(sys::rd_kafka_TopicPartitionInfo_partition(partition) as usize)
            {
                let leader = sys::rd_kafka_TopicPartitionInfo_leader(partition);
                *led = !leader.is_null();
                state.leaders.extend(led.then(|| sys::rd_kafka_Node_id(leader)));
            }
        }
        Ok(state)
    }
}
