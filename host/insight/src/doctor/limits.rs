//! What keeps the backlog of working hosts from clearing.

use weir_engine::{Limit, Ordering};

use super::{Case, Cause, Finding, failures::blocks_lane, flow_in_words, place};
use crate::HostView;

const SURGE: f64 = 1.5;
const HOT_SHARE_OF_LAG: f64 = 0.8;
const QUEUEING: f64 = 0.5;
/// A wait for a connection that is worth telling even without a backlog, or with one that will clear.
const VERY_LONG_POOL_WAIT_MS: f64 = 500.0;

impl Case<'_> {
    pub(super) fn limits(&self) -> Vec<Finding> {
        let will_clear = self.outlook.is_some_and(|outlook| outlook.within_sla && outlook.within_retention)
            && self.group.net_drain_per_second > 0.0;
        let findings = if self.behind().next().is_none() {
            // Shedding keeps the backlog short, and has a reason all the same.
            vec![self.slow_downstream(), self.sql_pool(VERY_LONG_POOL_WAIT_MS)]
        } else if will_clear && self.held_by_rate().any(|host| host.figures.rate_is_automatic) {
            // Nobody planned what an automatic rate holds back.
            vec![self.slow_downstream(), self.rate_limit()]
        } else if will_clear {
            let others = [self.sql_pool(VERY_LONG_POOL_WAIT_MS), self.noisy_tenant()];
            let planned = self.planned_backlog().filter(|_| others.iter().all(Option::is_none));
            let rate = self.rate_limit().map(|finding| Finding {
                what_to_do: "Nothing: the backlog clears at this rate.".to_owned(),
                action: None,
                ..finding
            });
            others.into_iter().chain([planned, rate]).collect()
        } else if let Some(finding) = self.tenant_rate() {
            vec![Some(finding)]
        } else {
            self.lasting_limits()
        };
        findings.into_iter().flatten().collect()
    }

    /// A surge or a scale-out says why it shows now, and the limit that it meets says what to do.
    fn lasting_limits(&self) -> Vec<Option<Finding>> {
        let shapes = [
            self.slow_downstream(),
            self.sql_pool(0.0),
            self.hot_key(),
            self.noisy_tenant(),
            self.hot_partition(),
        ];
        // The limiter shows where the downstream's capacity ends, and not why that is no longer enough.
        let limiter = self.limiter().filter(|_| shapes[..2].iter().all(Option::is_none));
        let capacities = [self.rate_limit(), self.cpu(), limiter, self.ceiling()];
        let limit = shapes.iter().chain(&capacities).flatten().next();
        let (scaled_out, surge) = (self.scaled_out(limit), self.surge(limit));
        let is_own_doing = shapes.iter().chain([&surge]).chain(&capacities[..2]).all(Option::is_none);
        if is_own_doing && self.is_trying_fewer_calls() {
            return Vec::new();
        }
        [scaled_out].into_iter().chain(shapes).chain([surge]).chain(capacities).collect()
    }

    /// The backlog may end with the limiter's trial.
    pub(super) fn is_trying_fewer_calls(&self) -> bool {
        self.behind().all(|host| host.figures.calls.has_tried_fewer && !host.figures.overloaded)
    }

    fn planned_backlog(&self) -> Option<Finding> {
        let falls = format!("the lag falls by {:.1}/s", self.group.net_drain_per_second);
        Finding::of(Cause::PlannedBacklog, [flow_in_words(self.group), falls], "Nothing: let it drain.")
    }

    fn scaled_out(&self, limit: Option<&Finding>) -> Option<Finding> {
        self.outlook.filter(|outlook| outlook.never_clears && self.advice.scaled_out_recently)?;
        let gained =
            format!("the group has lately grown to {} hosts, and the lag still grows", self.group.hosts);
        let remedy = limit.map_or(("Hold the producers back.".to_owned(), None), Finding::remedy);
        Finding::with_remedy(Cause::ScaledOutAndLagging, [gained, flow_in_words(self.group)], remedy)
    }

    fn slow_downstream(&self) -> Option<Finding> {
        let is_pressed = |host: &&HostView| {
            let rates = &host.figures.diversions;
            (self.outlook.is_some() && host.figures.is_behind())
                || rates.shed_per_second + rates.deferred_per_second > 0.0
        };
        let evidence =
            self.working().filter(is_pressed).filter(|host| !host.is_cpu_bound()).flat_map(|host| {
                host.downstream_strain().into_iter().map(|sign| format!("on {}, {sign}", host.name))
            });
        Finding::with_remedy(Cause::SlowDownstream, evidence, self.relieve_downstream())
    }

    fn limiter(&self) -> Option<Finding> {
        let evidence = self.behind().filter(|host| host.is_held_by_limiter() && !host.is_cpu_bound()).map(|host| {
            let (name, limit, ceiling) = (&host.name, host.status.limit, host.concurrency);
            format!("on {name}, the limiter holds at {limit} of {ceiling} calls, since more were slower or failed")
        });
        Finding::with_remedy(Cause::SlowDownstream, evidence, self.relieve_downstream())
    }

    fn sql_pool(&self, least_wait_ms: f64) -> Option<Finding> {
        let hosts = self.working().filter(|host| least_wait_ms > 0.0 || host.figures.is_behind());
        let evidence = hosts.filter_map(|host| {
            let pool = host.crowded_sql_pool().filter(|pool| pool.wait_ms >= least_wait_ms)?;
            Some(format!(
                "on {}, a call waits {:.0} ms for one of {} SQL connections",
                host.name, pool.wait_ms, pool.max
            ))
        });
        let what_to_do = "If the database has connections and CPU to spare, raise `allow.sql.pool_max` and reload. \
                          Otherwise make the statements faster. More concurrency will not help.";
        Finding::of(Cause::SqlPool, evidence, what_to_do)
    }

    /// Calls are free, and most of the window waits for its turn in a lane.
    fn held_by_order(&self, host: &HostView) -> bool {
        let figures = &host.figures;
        let is_one_lane = figures.hot_lane.as_ref().is_some_and(|lane| lane.messages * 4 > figures.held * 3);
        let has_free_calls = figures.calls.queueing < QUEUEING || (is_one_lane && host.status.limit > 1);
        has_free_calls && figures.blocked * 2 > figures.held && !blocks_lane(host)
    }

    fn hot_key(&self) -> Option<Finding> {
        // Keys that wait for retries look busy too.
        let is_hot = |host: &&HostView| {
            host.figures.ordering == Ordering::Key && self.held_by_order(host) && !host.waits_for_retries()
        };
        let evidence = self.behind().filter(is_hot).map(|host| {
            let (figures, name) = (&host.figures, &host.name);
            let which = figures.hot_lane.as_ref().map_or_else(
                || format!("there are only {} keys", figures.held.saturating_sub(figures.blocked)),
                |lane| {
                    let place = place(&lane.topic, lane.partition);
                    format!("one key, that of {place} at offset {}, has {}", lane.offset, lane.messages)
                },
            );
            let (blocked, held) = (figures.blocked, figures.held);
            format!("{name} has free calls, but {blocked} of its {held} messages wait for their key's turn: {which}")
        });
        Finding::with_remedy(Cause::HotKey, evidence, self.spread_keys())
    }

    fn noisy_tenant(&self) -> Option<Finding> {
        let noisy =
            || self.behind().filter_map(|host| Some((&host.name, host.figures.noisy_tenant.as_ref()?)));
        let remedy = self.take_turns(&noisy().next()?.1.field);
        let evidence = noisy().map(|(name, tenant)| {
            format!(
                "on {name}, {:.0}% of the waiting messages have one value in {}",
                tenant.share * 100.0,
                tenant.field
            )
        });
        Finding::with_remedy(Cause::NoisyTenant, evidence, remedy)
    }

    fn hot_partition(&self) -> Option<Finding> {
        let group = self.group;
        let is_in_order =
            |host: &HostView| host.figures.ordering == Ordering::Partition && self.held_by_order(host);
        let evidence = self.behind().filter_map(|host| {
            let worst = host.figures.partitions.first()?;
            let share = worst.flow.lag as f64 / group.lag? as f64;
            // A partition that gets no more than its share lags for another reason.
            let is_busiest =
                worst.flow.produced_per_second * group.partitions as f64 > SURGE * group.produced_per_second;
            // Its host's calls serve all its partitions alike, so skew costs only where others stand idle.
            let others_idle = group.hosts > 1 || host.figures.calls.queueing < QUEUEING;
            let is_one_lane = blocks_lane(host) || self.held_by_order(host);
            let skewed = is_busiest && share >= HOT_SHARE_OF_LAG && others_idle && !is_one_lane;
            let order = if is_in_order(host) { ", and runs one message at a time" } else { "" };
            (skewed || is_in_order(host)).then(|| {
                format!(
                    "{} has {:.0}% of the lag, gets {:.1}/s of {:.1}/s{order}",
                    place(&worst.topic, worst.partition),
                    share * 100.0,
                    worst.flow.produced_per_second,
                    group.produced_per_second
                )
            })
        });
        let spread = "One partition has one host. Have the producers spread their keys over the partitions.";
        let (more, action) = match self.ceiling() {
            _ if self.behind().any(is_in_order) => (
                "If only each key's order matters, `ordering = \"key\"` runs many keys at once.".to_owned(),
                None,
            ),
            ceiling => ceiling.as_ref().map(Finding::remedy).unwrap_or_default(),
        };
        Finding::with_remedy(
            Cause::HotPartition,
            evidence,
            (format!("{spread} {more}").trim_end().to_owned(), action),
        )
    }

    pub(super) fn idle_hosts(&self) -> Option<Finding> {
        let (hosts, partitions) = (self.group.hosts, self.group.partitions);
        let evidence = (hosts > partitions && partitions > 0)
            .then(|| format!("there are {hosts} hosts, and partitions for only {partitions}"));
        Finding::of(Cause::MoreHostsThanPartitions, evidence, "Nothing: they stand by, and add no speed.")
    }

    fn surge(&self, limit: Option<&Finding>) -> Option<Finding> {
        let (group, usual) = (self.group, self.group.usual_produced_per_second?);
        let produced = group.produced_per_second;
        let evidence = (produced > usual * SURGE && group.net_drain_per_second <= 0.0).then(|| {
            [format!("{produced:.1}/s are produced, and usually {usual:.1}/s"), flow_in_words(group)]
        });
        let remedy =
            limit.map_or(("If it lasts, hold the producers back.".to_owned(), None), Finding::remedy);
        Finding::with_remedy(Cause::ProducerSurge, evidence?, remedy)
    }

    fn held_by_rate(&self) -> impl Iterator<Item = &HostView> {
        self.behind().filter(|host| host.figures.calls.limited_by == Limit::Rate)
    }

    /// Calls are free, so nothing else is the limit.
    fn tenant_rate(&self) -> Option<Finding> {
        let held = self
            .behind()
            .filter(|host| host.figures.has_tenant_at_its_rate && host.figures.calls.queueing < QUEUEING);
        let evidence =
            held.map(|host| format!("{} has free calls, but a tenant has used up its rate", host.name));
        let what_to_do = "See in `weir status --details` which tenant waits. If that is not wanted, raise `fair.rate` or \
                          its entry in `fair.rates`. If it has no name, no message has the field in `fair.by`.";
        Finding::of(Cause::RateLimit, evidence, what_to_do)
    }

    fn rate_limit(&self) -> Option<Finding> {
        let rates = || self.held_by_rate().filter_map(|host| Some((&host.name, host.status.rate_limit?)));
        let is_automatic = self.held_by_rate().any(|host| host.figures.rate_is_automatic);
        let (kind, first) = match is_automatic {
            true => ("an automatic rate", "See in `weir journal` why it stands there. "),
            false => ("a rate limit", ""),
        };
        let evidence = rates().map(|(name, rate)| format!("{name} is held by {kind} of {rate:.1}/s"));
        let (words, action) = self.raise_rate(rates().next()?.1);
        Finding::with_remedy(Cause::RateLimit, evidence, (format!("{first}{words}"), action))
    }

    fn cpu(&self) -> Option<Finding> {
        let evidence = self.behind().filter(|host| host.is_cpu_bound()).map(|host| {
            let calls = &host.figures.calls;
            format!(
                "{} uses {:.0}% of its cores; a call computes for {:.1} ms and waits {:.1} ms for the downstream",
                host.name,
                host.status.cpu * 100.0,
                calls.mean_computing_ms,
                calls.mean_downstream_ms
            )
        });
        let hosts = match self.group.partitions {
            _ if self.group.hosts_share_queues() => ", or hosts".to_owned(),
            most if most > self.group.hosts => format!(", or hosts up to {most}"),
            _ => String::new(),
        };
        let what_to_do =
            format!("Add cores{hosts}, or swap in a lighter handler. More concurrency will not help.");
        Finding::of(Cause::Cpu, evidence, what_to_do)
    }

    fn ceiling(&self) -> Option<Finding> {
        let is_full = |host: &&HostView| {
            host.figures.calls.queueing >= QUEUEING
                && matches!(host.figures.calls.limited_by, Limit::Ceiling | Limit::Limiter)
                && !host.is_cpu_bound()
        };
        let evidence =
            self.behind().filter(is_full).filter(|_| !self.group.downstream_is_limit).map(|host| {
                let (name, calls) = (&host.name, &host.figures.calls);
                let doubt = match calls.usual_downstream_ms {
                    None => "; it has not seen yet how long they usually take",
                    Some(_) => "",
                };
                format!(
                    "messages queue for all {} calls of {name}, whose p95 is {:.0} ms{doubt}",
                    host.affordable_calls.unwrap_or(host.concurrency),
                    calls.handler.p95_ms
                )
            });
        let is_short_of_memory = self.behind().any(|host| host.affordable_calls.is_some());
        let cause = if is_short_of_memory { Cause::MemoryBudget } else { Cause::ConcurrencyCeiling };
        Finding::with_remedy(cause, evidence, self.raise_concurrency())
    }
}
