//! A subscriber that rebuilds its view from the events alone, and holds them to the contract.

use tallyflow::{Change, Code, Subscription};

use crate::oracle::Table;
use crate::value::{Val, compare_all};

/// Subscribes again, after the event that has an id.
type Resume = Box<dyn Fn(Option<&str>) -> tallyflow::Result<Subscription>>;

pub struct Replica {
    pub subscription: Subscription,
    pub offset: usize,
    pub limit: usize,
    pub positions: bool,
    pub matching: Vec<(String, Val)>,
    /// If it has this, it loses its waiting events before each check, and resumes.
    pub resume: Option<Resume>,
    /// Whether its view may be suspended, after which it gets a snapshot again.
    pub may_be_suspended: bool,
    is_suspended: bool,
    last_id: Option<String>,
    /// Whether its view has been replaced, so that resuming may bring a snapshot.
    was_replaced: bool,
    columns: Option<Vec<String>>,
    rows: Vec<tallyflow::Row>,
    error_count: Option<u64>,
    /// What the view should have been when it was last good and last checked.
    before: Option<Vec<(Vec<Val>, Vec<Val>)>>,
}

impl Replica {
    pub fn new(
        subscription: Subscription,
        offset: usize,
        limit: usize,
        positions: bool,
        matching: Vec<(String, Val)>,
    ) -> Self {
        Replica {
            subscription,
            offset,
            limit,
            positions,
            matching,
            resume: None,
            may_be_suspended: false,
            is_suspended: false,
            last_id: None,
            was_replaced: false,
            columns: None,
            rows: Vec::new(),
            error_count: None,
            before: None,
        }
    }

    /// Applies the waiting events, and then must equal its window of `expected`.
    pub fn check(&mut self, expected: &Table, is_lazy: bool) {
        match self.resume.as_ref().map(|resume| resume(self.last_id.as_deref())) {
            Some(Ok(resumed)) => self.subscription = resumed,
            // A column that it matches may be missing, or in a new definition have another type.
            Some(Err(refusal)) => {
                let is_missing = self.matching.iter().any(|(name, _)| !expected.columns.contains(name));
                let is_fair = match refusal.code() {
                    Code::UnknownColumn => is_missing,
                    Code::WrongType => self.was_replaced && expected.matching(&self.matching).rows.is_empty(),
                    Code::MemoryLimit => self.may_be_suspended,
                    _ => false,
                };
                assert!(is_fair, "{refusal}");
            }
            None => {}
        }
        let (events, expected) =
            (Vec::from_iter(self.subscription.try_iter()), &expected.matching(&self.matching));
        events.iter().for_each(|event| self.apply(event));
        // Errors in a group that nobody has asked for need not show.
        if self.is_suspended || (is_lazy && !self.matching.is_empty() && !expected.errors.is_empty()) {
            self.before = None;
            return;
        }
        assert_eq!(
            self.error_count.is_some(),
            !expected.errors.is_empty(),
            "{events:?} {:?}",
            expected.errors
        );
        if let Some(count) = self.error_count {
            assert!(expected.errors_are_open || count == expected.errors.len() as u64);
            // A good event may have come before the failure.
            self.before.take_if(|_| events.iter().any(|event| event.errors().is_none()));
            return;
        }
        assert_eq!(self.columns.as_ref(), Some(&expected.columns));

        let window = expected.rows.iter().skip(self.offset).take(self.limit);
        let now: Vec<_> = window
            .map(|row| {
                (row.identity.clone(), Vec::from_iter(expected.columns.iter().map(|name| row.get(name))))
            })
            .collect();
        let mut wanted: Vec<_> = now.iter().map(|(_, values)| values.clone()).collect();
        self.rows.sort_by_key(tallyflow::Row::position);
        let values = |row: &tallyflow::Row| {
            Vec::from_iter(
                expected.columns.iter().map(|name| Val::from_engine(row.get(name).unwrap_or_default())),
            )
        };
        let mut held: Vec<_> = self.rows.iter().map(values).collect();
        if !self.positions {
            [&mut held, &mut wanted]
                .into_iter()
                .for_each(|rows| rows.sort_by(|left, right| compare_all(left, right)));
        }
        let equal = held.len() == wanted.len()
            && held.iter().zip(&wanted).all(|(held, wanted)| compare_all(held, wanted).is_eq());
        assert!(equal, "held {held:?}\nwanted {wanted:?}\nafter {events:?}");

        if let (Some(before), [event]) = (self.before.replace(now.clone()), &events[..])
            && event.columns().is_none()
        {
            self.require_net_change(&before, &now, event.changes());
        }
    }

    pub fn matches_null_in(&self, is_picked: impl Fn(&String) -> bool) -> bool {
        self.matching.iter().any(|(column, value)| matches!(value, Val::Null) && is_picked(column))
    }

    pub fn require_ended(&self) {
        self.subscription.try_iter().for_each(drop);
        assert!(self.subscription.recv_timeout(std::time::Duration::ZERO).is_err());
    }

    /// Identities mean something else from now on.
    pub fn view_was_replaced(&mut self) {
        (self.before, self.was_replaced) = (None, true);
    }

    /// Each identity that came is one add, each that went one remove, and each whose values changed one edit.
    fn require_net_change(
        &self,
        before: &[(Vec<Val>, Vec<Val>)],
        now: &[(Vec<Val>, Vec<Val>)],
        changes: &[Change],
    ) {
        let earlier = |identity| before.iter().find(|(known, _)| compare_all(known, identity).is_eq());
        let stayed: Vec<_> = now
            .iter()
            .filter_map(|(identity, values)| Some(compare_all(&earlier(identity)?.1, values)))
            .collect();
        let count = |wanted: fn(&Change) -> bool| changes.iter().filter(|change| wanted(change)).count();
        assert_eq!(
            count(|change| matches!(change, Change::Add { .. })),
            now.len() - stayed.len(),
            "{changes:?}"
        );
        assert_eq!(
            count(|change| matches!(change, Change::Remove { .. })),
            before.len() - stayed.len(),
            "{changes:?}"
        );
        let edits = count(|change| matches!(change, Change::Edit { old, row } if old != row));
        assert_eq!(edits, stayed.iter().filter(|order| order.is_ne()).count(), "{changes:?}");
    }

    fn apply(&mut self, event: &tallyflow::Event) {
        self.last_id = event.id().map(|id| id.to_string());
        self.is_suspended = event.errors().is_some_and(|errors| errors.first()[0].code == Code::MemoryLimit);
        assert!(self.may_be_suspended || !self.is_suspended, "{event}");
        if event.is_snapshot() && (self.may_be_suspended || (self.was_replaced && self.resume.is_some())) {
            (self.columns, self.rows, self.before) = Default::default();
        }
        let was_failed =
            std::mem::replace(&mut self.error_count, event.errors().map(|errors| errors.count())).is_some();
        if event.errors().is_some() {
            return;
        }
        assert_eq!(event.is_snapshot(), self.columns.is_none(), "{event}");
        assert!(was_failed || event.columns().is_some() || !event.changes().is_empty(), "{event}");
        assert!(
            !event.is_snapshot() || event.changes().is_sorted_by_key(|change| change.row().position()),
            "{event}"
        );
        if let Some(columns) = event.columns() {
            self.columns = Some(columns.iter().map(|column| column.name.clone()).collect());
        }
        for change in event.changes() {
            let (Change::Edit { old, .. } | Change::Remove { row: old }) = change else { continue };
            let is_old =
                |held: &tallyflow::Row| held == old && (!self.positions || held.position() == old.position());
            self.rows.swap_remove(
                self.rows.iter().position(is_old).unwrap_or_else(|| panic!("never sent: {change:?}")),
            );
            if let Change::Edit { old, row } = change {
                assert!(
                    old != row || (self.positions && old.position() != row.position()),
                    "not a change: {change:?}"
                );
            }
        }
        let arrivals = event.changes().iter().filter(|change| !matches!(change, Change::Remove { .. }));
        self.rows.extend(arrivals.map(|change| change.row().clone()));
    }
}
