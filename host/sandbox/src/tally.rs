//! What each of a pipeline's instances takes, and which calls must stop when the sum is over the budget.
//!
//! The oldest call of each plugin is never stopped. So some call always ends by its own doing: one that
//! is large finishes, and one that leaks reaches `memory` and is blamed.

use std::{
    cmp::Reverse,
    collections::HashMap,
    mem::{replace, take},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use futures_util::task::AtomicWaker;
use slab::Slab;

/// A call that has waited may have had effects, which its rerun would repeat. It is stopped before one
/// that has not only if it has grown by this many times as much.
const EFFECTS_WEIGHT: usize = 4;

#[derive(Default)]
pub(crate) struct Tally {
    instances: Slab<Instance>,
    plugins: Slab<Plugin>,
    /// Of all instances, and of results.
    bytes: usize,
    /// Of `bytes`, what ended calls have asked to publish.
    result_bytes: usize,
    /// Of `bytes`, what evicted calls are about to give back.
    leaving_bytes: usize,
    /// What the guests that compute right now could write. Most of it they will not.
    reserved_bytes: usize,
    calls: u64,
}

#[derive(Default)]
struct Plugin {
    instances: usize,
    settled_bytes: usize,
    /// The mean of that, kept from when there last were instances.
    usual_bytes: usize,
}

struct Instance {
    plugin: usize,
    bytes: usize,
    /// `bytes` before the running call.
    settled_bytes: usize,
    reserved_bytes: usize,
    /// Calls are numbered as they begin.
    call: Option<u64>,
    flags: Arc<Flags>,
}

/// What a running call and the tally tell each other without a lock.
#[derive(Default)]
pub(crate) struct Flags {
    pub has_waited: AtomicBool,
    pub is_evicted: AtomicBool,
    pub waker: AtomicWaker,
}

impl Tally {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn staying_bytes(&self) -> usize {
        self.bytes - self.leaving_bytes
    }

    pub fn promised_bytes(&self) -> usize {
        self.bytes + self.reserved_bytes
    }

    pub fn result_bytes(&self) -> usize {
        self.result_bytes
    }

    pub fn instances(&self) -> usize {
        self.instances.len()
    }

    pub fn instances_of(&self, plugin: usize) -> usize {
        self.plugins[plugin].instances
    }

    pub fn usual_bytes(&self, plugin: usize) -> usize {
        self.plugins[plugin].usual_bytes
    }

    pub fn add_plugin(&mut self) -> usize {
        self.plugins.insert(Plugin::default())
    }

    pub fn remove_plugin(&mut self, plugin: usize) {
        self.plugins.remove(plugin);
    }

    /// An instance of the usual cost.
    pub fn add_instance(&mut self, plugin: usize, flags: Arc<Flags>) -> usize {
        let Plugin { instances, settled_bytes, usual_bytes } = &mut self.plugins[plugin];
        let bytes = *usual_bytes;
        *instances += 1;
        *settled_bytes += bytes;
        self.bytes += bytes;
        let instance = Instance { plugin, bytes, settled_bytes: bytes, reserved_bytes: 0, call: None, flags };
        self.instances.insert(instance)
    }

    pub fn remove_instance(&mut self, id: usize) {
        self.set(id, 0);
        self.release(id);
        let instance = self.instances.remove(id);
        let plugin = &mut self.plugins[instance.plugin];
        plugin.instances -= 1;
        plugin.settled_bytes -= instance.settled_bytes;
    }

    pub fn set(&mut self, id: usize, bytes: usize) {
        let instance = &mut self.instances[id];
        let old = replace(&mut instance.bytes, bytes);
        self.bytes = self.bytes - old + bytes;
        if instance.flags.is_evicted.load(SeqCst) {
            self.leaving_bytes = self.leaving_bytes - old + bytes;
        }
    }

    pub fn reserve(&mut self, id: usize, bytes: usize) {
        self.instances[id].reserved_bytes += bytes;
        self.reserved_bytes += bytes;
    }

    pub fn release(&mut self, id: usize) {
        self.reserved_bytes -= take(&mut self.instances[id].reserved_bytes);
    }

    /// What the instance takes now is its usual cost, and no growth.
    pub fn settle(&mut self, id: usize) {
        let instance = &mut self.instances[id];
        let plugin = &mut self.plugins[instance.plugin];
        plugin.settled_bytes -= replace(&mut instance.settled_bytes, instance.bytes);
        plugin.settled_bytes += instance.bytes;
        plugin.usual_bytes = plugin.settled_bytes / plugin.instances;
    }

    /// An instance's first call is as old as its `init`.
    pub fn begin_call(&mut self, id: usize) {
        self.calls += 1;
        self.instances[id].call.get_or_insert(self.calls);
    }

    pub fn end_call(&mut self, id: usize) {
        let instance = &mut self.instances[id];
        instance.call = None;
        instance.flags.has_waited.store(false, SeqCst);
    }

    pub fn add_results(&mut self, bytes: usize) {
        self.result_bytes += bytes;
        self.bytes += bytes;
    }

    pub fn remove_results(&mut self, bytes: usize) {
        self.result_bytes -= bytes;
        self.bytes -= bytes;
    }

    /// Stops the calls that have grown most, until the rest fit or none is left that may be stopped.
    pub fn evict_down_to(&mut self, limit_bytes: usize) {
        if self.staying_bytes() <= limit_bytes {
            return;
        }
        let is_staying = |instance: &&Instance| !instance.flags.is_evicted.load(SeqCst);
        let staying = self.instances.iter().map(|(_, instance)| instance).filter(is_staying);
        let mut running: Vec<_> = staying.filter_map(|instance| Some((instance.call?, instance))).collect();
        let mut oldest = HashMap::new();
        for (call, instance) in &running {
            let so_far = oldest.entry(instance.plugin).or_insert(*call);
            *so_far = (*call).min(*so_far);
        }
        running.retain(|(call, instance)| oldest[&instance.plugin] != *call);
        running.sort_by_cached_key(|(call, instance)| Reverse((instance.blame(), instance.bytes, *call)));
        for (_, instance) in running {
            if self.bytes - self.leaving_bytes <= limit_bytes {
                break;
            }
            self.leaving_bytes += instance.bytes;
            instance.flags.is_evicted.store(true, SeqCst);
            instance.flags.waker.wake();
        }
    }
}

impl Instance {
    fn blame(&self) -> usize {
        let growth = self.bytes.saturating_sub(self.settled_bytes);
        if self.flags.has_waited.load(SeqCst) { growth } else { growth * EFFECTS_WEIGHT }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of calls given oldest first as plugin, bytes before, growth and whether it has waited: those stopped.
    fn evicted(limit_bytes: usize, calls: &[(usize, usize, usize, bool)]) -> Vec<usize> {
        let mut tally = Tally::default();
        let plugins = [tally.add_plugin(), tally.add_plugin()];
        for &(plugin, before, growth, has_waited) in calls {
            let flags = Flags { has_waited: has_waited.into(), ..Flags::default() };
            let id = tally.add_instance(plugins[plugin], Arc::new(flags));
            tally.set(id, before);
            tally.settle(id);
            tally.begin_call(id);
            tally.set(id, before + growth);
        }
        // The second time, enough is on its way out.
        (0..2).for_each(|_| tally.evict_down_to(limit_bytes));
        (0..calls.len()).filter(|id| tally.instances[*id].flags.is_evicted.load(SeqCst)).collect()
    }

    #[test]
    fn the_largest_growers_are_stopped_and_no_more_than_needed() {
        let calls = [(0, 1, 0, true), (0, 50, 1, true), (0, 1, 30, true), (0, 1, 20, true)];
        assert_eq!(evicted(104, &calls), [0; 0]);
        assert_eq!(evicted(103, &calls), [2]);
        assert_eq!(evicted(60, &calls), [2, 3]);
    }

    #[test]
    fn a_call_that_may_have_had_effects_is_stopped_only_if_it_has_grown_far_more() {
        assert_eq!(evicted(30, &[(0, 0, 0, true), (0, 0, 30, true), (0, 0, 10, false)]), [2]);
        assert_eq!(evicted(30, &[(0, 0, 0, true), (0, 0, 30, true), (0, 0, 5, false)]), [1]);
    }

    #[test]
    fn the_oldest_call_of_each_plugin_is_never_stopped() {
        assert_eq!(
            evicted(1, &[(0, 1, 90, false), (0, 1, 0, true), (1, 1, 50, false), (1, 1, 0, true)]),
            [1, 3]
        );
    }
}
