//! Which downstreams a call turned to, and which of them answered well.

/// The database or one HTTP grant, for reading or for writing. A lookup that works says nothing of a write that fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target(u8);

impl Target {
    /// Further grants share these numbers.
    const HTTP_GRANTS: usize = 31;

    pub fn sql(writes: bool) -> Self {
        Self(writes.into())
    }

    pub fn http(grant: usize, writes: bool) -> Self {
        Self(2 * (1 + (grant % Self::HTTP_GRANTS) as u8) + u8::from(writes))
    }

    #[inline]
    fn for_reading(self) -> Self {
        Self(self.0 & !1)
    }

    #[inline]
    fn bit(self) -> u64 {
        1 << self.0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contacts {
    answered: u64,
    last_failed: Option<Target>,
    suspect: Option<Target>,
}

impl Contacts {
    /// For a call of which nothing more is known.
    #[inline]
    pub fn assumed() -> Self {
        Self { answered: u64::MAX, last_failed: None, suspect: Some(Target::default()) }
    }

    /// A request or statement is on its way.
    pub fn reach(&mut self, target: Target) {
        self.suspect = Some(target);
    }

    pub fn succeed(&mut self, target: Target) {
        self.answered |= target.bit() | target.for_reading().bit();
        self.suspect = self.last_failed.or(Some(target));
    }

    pub fn fail(&mut self, target: Target) {
        (self.last_failed, self.suspect) = (Some(target), Some(target));
    }

    /// The downstream that may be at fault if the call failed. `None` if it turned to none.
    #[inline]
    pub fn suspect(self) -> Option<Target> {
        self.suspect
    }

    #[inline]
    pub fn got_answer_from(self, target: Target) -> bool {
        self.answered & target.bit() != 0
    }
}
