//! All the publishers of one view. A change finds those that it concerns by its key, however many others there are.

use std::collections::{BTreeSet, HashMap};

use foldhash::fast::RandomState;
use tallyflow_operators::ops::operator::{Edit, is_sparse};
use tallyflow_operators::value::{Key, KeyBuf, SortKey};

use super::outbox::EventSender;
use super::publisher::{Publisher, Succession};
use super::{Match, Moment, Outbox, PageRequest, Subscribing};
use crate::data::{Error, Result, Value};
use crate::logical::Shape;
use crate::physical::Watched;
use crate::worker::Selection;

#[derive(Default)]
pub(crate) struct Publishers {
    /// One for each set of slots that is matched. None is empty.
    routes: Vec<KeyedPublishers>,
    /// The matches of the publishers that are no longer worth keeping for their parked subscribers.
    pub wasted: Vec<Match>,
    keys: KeyBuf,
}

/// The publishers that match on the same slots, by the key of the values that they match.
struct KeyedPublishers {
    slots: Vec<SortKey>,
    /// No list is empty.
    publishers: HashMap<Key, Vec<Publisher>, RandomState>,
}

impl Publishers {
    pub fn is_empty(&self) -> bool {
        self.routes.is_empty()
    }

    fn iter(&self) -> impl Iterator<Item = &Publisher> {
        self.routes.iter().flat_map(|route| route.publishers.values().flatten())
    }

    fn iter_mut(&mut self) -> impl Iterator<Item = &mut Publisher> {
        self.routes.iter_mut().flat_map(|route| route.publishers.values_mut().flatten())
    }

    pub fn subscribers(&self) -> usize {
        self.iter().map(Publisher::subscribers).sum()
    }

    /// The version of the earliest event that any subscriber has yet to take.
    pub fn first_waiting(&self) -> Option<u64> {
        self.iter().filter_map(Publisher::first_waiting).min()
    }

    /// How much of the view they watch.
    pub fn watched(&self, shape: &Shape) -> Watched {
        let rows = self.iter().map(|publisher| publisher.matching.most_rows(publisher.window.limit, shape));
        rows.fold(Watched::default(), Watched::and_page)
    }

    /// The match of each publisher.
    pub fn matches(&self) -> impl Iterator<Item = &Match> {
        self.iter().map(|publisher| &publisher.matching)
    }

    /// The columns that any of them matches.
    pub fn columns(&self) -> BTreeSet<&String> {
        self.matches().flat_map(|matching| matching.0.keys()).collect()
    }

    /// The sets of slots by which they would need rows of this shape to be indexed.
    pub fn indexes(&self, shape: &Shape) -> Vec<Vec<SortKey>> {
        let mut indexes = Vec::new();
        for Publisher { matching, window, .. } in self.iter() {
            if let Some(slots) = matching.index(!window.is_whole(), shape)
                && !indexes.contains(&slots)
            {
                indexes.push(slots);
            }
        }
        indexes
    }

    pub fn has(&self, matching: &Match, window: PageRequest, shape: &Shape) -> bool {
        self.find(matching, window, shape).is_some()
    }

    /// Whether a new subscriber could carry on from its last event, and so needs no snapshot.
    pub fn can_resume(&self, asked: &Subscribing, shape: &Shape, version: u64) -> bool {
        let publisher = self.find(&asked.matching, asked.window, shape);
        publisher.zip(asked.last).is_some_and(|(publisher, last)| publisher.can_resume(last, version))
    }

    fn find(&self, matching: &Match, window: PageRequest, shape: &Shape) -> Option<&Publisher> {
        let Selection { slots, key } = matching.selection(shape);
        let publishers = self
            .routes
            .iter()
            .find(|route| route.slots == slots)
            .and_then(|route| route.publishers.get(&key));
        publishers.into_iter().flatten().find(|publisher| publisher.is_for(matching, window))
    }

    /// The publishers of a selection. The caller must leave at least one there.
    fn at(&mut self, Selection { slots, key }: Selection) -> &mut Vec<Publisher> {
        let at = match self.routes.iter().position(|route| route.slots == slots) {
            Some(at) => at,
            None => {
                self.routes.push(KeyedPublishers { slots, publishers: HashMap::default() });
                self.routes.len() - 1
            }
        };
        self.routes[at].publishers.entry(key).or_insert_with(|| Vec::with_capacity(1))
    }

    /// Adds a subscriber to the publisher of its match and window, which is started if need be.
    pub fn subscribe(
        &mut self,
        asked: Subscribing,
        sender: EventSender,
        shape: &Shape,
        outbox: &Outbox,
        moment: &mut Moment<'_>,
    ) -> Result<()> {
        let Subscribing { matching, window, .. } = &asked;
        let selection = matching.selection(shape);
        if !self.has(matching, *window, shape) {
            let publisher = Publisher::new(matching.clone(), selection.clone(), *window, outbox, moment)?;
            self.at(selection.clone()).push(publisher);
        }
        let publisher = self.at(selection).iter_mut().find(|publisher| publisher.is_for(matching, *window));
        publisher.expect("it is there by now").subscribe(sender, asked, moment)
    }

    /// Forgets the subscribers with this match who have gone, and returns the match of each publisher that went with them.
    pub fn prune(&mut self, matching: &Match, shape: &Shape) -> Vec<Match> {
        let Selection { slots, key } = matching.selection(shape);
        let Some(route) = self.routes.iter_mut().find(|route| route.slots == slots) else {
            return Vec::new();
        };
        let Some(publishers) = route.publishers.get_mut(&key) else { return Vec::new() };
        // One pass both prunes each publisher and takes out those that are left with no subscriber.
        let unheard = publishers.extract_if(.., |publisher| !publisher.prune());
        let ended = unheard.map(|publisher| publisher.matching).collect();
        if publishers.is_empty() {
            route.publishers.remove(&key);
            if is_sparse(route.publishers.len(), route.publishers.capacity()) {
                route.publishers.shrink_to_fit();
            }
            self.routes.retain(|route| !route.publishers.is_empty());
        }
        ended
    }

    /// Follows a tick. Publishers that no edit concerns are left alone, unless the scalars have moved, or there is other `news` for all.
    pub fn advance(
        &mut self,
        edits: &[Edit],
        scalars_moved: bool,
        news: bool,
        moment: &mut Moment<'_>,
    ) -> Result<()> {
        for KeyedPublishers { slots, publishers } in &mut self.routes {
            let mut advance = |publishers: &mut Vec<Publisher>, edits: &[Edit]| {
                for publisher in publishers {
                    publisher.advance(edits, scalars_moved, moment)?;
                    if publisher.is_wasted() {
                        self.wasted.push(publisher.matching.clone());
                    }
                }
                Ok::<_, Error>(())
            };
            if slots.is_empty() {
                // These match every row, so the edits need no routing.
                for publishers in publishers.values_mut() {
                    advance(publishers, edits)?;
                }
                continue;
            }
            let mut routed = HashMap::<Key, Vec<Edit>, RandomState>::default();
            for (key, edit) in edits.iter().flat_map(|edit| edit.clone().by_key(slots, &mut self.keys)) {
                if publishers.contains_key(&key) {
                    routed.entry(key).or_default().push(edit);
                }
            }
            if scalars_moved || news {
                for (key, publishers) in publishers.iter_mut() {
                    let edits = routed.get(key).map_or(&[][..], Vec::as_slice);
                    advance(publishers, edits)?;
                }
            } else {
                for (key, edits) in &routed {
                    advance(publishers.get_mut(key).expect("it was routed"), edits)?;
                }
            }
        }
        Ok(())
    }

    /// The first half of moving to another dataflow, whose rows have this shape, while the old one can still be read.
    ///
    /// A publisher that matches null ends if that column has gone, since it would then get every row. A confined one ends whatever it matches.
    pub fn leave(
        mut self,
        shape: &Shape,
        old_shape: &Shape,
        succession: Succession,
        old: &mut Moment<'_>,
    ) -> Result<Publishers> {
        let mut moved = Publishers::default();
        for mut publisher in self.routes.drain(..).flat_map(|route| route.publishers.into_values().flatten())
        {
            let ends_it = |column: &str, value: &Value| {
                old_shape.has(column) && (publisher.window.is_confined || matches!(value, Value::Null))
            };
            if publisher.matching.missing(shape, ends_it).is_some() {
                continue;
            }
            let selection = publisher.matching.selection(shape);
            publisher.leave_for(selection.clone(), succession, old)?;
            moved.at(selection).push(publisher);
        }
        Ok(moved)
    }

    /// Follows a view that is suspended.
    pub fn suspend(&mut self, moment: &mut Moment<'_>) -> Result<()> {
        self.iter_mut().try_for_each(|publisher| publisher.suspend(moment))
    }

    /// The second half. The difference is news for the same tick to send.
    pub fn restart(&mut self, moment: &mut Moment<'_>) -> Result<()> {
        self.iter_mut().try_for_each(|publisher| publisher.restart(moment))
    }
}
