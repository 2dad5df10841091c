//! All the feeds of one view. A change finds those that it concerns by its key, however many others there are.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use tallyflow_operators::ops::operator::{Edit, is_sparse};
use tallyflow_operators::value::{Key, KeyBuf, SortKey};

use super::feed::Feed;
use super::outbox::Mailer;
use super::{Match, Moment, Outbox, PageRequest, Subscribing};
use crate::data::{Result, Value};
use crate::logical::Shape;
use crate::worker::Selection;

#[derive(Default)]
pub(crate) struct Feeds {
    /// One for each set of slots that is matched. None is empty.
    routes: Vec<Route>,
    keys: KeyBuf,
}

/// The feeds that match on the same slots, by the key of the values that they match.
struct Route {
    slots: Vec<SortKey>,
    /// No list is empty.
    feeds: HashMap<Key, Vec<Feed>, RandomState>,
}

impl Feeds {
    pub fn is_empty(&self) -> bool {
        self.routes.is_empty()
    }

    fn iter(&self) -> impl Iterator<Item = &Feed> {
        self.routes.iter().flat_map(|route| route.feeds.values().flatten())
    }

    fn iter_mut(&mut self) -> impl Iterator<Item = &mut Feed> {
        self.routes.iter_mut().flat_map(|route| route.feeds.values_mut().flatten())
    }

    pub fn subscribers(&self) -> usize {
        self.iter().map(Feed::subscribers).sum()
    }

    /// The match of each feed.
    pub fn matches(&self) -> impl Iterator<Item = &Match> {
        self.iter().map(|feed| &feed.matching)
    }

    pub fn has(&self, matching: &Match, window: PageRequest, shape: &Shape) -> bool {
        let Selection { slots, key } = matching.selection(shape);
        let feeds =
            self.routes.iter().find(|route| route.slots == slots).and_then(|route| route.feeds.get(&key));
        feeds.into_iter().flatten().any(|feed| feed.is_for(matching, window))
    }

    /// The feeds of a selection. The caller must leave at least one there.
    fn at(&mut self, Selection { slots, key }: Selection) -> &mut Vec<Feed> {
        let at = match self.routes.iter().position(|route| route.slots == slots) {
            Some(at) => at,
            None => {
                self.routes.push(Route { slots, feeds: HashMap::default() });
                self.routes.len() - 1
            }
        };
        self.routes[at].feeds.entry(key).or_insert_with(|| Vec::with_capacity(1))
    }

    /// Adds a subscriber to the feed of its match and window, which is started if need be.
    pub fn subscribe(
        &mut self,
        Subscribing { matching, window, last, .. }: Subscribing,
        mailer: Mailer,
        shape: &Shape,
        outbox: &Outbox,
        moment: &mut Moment<'_>,
    ) -> Result<()> {
        let selection = matching.selection(shape);
        if !self.has(&matching, window, shape) {
            let feed = Feed::new(matching.clone(), selection.clone(), window, outbox, moment)?;
            self.at(selection.clone()).push(feed);
        }
        let feed = self.at(selection).iter_mut().find(|feed| feed.is_for(&matching, window));
        feed.expect("it is there by now").subscribe(mailer, last, moment)
    }

    /// Forgets the subscribers with this match who have gone, and returns the match of each feed that went with them.
    pub fn prune(&mut self, matching: &Match, shape: &Shape) -> Vec<Match> {
        let Selection { slots, key } = matching.selection(shape);
        let Some(route) = self.routes.iter_mut().find(|route| route.slots == slots) else {
            return Vec::new();
        };
        let Some(feeds) = route.feeds.get_mut(&key) else { return Vec::new() };
        // One pass both prunes each feed and takes out those that are left with no subscriber.
        let unheard = feeds.extract_if(.., |feed| !feed.prune());
        let ended = unheard.map(|feed| feed.matching).collect();
        if feeds.is_empty() {
            route.feeds.remove(&key);
            if is_sparse(route.feeds.len(), route.feeds.capacity()) {
                route.feeds.shrink_to_fit();
            }
            self.routes.retain(|route| !route.feeds.is_empty());
        }
        ended
    }

    /// Follows a tick. Feeds that no edit concerns are left alone, unless the scalars have moved, or there is other `news` for all.
    pub fn advance(
        &mut self,
        edits: &[Edit],
        scalars_moved: bool,
        news: bool,
        moment: &mut Moment<'_>,
    ) -> Result<()> {
        for Route { slots, feeds } in &mut self.routes {
            let mut advance = |feeds: &mut Vec<Feed>, edits: &[Edit]| {
                feeds.iter_mut().try_for_each(|feed| feed.advance(edits, scalars_moved, moment))
            };
            if slots.is_empty() {
                // These match every row, so the edits need no routing.
                for feeds in feeds.values_mut() {
                    advance(feeds, edits)?;
                }
                continue;
            }
            let mut routed = HashMap::<Key, Vec<Edit>, RandomState>::default();
            for (key, edit) in edits.iter().flat_map(|edit| edit.clone().by_key(slots, &mut self.keys)) {
                if feeds.contains_key(&key) {
                    routed.entry(key).or_default().push(edit);
                }
            }
            if scalars_moved || news {
                for (key, feeds) in feeds.iter_mut() {
                    let edits = routed.get(key).map_or(&[][..], Vec::as_slice);
                    advance(feeds, edits)?;
                }
            } else {
                for (key, edits) in &routed {
                    advance(feeds.get_mut(key).expect("it was routed"), edits)?;
                }
            }
        }
        Ok(())
    }

    /// The first half of moving to another dataflow, whose rows have this shape, while the old one can still be read.
    ///
    /// A feed that matches null ends if that column has gone, since it would then get every row. A confined one ends whatever it matches.
    pub fn leave(mut self, shape: &Shape, old_shape: &Shape, old: &mut Moment<'_>) -> Result<Feeds> {
        let mut moved = Feeds::default();
        for mut feed in self.routes.drain(..).flat_map(|route| route.feeds.into_values().flatten()) {
            let ends_it = |column: &str, value: &Value| {
                old_shape.has(column) && (feed.window.is_confined || matches!(value, Value::Null))
            };
            if feed.matching.missing(shape, ends_it).is_some() {
                continue;
            }
            let selection = feed.matching.selection(shape);
            feed.leave_for(selection.clone(), old)?;
            moved.at(selection).push(feed);
        }
        Ok(moved)
    }

    /// The second half. The difference is news for the same tick to send.
    pub fn restart(&mut self, moment: &mut Moment<'_>) -> Result<()> {
        self.iter_mut().try_for_each(|feed| feed.restart(moment))
    }
}
