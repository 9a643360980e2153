//! Whether a partition's log is still the one that was read.
//!
//! An unclean election can cut a log, which then grows back with other records. So nothing of a later
//! leader is believed until the log has been checked up to the furthest offset that was seen under the last one.

use weir_core::Offset;

use crate::kafka::native::Position;

#[derive(Default)]
pub struct Lineage {
    /// The latest leader whose log is known to hold all that was seen. `None` on a broker without epochs.
    leader_epoch: Option<i32>,
    furthest: Offset,
    doubt: Option<Doubt>,
}

struct Doubt {
    leader_epoch: i32,
    is_being_checked: bool,
}

impl Lineage {
    pub fn at(Position { offset, leader_epoch }: Position) -> Self {
        Self { leader_epoch, furthest: offset, doubt: None }
    }

    /// For a commit.
    pub fn leader_epoch(&self) -> Option<i32> {
        self.leader_epoch
    }

    pub fn is_in_doubt(&self) -> bool {
        self.doubt.is_some()
    }

    /// Whether what comes from this leader may be used. If not, nothing may until the log is checked.
    #[inline]
    pub fn trusts(&mut self, leader_epoch: i32) -> bool {
        if self.leader_epoch.is_some_and(|known| leader_epoch > known) {
            self.doubt.get_or_insert(Doubt { leader_epoch, is_being_checked: false });
        }
        self.doubt.is_none()
    }

    pub fn saw(&mut self, offset: Offset) {
        self.furthest = self.furthest.max(offset);
    }

    /// The position that is to be checked, if any is.
    pub fn begin_check(&mut self) -> Option<Position> {
        self.doubt.as_mut()?.is_being_checked = true;
        Some(Position { offset: self.furthest, leader_epoch: self.leader_epoch })
    }

    /// A metadata poll has found no cut. One that began before the doubt did not look for any.
    pub fn pass_check(&mut self, leader_epoch: Option<i32>) {
        if let Some(doubt) = self.doubt.take_if(|doubt| doubt.is_being_checked) {
            self.leader_epoch = leader_epoch.max(Some(doubt.leader_epoch));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_leader_is_trusted_only_after_a_check_of_all_that_was_seen() {
        let mut lineage = Lineage::at(Position { offset: Offset(10), leader_epoch: Some(2) });
        assert!(lineage.trusts(1) && lineage.trusts(2) && lineage.begin_check().is_none());
        lineage.saw(Offset(30));
        assert!(!lineage.trusts(3) && !lineage.trusts(2));

        lineage.pass_check(Some(3));
        assert_eq!((lineage.is_in_doubt(), lineage.leader_epoch()), (true, Some(2)));
        assert_eq!(lineage.begin_check(), Some(Position { offset: Offset(30), leader_epoch: Some(2) }));
        lineage.pass_check(Some(4));
        assert!(lineage.trusts(4));
    }
}
