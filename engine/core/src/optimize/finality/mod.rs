//! Works out what each step of a final view must wait for, and refuses a step whose rows could change for ever.
//!
//! It follows the times through the plan, from each source's watermark. A step that keeps rows or groups becomes a barrier
//! of the [timeline](crate::logical::Timeline), and so does the end of a view whose rows have met none.

mod edge;
mod lack;
mod lineage;
mod merging;

use std::collections::BTreeMap;

use tallyflow_operators::expr::Kind;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::reduce::{AggregateFn, Phase, Sessions};
use tallyflow_operators::ops::window::{Source, WindowFn};

use self::edge::{Edge, Ordered};
use self::lack::Lack;
use self::lineage::{Lineage, Link};
use crate::data::{Code, Error, Result};
use crate::front::document::{Body, Definition};
use crate::logical::{
    Barrier, ColumnId, Columns, Feed, Get, Logical, Op, Reduce, Rel, Shift, SiteInfo, Step, Timeline, Wait,
    Window,
};

pub(super) fn rewrite(view: &mut Logical, definition: &Definition) -> Result<()> {
    let Logical { rel, columns, sites, stages, .. } = view;
    let mut walk = Walk { columns, sites, definition, barriers: Vec::new() };
    let mut edge = walk.rel(rel)?;
    if !edge.has_waited() {
        let time = edge.clock();
        keep_readable(&mut rel.get, time);
        let op = stages.last().map_or("from", |last| last.op);
        walk.sites.push(SiteInfo { stage: stages.len(), op, ..SiteInfo::default() });
        let waits = Some(walk.wait(&mut edge, time, Shift::By(0), false));
        rel.steps.push(Step { waits, ..Step::new(Op::Buffer(time), walk.sites.len() - 1) });
    }
    let timeline = Timeline { barriers: walk.barriers, grain: Lineage::default().shifts_to(&edge.known) };
    view.timeline = Some(timeline);
    for site in &mut view.sites {
        site.is_lasting = true;
    }
    Ok(())
}

/// Has the rows of a source keep a column at every boundary, though the view itself may have dropped it.
fn keep_readable(get: &mut Get, column: ColumnId) {
    for boundary in &mut get.boundaries {
        boundary.columns.push(column);
    }
}

struct Walk<'a> {
    columns: &'a mut Columns,
    sites: &'a mut Vec<SiteInfo>,
    definition: &'a Definition,
    barriers: Vec<Barrier>,
}

impl Walk<'_> {
    /// Refuses the step at a site, which a final view can have only as `predicate` says.
    fn refuse(&self, site: Site, predicate: &str) -> Error {
        let SiteInfo { op, stage, .. } = self.sites[site];
        let message = format!("in a view with `emit: final`, `{op}` {predicate}");
        Error::new(Code::NotFinal, message).at(self.definition.place_of_stage(stage))
    }

    /// Refuses it for something that it lacks, which is said otherwise in a pipeline and in SQL.
    fn refuse_for(&self, site: Site, lack: Lack) -> Error {
        self.refuse(site, lack.in_words(matches!(self.definition.body, Body::Sql(_))))
    }

    fn rel(&mut self, rel: &mut Rel) -> Result<Edge> {
        let mut edge = Edge::of(&rel.get).ok_or_else(|| self.lacks_time(&rel.get))?;
        for step in &mut rel.steps {
            let may_drop_rows = match &step.op {
                Op::Map(..) => self.sites[step.site].tolerated && step.op.can_fail(self.columns),
                Op::Join(join) => !join.outer[0] || step.op.can_fail(self.columns) || !join.is_at_arrival(),
                op => !matches!(op, Op::Window(_) | Op::Sheet(_) | Op::Reduce(_)),
            };
            if may_drop_rows {
                edge.sessions.clear();
            }
            step.waits = self.step(&mut edge, &mut step.op, step.site, &mut rel.get)?;
        }
        Ok(edge)
    }

    fn lacks_time(&self, get: &Get) -> Error {
        let stage = self.sites[get.site].stage;
        let lack = if get.source.is_empty() {
            "this part reads none".into()
        } else {
            format!("`{}` has none", get.source)
        };
        let message = format!("a view with `emit: final` must read a dataset that has `time`, and {lack}");
        Error::new(Code::NotFinal, message).at(self.definition.place_of_stage(stage))
    }

    /// Takes an edge through a step of the rows of `get`, and returns what that step waits for.
    fn step(&mut self, edge: &mut Edge, op: &mut Op, site: Site, get: &mut Get) -> Result<Option<Wait>> {
        match op {
            Op::Filter(_) => {}
            Op::Map(column, value) => edge.follow(*column, value, self.columns),
            Op::FlatMap(flat_map) => {
                edge.filled
                    .extend(edge.filled.get(&flat_map.list).cloned().map(|order| (flat_map.element, order)));
                if let Some((time, hop)) = edge.hops.remove(&flat_map.list) {
                    edge.times.insert(flat_map.element, time.then([Link::Hop(flat_map.element, hop)]));
                }
            }
            Op::Sheet(sheet) if sheet.totals().next().is_none() => {
                for cell in sheet.cells().filter(|_| !sheet.blank_failures) {
                    edge.follow(cell.column, &cell.expr, self.columns);
                }
            }
            Op::Sheet(_) | Op::Scalars(_) => {
                return Err(self.refuse_for(site, Lack::LastingValue));
            }
            Op::Reduce(reduce) => return self.reduce(edge, reduce, site, get).map(Some),
            Op::Window(window) => return self.window(edge, window, site, get).map(Some),
            Op::TopK(top) => {
                let time = edge
                    .finest(top.partition.iter().copied())
                    .ok_or_else(|| self.refuse_for(site, Lack::BucketOfTop))?;
                return Ok(Some(self.wait(edge, time, Shift::By(0), true)));
            }
            Op::Union(union) => self.union(edge, union, get)?,
            Op::Join(join) if join.is_at_arrival() => {}
            Op::Join(join) => return self.join(edge, join, site, get).map(Some),
            _ => {
                return Err(
                    self.refuse(site, "cannot be used, since no time would say when its rows are complete")
                );
            }
        }
        Ok(None)
    }

    fn add_barrier(&mut self, feeds: Vec<Feed>) -> usize {
        self.barriers.push(Barrier { feeds });
        self.barriers.len() - 1
    }

    /// Adds a barrier that holds the rows of an edge until a column's time is final.
    fn wait(&mut self, edge: &mut Edge, time: ColumnId, lookback: Shift, is_bucket: bool) -> Wait {
        let barrier = self.add_barrier(edge.feeds_of(time, lookback));
        edge.pass(barrier, time);
        Wait { barrier, time, is_bucket }
    }

    fn reduce(&mut self, edge: &mut Edge, reduce: &mut Reduce, site: Site, get: &mut Get) -> Result<Wait> {
        if reduce.phase != Phase::First {
            self.sites[site].regime = Some("final".into());
        }
        let Some(time) = edge.finest(reduce.keys.iter().copied()) else {
            return self.sessions(edge, reduce, site, get);
        };
        reduce.bucket = reduce.keys.iter().position(|key| *key == time);
        let wait = self.wait(edge, time, Shift::By(0), true);
        let kept = std::iter::zip(&reduce.keys, &reduce.outputs)
            .filter_map(|(key, output)| Some((*output, edge.times.get(key)?.clone())));
        *edge = Edge {
            times: BTreeMap::from_iter(kept),
            known: edge.known.clone(),
            feeds: edge.feeds.clone(),
            ..Edge::default()
        };
        Ok(wait)
    }

    /// A group of a session's rows is complete when the gap has passed after the latest.
    fn sessions(&mut self, edge: &mut Edge, reduce: &mut Reduce, site: Site, get: &mut Get) -> Result<Wait> {
        let start = reduce.keys.iter().find_map(|key| Some((key, self.columns.traits[*key].session_gap?)));
        let Some((start, gap)) = start else {
            return Err(self.refuse_for(site, Lack::BucketOfGroups));
        };
        let Some(Ordered { partition, time }) = edge.sessions.get(start).cloned() else {
            return Err(self.refuse(site, "needs every row of a session to tell when that ends, so leave rows out before the session, or in the aggregates' own conditions"));
        };
        let mut feeds = edge.feeds_of(time, Shift::Unbounded);
        for feed in &mut feeds {
            feed.forward.push(Shift::By(-gap));
        }
        let latest = self.columns.add("latest", Kind::TIMESTAMP);
        keep_readable(get, time);
        keep_readable(get, latest);
        let tells_sessions_apart =
            |at: &usize| reduce.keys[*at] == *start || partition.contains(&reduce.keys[*at]);
        let keys = Vec::from_iter((0..reduce.keys.len()).filter(tells_sessions_apart));
        let has_whole_sessions = keys.len() == reduce.keys.len();
        reduce.session = Some(Sessions { time, keys });
        reduce.outputs.push(latest);
        let barrier = self.add_barrier(feeds);
        *edge = Edge::starting_at(barrier, latest);
        for (aggregate, result) in std::iter::zip(&reduce.aggregates, &reduce.outputs[reduce.keys.len()..]) {
            if has_whole_sessions && aggregate.function == AggregateFn::Max && aggregate.column == Some(time)
            {
                edge.times.insert(*result, Lineage::default());
            }
        }
        Ok(Wait { barrier, time: latest, is_bucket: false })
    }

    fn window(&mut self, edge: &mut Edge, window: &Window, site: Site, get: &mut Get) -> Result<Wait> {
        if let Some(time) = time_of_filled_rows(edge, window) {
            keep_readable(get, time);
            return Ok(self.wait(edge, time, Shift::Unbounded, false));
        }
        let first = window.order[..window.peers]
            .first()
            .filter(|key| !key.descending && edge.times.contains_key(&key.column));
        let bucket = edge.finest(window.partition.iter().copied());
        let wait = match (first.map(|key| (key.column, lookback(window))), bucket) {
            (Some((time, Ok(lookback))), None) => self.wait(edge, time, lookback, false),
            (_, Some(time)) => self.wait(edge, time, Shift::By(0), true),
            (None, None) => return Err(self.refuse_for(site, Lack::OrderByTime)),
            (Some((_, Err(site))), None) => return Err(self.refuse_for(site, Lack::BoundedFrame)),
        };
        edge.last_window = first.map(|key| Ordered { partition: window.partition.clone(), time: key.column });
        for column in &window.columns {
            if let Source::Row(value) = &column.source {
                edge.follow(column.slot, value, self.columns);
            }
            if self.columns.traits[column.slot].session_gap.is_some() {
                edge.sessions.extend(edge.last_window.clone().map(|order| (column.slot, order)));
            }
        }
        Ok(wait)
    }
}

/// The time that a window can wait for, if it is in the order of the steps that `fill` has added. Those may be of any age,
/// but they come with the row after them, and so in order for a window that looks back by rows alone.
fn time_of_filled_rows(edge: &Edge, window: &Window) -> Option<ColumnId> {
    let first = window.order[..window.peers].first().filter(|key| !key.descending)?;
    let Ordered { partition, time } = edge.filled.get(&first.column)?;
    let counts_rows = |source: &Source| match source {
        Source::Row(_) => true,
        Source::Partition(function, _) => function.lookback().is_some_and(|back| back.micros == 0),
    };
    let is_sound = partition.iter().all(|key| window.partition.contains(key))
        && edge.times.get(time) == Some(&edge.known)
        && window.columns.iter().all(|column| counts_rows(&column.source));
    is_sound.then_some(*time)
}

/// How far behind a row a window's cells are drawn from, or else the site of one that looks ahead or keeps every row.
/// A cell that reads another adds to its reach.
fn lookback(window: &Window) -> Result<Shift, Site> {
    let mut reaches = Vec::<(ColumnId, i64)>::new();
    for column in &window.columns {
        let own = match &column.source {
            Source::Row(_) => 0,
            Source::Partition(WindowFn::Carried(_), _) => i64::MAX,
            Source::Partition(function, _) => {
                let back = function.lookback().ok_or(column.site)?;
                if back.rows > 0 { i64::MAX } else { back.micros }
            }
        };
        let inputs = column.source.inputs();
        let read =
            reaches.iter().filter(|(earlier, _)| inputs.contains(earlier)).map(|(_, reach)| *reach).max();
        reaches.push((column.slot, own.saturating_add(read.unwrap_or(0))));
    }
    Ok(match reaches.into_iter().map(|(_, reach)| reach).max().unwrap_or(0) {
        i64::MAX => Shift::Unbounded,
        micros => Shift::By(-micros),
    })
}
