//! What a step of a final view may lack, and the remedy for each.

#[derive(Clone, Copy)]
pub(super) enum Lack {
    LastingValue,
    BucketOfTop,
    BucketOfGroups,
    OrderByTime,
    BoundedFrame,
    Nearness,
}

impl Lack {
    /// The rest of a sentence that starts with the step's name.
    pub fn in_words(self, is_sql: bool) -> &'static str {
        match (self, is_sql) {
            (Lack::LastingValue, false) => {
                "can have no `reduce` or other total of all the rows, and no `now()`, since those would go on changing; \
                 to read parameters, `lookup` a row of a keyed dataset"
            }
            (Lack::LastingValue, true) => {
                "can read no total of all of a table's rows, and no `now()`, since those would go on changing; \
                 for `not in`, write `not exists`"
            }
            (Lack::BucketOfTop, false) => {
                "cannot be used unless it is for each `timeBucket` of the time, or a later row could take a row's place"
            }
            (Lack::BucketOfTop, true) => {
                "cannot be used unless it is for each `window_start` of a `tumble` or a `hop`, or a later row could take a \
                 row's place"
            }
            (Lack::BucketOfGroups, false) => {
                "needs a `timeBucket` of the time among its keys, or a `hop` or a `session`, or no group would ever be \
                 complete; neither a session's start nor a step of `fill` counts as the time"
            }
            (Lack::BucketOfGroups, true) => {
                "needs the `window_start` of a `tumble`, a `hop` or a `session` among its keys, or a `date_trunc` of the \
                 time, or no group would ever be complete"
            }
            (Lack::OrderByTime, false) => {
                "needs the time, ascending and with no `tz`, first in its `orderBy`, or a `timeBucket` of it in its \
                 `partitionBy`"
            }
            (Lack::OrderByTime, true) => {
                "needs the time, ascending, first in its `order by`, or a `window_start` in its `partition by`"
            }
            (Lack::BoundedFrame, false) => {
                "must look back a bounded way and not ahead; give it a `frame` with a size for `preceding`, put a \
                 `timeBucket` of the time in its `partitionBy`, or use `carry`"
            }
            (Lack::BoundedFrame, true) => {
                "must look back a bounded way and not ahead; give it a frame such as `rows 9 preceding`, or put a \
                 `window_start` in its `partition by`"
            }
            (Lack::Nearness, false) => {
                "needs a bound each way on how far apart the two sides' times are, such as `within` gives, or equal buckets"
            }
            (Lack::Nearness, true) => {
                "needs a bound each way on how far apart the two sides' times are, such as \
                 `b.ts between a.ts and a.ts + interval '1 hour'`, or equal windows"
            }
        }
    }
}
