//! Decides what a reservoir takes over from the definition that it replaces, and gives it its id.
//!
//! A keeper takes the state of an old one that has the same rows and has kept the columns that it needs. After a row
//! has failed, the steps ahead of it may differ, since that is how the row is corrected.

use tallyflow_operators::expr::Kind;

use super::derive::hash;
use crate::front::document::Definition;
use crate::logical::{Inheritance, Keeper, KeptColumn, OldReservoir, Past, Reservoir, Source, family};

/// How well an old reservoir serves a new one. The later, the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    /// Some keeper finds nothing to take.
    Lacking,
    /// Its keepers have the same forms.
    Corrected,
    Backlog,
    /// Its keepers have the same rows, with more columns or with older ones.
    Covered,
    Exact,
}

/// A reservoir as it would be with what it can inherit.
pub(super) struct Bequest {
    pub fit: Fit,
    pub reservoir: Reservoir,
    /// The first keeper that needs rows which are gone, and the stream that had those.
    pub lack: Option<(usize, usize)>,
}

/// Works that out for a view's reservoir at a position.
pub(super) fn inherit(mut new: Reservoir, position: usize, view: &Definition, past: &Past) -> Bequest {
    let identity = |keeper: &Keeper| (keeper.derivation, derivations(&keeper.columns));
    let identity = hash((Vec::from_iter(new.keepers.iter().map(identity)), view.skips_errors));
    let own_id = |old: &[OldReservoir]| {
        hash((identity, &view.name.value, &view.text, Vec::from_iter(old.iter().map(|old| old.plan.id))))
    };
    let (lost, old, has_same_text, has_same_on_error) = match past {
        Past::Running { lost, old, has_same_text, is_reordered, has_same_on_error }
            if new.sources.iter().any(|source| lost.contains(&source.dataset)) =>
        {
            (lost, old, *has_same_text && !is_reordered, *has_same_on_error)
        }
        _ => {
            // Views that start from the first row can share their reservoirs, unless they are final.
            new.id = if view.is_final { own_id(&[]) } else { identity };
            return Bequest { fit: Fit::Exact, reservoir: new, lack: None };
        }
    };

    let offers =
        old.iter().enumerate().rev().filter(|(_, old)| !old.started_late || view.starts_now.is_some());
    let can_keep_id = has_same_on_error && (has_same_text || !view.is_final);
    let offers = offers.map(|(from, old)| {
        offer(&new, old, from, from == position && (old.is_halted || has_same_text), !can_keep_id)
    });
    let (fit, inheritance) =
        offers.max_by_key(|(fit, _)| *fit).unwrap_or((Fit::Lacking, Inheritance::Nothing));
    let stream = new.sources.iter().position(|source| source.is_stream && lost.contains(&source.dataset));

    new.id = own_id(old);
    let mut lack = None;
    match (&inheritance, stream) {
        (Inheritance::State { from, .. }, _) if fit == Fit::Exact => {
            if can_keep_id {
                new.id = old[*from].plan.id;
            }
        }
        _ if fit > Fit::Lacking => {}
        // The rows that have not expired are enough to start from.
        (_, None) => return Bequest { fit, reservoir: new, lack },
        (Inheritance::State { keepers, .. }, Some(stream)) => {
            lack = keepers.iter().position(Option::is_none).map(|keeper| (keeper, stream));
        }
        (_, Some(stream)) => lack = Some((0, stream)),
    }
    new.inheritance = inheritance;
    Bequest { fit, reservoir: new, lack }
}

/// What one old reservoir has for a new one, whose steps `may_differ` from its own. Even the same state `is_moved`
/// if it cannot keep its id.
fn offer(
    new: &Reservoir,
    old: &OldReservoir,
    from: usize,
    may_differ: bool,
    is_moved: bool,
) -> (Fit, Inheritance) {
    let has_same_sources = inputs(&new.sources).eq(inputs(&old.plan.sources));
    let mut fits = Vec::new();
    let mut keepers = Vec::new();
    for (at, ours) in new.keepers.iter().enumerate() {
        let fit = old.plan.keepers.get(at).map_or(Fit::Lacking, |theirs| {
            fit_of(ours, theirs, [new, &old.plan], may_differ && has_same_sources)
        });
        // A keeper that is fed from now on cannot make up for the time before.
        let fit = if fits.contains(&Fit::Lacking) { Fit::Lacking } else { fit };
        keepers.push((fit > Fit::Lacking).then_some(at));
        fits.push(fit);
    }
    let mut fit = fits.into_iter().min().expect("a reservoir has a keeper");
    if fit == Fit::Exact && new.keepers.len() != old.plan.keepers.len() {
        fit = Fit::Covered;
    }

    let runs_on = fit == Fit::Exact && !is_moved;
    if !old.plan.can_be_saved && !runs_on {
        fit = Fit::Lacking;
        keepers.fill(None);
    }

    // The journal has the rows for a reservoir that cannot be saved only if it had them for the last.
    let can_take_backlog = old.has_only_backlog && (new.can_be_saved || !old.plan.can_be_saved);
    let has_backlog_of =
        |ours: &Source| !ours.is_stream || inputs(&old.plan.sources).any(|theirs| *theirs == *ours.input);
    if fit < Fit::Backlog && can_take_backlog && new.sources.iter().all(has_backlog_of) {
        return (Fit::Backlog, Inheritance::Backlog { from });
    }
    if keepers[0].is_none() {
        return (Fit::Lacking, Inheritance::Nothing);
    }
    (fit, Inheritance::State { from, keepers })
}

fn fit_of(ours: &Keeper, theirs: &Keeper, [new, old]: [&Reservoir; 2], may_differ: bool) -> Fit {
    // A column that a dataset has gained is null in all the rows that were kept.
    let is_new = |column: &KeptColumn| {
        let is_in = |reservoir: &Reservoir| {
            let mut columns = reservoir.sources.iter().flat_map(|source| &source.columns);
            let mut looked_up = reservoir.lookups.iter().flat_map(|(_, labels)| labels);
            columns.any(|other| other.label == column.label) || looked_up.any(|label| *label == column.label)
        };
        is_in(new) && !is_in(old)
    };
    let has_all = |is_same: fn(&KeptColumn, &KeptColumn) -> bool| {
        let is_kept = |column| {
            theirs.columns.iter().any(|kept| is_same(column, kept) && can_hold(column.kind, kept.kind))
        };
        ours.columns.iter().all(|column| is_kept(column) || is_new(column))
    };
    let has_same_rows = ours.derivation == theirs.derivation;
    if has_same_rows && derivations(&ours.columns) == derivations(&theirs.columns) {
        Fit::Exact
    } else if has_same_rows && has_all(|ours, theirs| ours.derivation == theirs.derivation) {
        Fit::Covered
    } else if may_differ && ours.form == theirs.form && has_all(|ours, theirs| ours.label == theirs.label) {
        Fit::Corrected
    } else {
        Fit::Lacking
    }
}

/// Whether a column of one kind can have the values that were kept of another.
fn can_hold(new: Kind, old: Kind) -> bool {
    new == Kind::ANY || old == Kind::Null || family(new) == family(old)
}

fn derivations(columns: &[KeptColumn]) -> Vec<u64> {
    columns.iter().map(|column| column.derivation).collect()
}

fn inputs(sources: &[Source]) -> impl Iterator<Item = &str> {
    sources.iter().map(|source| &*source.input)
}
