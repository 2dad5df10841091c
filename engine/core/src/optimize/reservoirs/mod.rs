//! Finds a view's [reservoirs](crate::logical::Reservoir), and fences them off from the rewrites that follow.
//!
//! An aggregate or a top-k keeps what it needs of a stream. Ahead of any other step that has state, and at the end, the
//! rows are kept as they are. If the old definition kept them at an earlier stage, they go on being kept there.
//!
//! ```text
//! payments ─ filter ─ window     =>     payments ─ filter ┃ keep ┃ window
//! ```

mod derive;
mod inherit;
mod split_totals;

use tallyflow_operators::ops::operator::Site;

use self::derive::{Derivations, form};
use self::inherit::{Bequest, inherit};
use crate::data::{Code, Error, Result};
use crate::front::document::{Body, Definition};
use crate::logical::{
    Barrier, Columns, Fence, FenceSide, Get, Holder, INPUT, Inheritance, Keeper, Logical, Op, Past, Rel,
    Reservoir, SiteInfo, Source, Step,
};

/// Gives a view its reservoirs, or refuses it for needing rows that are gone.
pub(crate) fn place(view: &mut Logical, definition: &Definition, past: &Past) -> Result<()> {
    let loses_rows =
        |get: &&Get| get.shape.holder == Holder::Stream || (definition.is_final && get.shape.heading.expires);
    if !view.rel.gets().iter().any(|get| loses_rows(get) || get.at_arrival) {
        return Ok(());
    }
    // A new column would have to be kept, whether or not anything reads it.
    view.names = None;
    if !definition.is_final {
        split_totals::rewrite(view);
    }
    let Logical { rel, columns, sites, reservoirs, output, timeline, .. } = view;
    let barriers = timeline.as_ref().map_or(&[][..], |timeline| &timeline.barriers);
    let mut placer = Placer { columns, barriers, sites, reservoirs, definition, past };
    if definition.is_final {
        return placer.fence_final(rel, output.columns().collect());
    }
    match placer.fence(rel)? {
        Some(flow) => placer.keep_rows(rel, rel.steps.len(), flow, INPUT),
        None => Ok(()),
    }
}

struct Placer<'a> {
    columns: &'a Columns,
    barriers: &'a [Barrier],
    sites: &'a mut Vec<SiteInfo>,
    reservoirs: &'a mut Vec<Reservoir>,
    definition: &'a Definition,
    past: &'a Past,
}

/// Rows on their way to a keeper.
#[derive(Clone)]
struct Flow {
    /// As far as they have come.
    reservoir: Reservoir,
    derivations: Derivations,
    /// Whether any step since their source or the last keeper can fail the view.
    can_fail: bool,
    /// The boundaries that they have crossed, each with its number, the steps before it, and themselves as they were.
    crossed: Vec<(usize, usize, Flow)>,
    next_boundary: usize,
    /// In a final view, the sources whose rows have yet to come to a keeper.
    arriving: Vec<usize>,
}

impl Placer<'_> {
    fn flow_from(&self, get: &Get) -> Flow {
        let derivations = Derivations::of(get, self.columns);
        let timed = get.shape.columns.traits.iter().find_map(|traits| traits.time.as_ref());
        let source = Source {
            site: get.site,
            input: get.source.clone(),
            dataset: timed.map_or(&get.source, |time| &time.dataset).clone(),
            arrival: get.shape.heading.identity[0],
            is_stream: get.shape.holder == Holder::Stream,
            keeper: 0,
            columns: derivations.kept_columns(self.columns),
        };
        let reservoir = Reservoir {
            id: 0,
            boundary: None,
            sources: vec![source],
            keepers: Vec::new(),
            lookups: Vec::new(),
            inheritance: Inheritance::Nothing,
            can_be_saved: true,
        };
        Flow {
            reservoir,
            derivations,
            can_fail: false,
            crossed: Vec::new(),
            next_boundary: 0,
            arriving: vec![0],
        }
    }

    /// Takes a flow over the boundaries that lie before the step at a position.
    fn cross(&self, flow: &mut Flow, rel: &Rel, at: usize) {
        // A rewrite may have moved a step past those of later stages.
        let first_site = rel.steps[at..].iter().map(|step| step.site).min().unwrap_or(Site::MAX);
        while let Some(boundary) =
            rel.get.boundaries.get(flow.next_boundary).filter(|next| next.first_site <= first_site)
        {
            flow.derivations.cross(boundary);
            let mut crossed = std::mem::take(&mut flow.crossed);
            crossed.push((flow.next_boundary, at, flow.clone()));
            flow.crossed = crossed;
            flow.next_boundary += 1;
        }
    }

    /// Takes a flow through a step, with that of its second input.
    fn pass(&self, flow: &mut Flow, step: &Step, right: Option<Flow>) {
        flow.can_fail |= step.op.can_fail(self.columns) && !self.sites[step.site].tolerated;
        let mut right = right.map(|right| {
            flow.arriving.extend(right.arriving.iter().map(|source| flow.reservoir.sources.len() + source));
            flow.reservoir.sources.extend(right.reservoir.sources);
            flow.reservoir.lookups.extend(right.reservoir.lookups);
            flow.can_fail |= right.can_fail;
            flow.crossed.clear();
            right.derivations
        });
        if let Some(table) = step.op.right().map(|right| &right.get).filter(|get| get.at_arrival) {
            flow.reservoir.lookups.push((table.source.clone(), table.shape.columns.labels.clone()));
            // The rows cannot be kept any earlier, or they would be looked up again.
            flow.crossed.clear();
            right = Some(Derivations::of(table, self.columns));
        }
        flow.derivations.follow(&step.op, right, self.columns);
    }

    /// Fences the reservoirs of a relation in a view that is not final. Returns its rows, if they have yet to be kept.
    fn fence(&mut self, rel: &mut Rel) -> Result<Option<Flow>> {
        let looks_up = rel.steps.iter().filter_map(|step| step.op.right()).any(|right| right.get.at_arrival);
        let mut flow = (rel.get.shape.holder == Holder::Stream || looks_up).then(|| self.flow_from(&rel.get));
        let mut at = 0;
        while at < rel.steps.len() {
            let (site, steps) = (rel.steps[at].site, rel.steps.len());
            if let Some(flow) = &mut flow {
                self.cross(flow, rel, at);
            }
            let goes_on = flow.is_some() && matches!(rel.steps[at].op, Op::Union(_));
            let mut right_flow = None;
            if let Some(right) = rel.steps[at].op.right_mut() {
                right_flow = self.fence(right)?;
                if let Some(theirs) = right_flow.take_if(|_| !goes_on) {
                    self.keep_rows(right, right.steps.len(), theirs, site)?;
                }
            }
            if let Some(ours) =
                flow.as_mut().filter(|_| rel.steps[at].op.works_row_by_row() || right_flow.is_some())
            {
                self.pass(ours, &rel.steps[at], right_flow);
            } else if let Some(ours) = flow.take() {
                self.keep_rows(rel, at, ours, site)?;
            }
            at += 1 + rel.steps.len() - steps;
        }
        if let Some(flow) = &mut flow {
            self.cross(flow, rel, at);
        }
        Ok(flow)
    }

    /// Ends a flow that the step at a position needs, or that has come to the end of its relation.
    fn keep_rows(&mut self, rel: &mut Rel, at: usize, mut flow: Flow, site: Site) -> Result<()> {
        let own = rel.steps.get(at).filter(|step| matches!(step.op, Op::Reduce(_) | Op::TopK(_)));
        let mut choices = Vec::new();
        let crossed = std::mem::take(&mut flow.crossed);
        if let Some(step) = own {
            choices.push(self.choice(flow, step, at, None));
        }
        self.choose(rel, choices, crossed, Step::new(Op::Keep, site))
    }

    /// Fences a final view, which is one reservoir.
    fn fence_final(&mut self, rel: &mut Rel, shown: Vec<usize>) -> Result<()> {
        // A view that only waits can do so at any boundary.
        let only_waits = rel
            .steps
            .iter()
            .rev()
            .skip(1)
            .all(|step| step.op.works_row_by_row() && step.op.right().is_none());
        let buffer = rel.steps.pop_if(|step| only_waits && matches!(step.op, Op::Buffer(_)));
        let mut flow = self.flow_from(&rel.get);
        self.fence_barriers(rel, &mut flow);
        if let Some(buffer) = buffer {
            self.choose(rel, Vec::new(), flow.crossed, buffer)?;
            let is_after = |step: &&Step| !matches!(step.op, Op::Fence(_));
            let mut last_steps = rel.steps.iter().rev().take_while(is_after);
            flow.can_fail =
                last_steps.any(|step| step.op.can_fail(self.columns) && !self.sites[step.site].tolerated);
        } else {
            let bequest = inherit(flow.reservoir, 0, self.definition, self.past);
            self.accept(bequest)?;
        }
        if flow.can_fail {
            let site = rel.steps.last().expect("a final view has a barrier").site;
            rel.steps.push(self.fence_step(shown, FenceSide::End, site, 0));
        }
        Ok(())
    }

    /// Takes a flow through a relation of a final view, and makes each barrier a keeper.
    fn fence_barriers(&self, rel: &mut Rel, flow: &mut Flow) {
        // The fences go in afterwards, each with the position of the step that it comes before.
        let mut fences = Vec::new();
        for at in 0..rel.steps.len() {
            self.cross(flow, rel, at);
            let step = &mut rel.steps[at];
            let (site, waits) = (step.site, step.waits.is_some());
            let right = step.op.right_mut().filter(|right| !right.get.at_arrival).map(|right| {
                let theirs = self.fence_right(right, flow);
                if waits {
                    let keeper = flow.reservoir.keepers.len();
                    let side = FenceSide::Before { keeper, holds_rows: true, can_fail: theirs.can_fail };
                    right.steps.push(self.fence_step(theirs.derivations.column_ids(), side, site, 0));
                }
                theirs
            });
            if waits {
                let [before, after] = self.add_keeper(flow, step, right);
                fences.extend([(at, before), (at + 1, after)]);
            } else {
                self.pass(flow, step, right);
            }
        }
        self.cross(flow, rel, rel.steps.len());
        for (at, fence) in fences.into_iter().rev() {
            rel.steps.insert(at, fence);
        }
    }

    /// Likewise of a step's second input. Its keepers are added to those of the first, in the order of their barriers.
    fn fence_right(&self, rel: &mut Rel, left: &mut Flow) -> Flow {
        let mut flow = self.flow_from(&rel.get);
        flow.reservoir.keepers = std::mem::take(&mut left.reservoir.keepers);
        self.fence_barriers(rel, &mut flow);
        left.reservoir.keepers = std::mem::take(&mut flow.reservoir.keepers);
        left.reservoir.can_be_saved &= flow.reservoir.can_be_saved;
        flow
    }

    /// Makes a step the next keeper of a flow, and returns the fences before it and after.
    fn add_keeper(&self, flow: &mut Flow, step: &Step, right: Option<Flow>) -> [Step; 2] {
        let (keeper, reservoir) = (flow.reservoir.keepers.len(), self.reservoirs.len());
        let reduce = if let Op::Reduce(reduce) = &step.op { Some(reduce) } else { None };
        let taken = if reduce.is_some() { step.op.reads() } else { flow.derivations.column_ids() };
        let before = FenceSide::Before { keeper, holds_rows: reduce.is_none(), can_fail: flow.can_fail };

        flow.can_fail = false;
        self.pass(flow, step, right.map(|right| Flow { can_fail: false, ..right }));
        for source in std::mem::take(&mut flow.arriving) {
            flow.reservoir.sources[source].keeper = keeper;
        }
        flow.reservoir.can_be_saved &= reduce
            .is_none_or(|reduce| reduce.aggregates.iter().all(|aggregate| aggregate.function.can_be_saved()));
        flow.reservoir.keepers.push(Keeper {
            site: step.site,
            derivation: flow.derivations.rows,
            form: form(step, self.columns, self.barriers),
            has_buckets: step.waits.is_some_and(|wait| wait.is_bucket),
            columns: flow.derivations.kept_columns(self.columns),
            layouts: Vec::new(),
            output: Vec::new(),
        });
        let given = flow.derivations.column_ids();
        [(taken, before), (given, FenceSide::After { keeper })]
            .map(|(columns, side)| self.fence_step(columns, side, step.site, reservoir))
    }

    fn fence_step(&self, columns: Vec<usize>, side: FenceSide, site: Site, reservoir: usize) -> Step {
        Step::new(Op::Fence(Fence { columns, reservoir, side }), site)
    }

    /// The reservoir that a flow makes with a step at a position as its keeper. One at a `boundary` is yet to be added.
    fn choice(&self, mut flow: Flow, step: &Step, at: usize, boundary: Option<usize>) -> Choice {
        let fences = self.add_keeper(&mut flow, step, None);
        let reservoir = Reservoir { boundary, ..flow.reservoir };
        let bequest = inherit(reservoir, self.reservoirs.len(), self.definition, self.past);
        Choice { bequest, at, fences, added: boundary.map(|_| step.clone()) }
    }

    /// Takes the choice that inherits the most, among these and those of a `keeper` at each boundary that has been crossed.
    /// If none does better, that is the first of these, or else the last boundary.
    fn choose(
        &mut self,
        rel: &mut Rel,
        mut choices: Vec<Choice>,
        crossed: Vec<(usize, usize, Flow)>,
        keeper: Step,
    ) -> Result<()> {
        self.sites.push(SiteInfo {
            formula: None,
            input: None,
            tolerated: false,
            is_lasting: false,
            ..self.sites[keeper.site].clone()
        });
        let step = Step { site: self.sites.len() - 1, ..keeper };
        for (boundary, at, flow) in crossed.into_iter().rev() {
            choices.push(self.choice(flow, &step, at, Some(boundary)));
        }
        #[cfg(feature = "durable")]
        if let Past::Stored(stored) = self.past
            && let Some((_, boundary)) = stored.get(self.reservoirs.len())
        {
            choices.retain(|choice| choice.bequest.reservoir.boundary == *boundary);
        }
        let best = choices.into_iter().rev().max_by_key(|choice| choice.bequest.fit);
        let Choice { bequest, at, fences: [before, after], added } = best.ok_or_else(not_as_stored)?;
        let keeper = added.unwrap_or_else(|| rel.steps.remove(at));
        rel.steps.splice(at..at, [before, keeper, after]);
        self.accept(bequest)
    }

    fn accept(&mut self, Bequest { reservoir, lack, .. }: Bequest) -> Result<()> {
        if let Some(((keeper, source), remedy)) = lack.zip(self.remedy()) {
            return Err(self.needs_lost_rows(&reservoir.keepers[keeper], &reservoir.sources[source], remedy));
        }
        let id = match self.past {
            #[cfg(feature = "durable")]
            Past::Stored(stored) => stored.get(self.reservoirs.len()).ok_or_else(not_as_stored)?.0,
            _ => reservoir.id,
        };
        self.reservoirs.push(Reservoir { id, ..reservoir });
        Ok(())
    }

    /// What to do about a keeper that would start empty, unless the view's own definition has just asked for that.
    fn remedy(&self) -> Option<&'static str> {
        let Past::Running { old, has_same_text, .. } = self.past else { return None };
        if *has_same_text && !old.is_empty() {
            Some("drop the view first, or replace it with one that has `start: now`")
        } else if self.definition.starts_now.is_some() {
            None
        } else if old.iter().any(|old| old.started_late) {
            Some("the view did not start with the first row, so it must go on saying `start: now`")
        } else if matches!(self.definition.body, Body::Sql(_)) {
            Some(
                "add `start: now` to the view, or `with (start = 'now')` to `create view`, to start from its install",
            )
        } else {
            Some("add `start: now` to the view, to start from its install")
        }
    }

    fn needs_lost_rows(&self, keeper: &Keeper, source: &Source, remedy: &str) -> Error {
        let SiteInfo { stage, op, .. } = self.sites[keeper.site];
        let needer = if stage > 0 && !self.definition.stages().is_empty() {
            format!("stage {stage} `{op}`")
        } else {
            "this view".into()
        };
        let message = format!(
            "{needer} needs rows of `{}` that are gone, since that has `keepRows: false`; {remedy}",
            source.input
        );
        Error::new(Code::InUse, message).at(self.definition.place_of_stage(stage))
    }
}

/// One way to end a flow.
struct Choice {
    bequest: Bequest,
    /// The position of its keeper among the steps, and that keeper if it is not there yet.
    at: usize,
    added: Option<Step>,
    fences: [Step; 2],
}

fn not_as_stored() -> Error {
    Error::new(Code::Damaged, "its stored state is not that of its definition")
}
