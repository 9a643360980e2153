//! Finds the best topic that a cluster's create-topic policy allows.
//!
//! A refusal names its cause only in words of the policy's own, so requests are tried instead: first for
//! any that passes, then for a better value of one thing at a time. One that passes counts against
//! the quota on new partitions, so those are few, and ask for one partition where they can.

use std::{
    collections::{BTreeMap, HashMap},
    iter,
};

use super::fault::{Code, Fault};
use crate::NewTopic;

pub const CLEANUP_POLICY: &str = "cleanup.policy";
pub const MAX_MESSAGE_BYTES: &str = "max.message.bytes";
pub const MIN_INSYNC_REPLICAS: &str = "min.insync.replicas";
pub const RETENTION_BYTES: &str = "retention.bytes";
pub const RETENTION_MS: &str = "retention.ms";

const BROKER_DEFAULT: i32 = -1;
const UNLIMITED: i64 = -1;
const USUAL_MESSAGE_BYTES: i64 = 1_048_588;
const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;
/// Where caps on retention tend to lie.
const DAYS: [i64; 20] = [3650, 1825, 1095, 730, 365, 180, 90, 60, 45, 30, 28, 21, 15, 14, 10, 7, 5, 3, 2, 1];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub partitions: i32,
    pub replication: i32,
    pub settings: BTreeMap<&'static str, String>,
}

/// A topic that the cluster has, and whose values its policy is likely to allow.
#[derive(Default)]
pub struct Model {
    pub partitions: i32,
    pub settings: HashMap<String, String>,
}

/// `None` leaves a setting to the cluster.
type Value = Option<String>;

struct Setting {
    name: &'static str,
    best_first: Vec<Value>,
    likeliest_first: Vec<Value>,
}

impl Request {
    fn with(mut self, name: &'static str, value: &Value) -> Self {
        match value {
            Some(value) => self.settings.insert(name, value.clone()),
            None => self.settings.remove(name),
        };
        self
    }
}

/// `validate` asks the cluster, and creates nothing. If nothing passes, the fault is that of the topic as wanted.
pub fn best_allowed(
    topic: &NewTopic,
    model: &Model,
    mut validate: impl FnMut(&Request) -> Result<(), Fault>,
) -> Result<Request, Fault> {
    let settings = settings(topic, model);
    let (partitions, replication) = (topic.partitions.cast_signed(), topic.replication.cast_signed());
    let bare = Request { partitions, replication, ..Request::default() };
    let wanted = settings.iter().fold(bare, |request, it| request.with(it.name, &it.best_first[0]));
    let refusal = match validate(&wanted) {
        Err(fault) if is_rule(&fault) => fault,
        answer => return answer.map(|()| wanted),
    };
    let mut passes = |request: &Request| match validate(request) {
        Ok(()) => Ok(true),
        Err(fault) if is_rule(&fault) => Ok(false),
        // For the replicas that are wanted it means that brokers are down, which is no reason to take fewer.
        Err(fault) if fault.code == Code::InvalidReplicationFactor && request.replication != replication => {
            Ok(false)
        }
        Err(fault) => Err(fault),
    };

    let counts =
        distinct([1, partitions, model.partitions, BROKER_DEFAULT].into_iter().filter(|it| *it != 0));
    let mut likely = Vec::new();
    for request in likely_settings(&settings) {
        for replication in distinct([replication, 3, BROKER_DEFAULT]) {
            likely.extend(counts.iter().map(|&partitions| Request {
                partitions,
                replication,
                ..request.clone()
            }));
        }
    }
    let mut best = first_that(&mut passes, likely.into_iter())?.ok_or(refusal)?;

    for Setting { name, best_first, .. } in &settings {
        let better = best_first.iter().map(|value| best.clone().with(name, value));
        best = first_that(&mut passes, better.take_while(|it| *it != best))?.unwrap_or(best);
    }
    let halves = iter::successors(Some(partitions), |count| Some(count / 2).filter(|half| *half > 0));
    let better = halves.map(|partitions| Request { partitions, ..best.clone() });
    Ok(first_that(&mut passes, better.take_while(|it| *it != best))?.unwrap_or(best))
}

fn is_rule(fault: &Fault) -> bool {
    use Code::*;
    matches!(fault.code, PolicyViolation | InvalidConfig | InvalidPartitions | InvalidRequest)
}

fn first_that(
    passes: &mut impl FnMut(&Request) -> Result<bool, Fault>,
    requests: impl Iterator<Item = Request>,
) -> Result<Option<Request>, Fault> {
    for request in requests {
        if passes(&request)? {
            return Ok(Some(request));
        }
    }
    Ok(None)
}

/// All at their likeliest, none at all, and then either of those with one setting changed.
fn likely_settings(settings: &[Setting]) -> Vec<Request> {
    let all = settings.iter().fold(Request::default(), |all, it| all.with(it.name, &it.likeliest_first[0]));
    let mut likely = vec![all.clone(), Request::default()];
    for base in [all, Request::default()] {
        for Setting { name, likeliest_first, .. } in settings {
            likely.extend(likeliest_first.iter().map(|value| base.clone().with(name, value)));
        }
    }
    distinct(likely)
}

fn settings(topic: &NewTopic, model: &Model) -> [Setting; 5] {
    let of_model = |name: &str| model.settings.get(name)?.parse::<i64>().ok();
    let setting = |name, best_first: Vec<Option<i64>>, likeliest_first: &[Option<i64>]| {
        let texts = |values: &[Option<i64>]| distinct(values.iter().map(|it| it.map(|it| it.to_string())));
        Setting { name, best_first: texts(&best_first), likeliest_first: texts(likeliest_first) }
    };
    // From what is wanted down through the steps and the model's value.
    let descending = |name, wanted: i64, steps: Vec<i64>| {
        let is_less = |step: &i64| *step > 0 && (*step < wanted || wanted == UNLIMITED);
        let mut steps: Vec<_> = steps.into_iter().chain(of_model(name)).filter(is_less).collect();
        steps.sort_unstable_by(|one, other| other.cmp(one));
        iter::once(wanted).chain(steps).map(Some).chain([None]).collect()
    };

    let delete = vec![Some("delete".to_owned()), None];
    let in_sync = of_model(MIN_INSYNC_REPLICAS);
    let in_sync = [in_sync, in_sync.map(|count| count.min(2)), None, Some(2)];
    let bytes = topic.max_record_bytes.min(i32::MAX as usize) as i64;
    let likely_bytes = of_model(MAX_MESSAGE_BYTES).unwrap_or(USUAL_MESSAGE_BYTES).min(bytes);
    let byte_steps = (1..=64).map(|mebibytes| mebibytes << 20).chain([USUAL_MESSAGE_BYTES]).collect();
    let keep = topic.retention.map_or(UNLIMITED, |keep| keep.as_millis().try_into().unwrap_or(UNLIMITED));
    let limits = [Some(keep), of_model(RETENTION_MS), Some(7 * DAY_MS)];
    let likely_keep = limits.into_iter().flatten().filter(|limit| *limit > 0).min();
    let keep_steps = DAYS.map(|days| days * DAY_MS).into_iter().chain([12 * HOUR_MS, HOUR_MS]).collect();
    let size_steps = (27..=40).map(|power| 1 << power).collect();
    [
        Setting { name: CLEANUP_POLICY, best_first: delete.clone(), likeliest_first: delete },
        setting(MIN_INSYNC_REPLICAS, in_sync.to_vec(), &in_sync),
        setting(
            MAX_MESSAGE_BYTES,
            descending(MAX_MESSAGE_BYTES, bytes, byte_steps),
            &[Some(likely_bytes), None],
        ),
        setting(RETENTION_MS, descending(RETENTION_MS, keep, keep_steps), &[likely_keep, None, Some(DAY_MS)]),
        setting(
            RETENTION_BYTES,
            descending(RETENTION_BYTES, UNLIMITED, size_steps),
            &[None, of_model(RETENTION_BYTES), Some(1 << 30)],
        ),
    ]
}

fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(request: &Request, name: &str) -> Option<i64> {
        request.settings.get(name).map(|value| value.parse().unwrap())
    }

    fn topic() -> NewTopic {
        NewTopic { partitions: 12, replication: 2, max_record_bytes: 17 << 20, ..NewTopic::default() }
    }

    /// With the partitions that the requests which passed have asked for.
    fn under(allows: impl Fn(&Request) -> bool) -> (Result<Request, Fault>, i32) {
        let model = Model { partitions: 12, settings: [(MIN_INSYNC_REPLICAS.into(), "1".into())].into() };
        let mut charged = 0;
        let best = best_allowed(&topic(), &model, |request| {
            charged += if allows(request) { request.partitions } else { 0 };
            allows(request).then_some(()).ok_or(Fault::new(Code::PolicyViolation, "no"))
        });
        (best, charged)
    }

    #[test]
    fn caps_are_met_and_the_rest_is_as_wanted() {
        let (best, charged) = under(|request| {
            number(request, MAX_MESSAGE_BYTES) <= Some(8 << 20)
                && number(request, RETENTION_MS).is_some_and(|keep| (1..=14 * DAY_MS).contains(&keep))
        });
        let best = best.unwrap();
        let values = [MAX_MESSAGE_BYTES, RETENTION_MS, RETENTION_BYTES, MIN_INSYNC_REPLICAS];
        assert_eq!(values.map(|name| number(&best, name).unwrap()), [8 << 20, 14 * DAY_MS, UNLIMITED, 1]);
        assert_eq!((best.partitions, best.replication, charged), (12, 2, 16));
    }

    #[test]
    fn demands_are_met_together() {
        let (best, _) = under(|request| {
            (request.replication, number(request, MIN_INSYNC_REPLICAS)) == (3, Some(2))
                && (1..=8).contains(&request.partitions)
                && !request.settings.contains_key(RETENTION_BYTES)
        });
        let best = best.unwrap();
        assert_eq!((best.partitions, best.replication, number(&best, RETENTION_MS)), (6, 3, Some(UNLIMITED)));
    }

    #[test]
    fn every_set_of_forbidden_settings_is_left_out_and_no_other() {
        let names = [CLEANUP_POLICY, MAX_MESSAGE_BYTES, MIN_INSYNC_REPLICAS, RETENTION_BYTES, RETENTION_MS];
        for set in 0..32 {
            let allowed = Vec::from_iter((0..5).filter(|bit| set >> bit & 1 == 1).map(|bit| names[bit]));
            let (best, _) = under(|request| request.settings.keys().all(|name| allowed.contains(name)));
            assert_eq!(Vec::from_iter(best.unwrap().settings.into_keys()), allowed);
        }
    }

    #[test]
    fn a_policy_that_allows_nothing_is_the_answer() {
        assert_eq!(under(|_| false).0.unwrap_err().code, Code::PolicyViolation);
    }

    #[test]
    fn a_broker_that_is_down_costs_no_replica() {
        let best = best_allowed(&topic(), &Model::default(), |request| match request.replication {
            _ if request.settings.contains_key(RETENTION_BYTES) => Err(Fault::new(Code::InvalidConfig, "no")),
            BROKER_DEFAULT => Ok(()),
            _ => Err(Fault::new(Code::InvalidReplicationFactor, "too few brokers")),
        });
        assert_eq!(best.unwrap_err().code, Code::InvalidReplicationFactor);
    }
}
