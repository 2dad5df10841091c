//! Brings datasets from their old slots to a new snapshot, and says what each must still take from the snapshot.

use tallyflow::source::{Feed, Request};
use tallyflow::{Budget, Transaction};

use super::changes::Changes;
use super::decoder::{Decoded, Decoder, Route};
use super::fingerprint::{self, Verdict};
use super::link::Link;
use super::plan::Plan;
use super::position::Position;
use super::publication::Publication;
use super::server::Server;
use super::session::Past;
use super::{pgoutput, release, slot};
use crate::postgres::connection::Client;
use crate::postgres::error::{Error, Result};

/// The changes are held in memory, so past this many bytes of the log a dataset is loaded again if it can be.
const LONGEST_BACKLOG: u64 = 64 << 20;

const MISSED: &str = "the server no longer has the changes that it missed";
pub(super) const TRUNCATED: &str = "its table was truncated";

/// How one dataset starts from a new snapshot.
#[derive(Default)]
pub(super) struct Start {
    /// Whether it is loaded in full from the snapshot, in place of any rows that it has.
    pub is_from_nothing: bool,
    /// The tables whose rows it takes from the snapshot.
    pub leaves: Vec<u32>,
    /// Why it differs from its table for good.
    pub gap: Option<String>,
    /// The publication through which it catches up from its old slot, if it does.
    catches_up_by: Option<String>,
}

impl Start {
    fn from_nothing(plan: &Plan) -> Start {
        let leaves = plan.table.leaves.iter().map(|leaf| leaf.oid).collect();
        Start { is_from_nothing: true, leaves, ..Start::default() }
    }

    /// Notes that the dataset's rows may be wrong. It is loaded again if it can be.
    fn note_difference(&mut self, plan: &Plan, reason: &str, request: &Request) {
        if plan.takes_inserts_only() {
            note_gap(&mut self.gap, plan.name(), reason, request);
        } else if !self.is_from_nothing {
            request.warn(format_args!("`{}` takes a new snapshot, as {reason}", plan.name()));
            *self = Start::from_nothing(plan);
        }
    }

    /// Notes that the changes since the dataset's position cannot be had.
    fn note_loss(&mut self, plan: &Plan, reason: &str, request: &Request) {
        self.catches_up_by = None;
        self.note_difference(plan, reason, request);
    }
}

/// Gives a dataset that takes inserts only its reason for being stale, unless it has one.
pub(super) fn note_gap(gap: &mut Option<String>, dataset: &str, reason: &str, request: &Request) {
    if gap.is_none() {
        let reason = format!("{reason}, and a dataset that takes inserts only cannot be loaded again");
        request.warn(format_args!("`{dataset}` goes on, but is stale: {reason}"));
        *gap = Some(reason);
    }
}

/// Returns each dataset's start, and the changes before `lsn` of those that catch up.
pub(super) fn to(
    lsn: u64,
    link: &mut Link,
    request: &Request,
    Past { stored, mut slot_owner }: Past<'_>,
    feed: &Feed<'_>,
) -> Result<(Vec<Start>, Transaction)> {
    let Link { server, plans, system, .. } = link;
    let mut starts = Vec::from_iter(plans.iter().map(Start::from_nothing));
    let mut changes = Changes::default();
    // The datasets have different positions only if they were in different groups.
    for (first, position) in stored.iter().enumerate() {
        let Some(old) = position else { continue };
        // Datasets that share a position are handled together, at the first of them.
        if stored[..first].contains(position) {
            continue;
        }
        let members = Vec::from_iter((first..stored.len()).filter(|at| stored[*at] == *position));
        let has_changes = old.system == *system && (slot_owner.is_some() || slot::can_resume(server, old)?);
        let mut verdicts = Vec::new();
        for at in &members {
            verdicts.push(judge(server, &plans[*at], old, has_changes)?);
        }
        if members.len() == plans.len() {
            require_recoverable(server, plans, old, &verdicts)?;
        }
        for (at, (verdict, publication)) in members.iter().zip(verdicts) {
            starts[*at] = start(server, &plans[*at], old, verdict, publication, request)?;
            if !plans[*at].takes_inserts_only() && lsn.saturating_sub(old.lsn) > LONGEST_BACKLOG {
                starts[*at] = Start::from_nothing(&plans[*at]);
            }
        }
        let members = Vec::from_iter(members.into_iter().filter(|at| starts[*at].catches_up_by.is_some()));
        if members.is_empty() {
            continue;
        }
        let reader = slot_owner.as_deref_mut().unwrap_or(&mut server.client);
        let Some(backlog) = read_backlog(reader, old, lsn, &members, plans, &starts, request.budget())?
        else {
            for at in members {
                starts[at].note_loss(&plans[at], MISSED, request);
            }
            continue;
        };
        for at in members {
            let plan = &plans[at];
            if backlog.truncated.contains(plan.name()) {
                starts[at].note_difference(plan, TRUNCATED, request);
            }
            // Rows that were inserted before a new column came do not fit, but the fingerprint has judged that.
            if backlog.mismatched.contains(plan.name()) && !plan.takes_inserts_only() {
                starts[at].note_difference(plan, "its table was altered", request);
            }
        }
        changes.append(backlog.changes);
    }

    remove_reloaded(&mut changes, plans, &starts);
    changes.complete(feed)?;
    let empty = || Transaction::new().within(request.budget());
    if !changes.is_empty() && feed.check(changes.add_to(empty())?).is_err() {
        handle_refusals(&mut changes, plans, &mut starts, lsn, request, feed)?;
        remove_reloaded(&mut changes, plans, &starts);
    }
    Ok((starts, changes.add_to(empty())?))
}

/// Takes out the changes that are refused. Each is a bad record, or else has its dataset loaded again.
fn handle_refusals(
    changes: &mut Changes,
    plans: &[Plan],
    starts: &mut [Start],
    lsn: u64,
    request: &Request,
    feed: &Feed<'_>,
) -> Result<()> {
    for refusal in changes.remove_refused(feed)? {
        let at =
            plans.iter().position(|plan| plan.name() == refusal.dataset).expect("a change has its dataset");
        let plan = &plans[at];
        if plan.takes_inserts_only() || plan.dataset.skips_bad_records() {
            let place = format!("a change to `{}` before {}", plan.name(), pgoutput::format_lsn(lsn));
            request.bad_record(plan.name(), format_args!("{place}: {}", refusal.cause))?;
        } else {
            // The row may have been corrected since.
            starts[at].note_difference(plan, "it refused a change", request);
        }
    }
    Ok(())
}

/// Drops the changes of the datasets that are to be loaded in full.
fn remove_reloaded(changes: &mut Changes, plans: &[Plan], starts: &[Start]) {
    for (plan, _) in plans.iter().zip(starts).filter(|(_, start)| start.is_from_nothing) {
        changes.remove(plan.name());
    }
}

/// Compares a dataset with its table, and names the publication that has its changes since `old`.
fn judge(server: &mut Server, plan: &Plan, old: &Position, has_changes: bool) -> Result<(Verdict, String)> {
    if let Some(followed) = old.followed(plan.name())
        && plan.takes_inserts_only()
        && followed.fingerprint.oid != plan.table.oid
        && plan.dataset.option("table") != Some(&followed.table)
    {
        return Err(Error::new(format!(
            "`{}` has the rows of the table `{}`, and a dataset that takes inserts only cannot be loaded again",
            plan.name(),
            followed.table
        )));
    }
    if has_changes { old.judge(plan, server) } else { Ok((Verdict::Lost(MISSED), String::new())) }
}

/// Fails if every dataset takes inserts only and has lost changes, so that none could ever be right again.
fn require_recoverable(
    server: &mut Server,
    plans: &[Plan],
    old: &Position,
    verdicts: &[(Verdict, String)],
) -> Result<()> {
    let loss = |(verdict, _): &(Verdict, String)| match verdict {
        Verdict::Lost(reason) if *reason != fingerprint::OTHER_TABLE => Some(*reason),
        _ => None,
    };
    match Option::<Vec<_>>::from_iter(verdicts.iter().map(loss)) {
        Some(reasons) if plans.iter().all(Plan::takes_inserts_only) => {
            release::free(&mut server.client, old)?;
            Err(Error::new(format!(
                "{}, and a dataset that takes inserts only cannot be loaded again",
                reasons[0]
            )))
        }
        _ => Ok(()),
    }
}

/// Decides from a dataset's verdict how it starts.
fn start(
    server: &mut Server,
    plan: &Plan,
    old: &Position,
    verdict: Verdict,
    publication: String,
    request: &Request,
) -> Result<Start> {
    let followed = old.followed(plan.name());
    let gap = followed.and_then(|followed| followed.gap.clone());
    let mut start = Start { gap, catches_up_by: Some(publication.clone()), ..Start::default() };
    match verdict {
        Verdict::Same | Verdict::Extended => {}
        Verdict::Differs(reason) => start.note_difference(plan, reason, request),
        Verdict::Lost(reason) => start.note_loss(plan, reason, request),
    }
    let Some(followed) = followed else { return Ok(start) };
    if !plan.takes_inserts_only() || start.catches_up_by.is_none() {
        return Ok(start);
    }

    // A new partition may have come with rows. All of them are taken from the snapshot, and none from the old slot.
    let is_via_root =
        Publication::find(server, &publication, &plan.table)?.is_some_and(|found| found.is_via_root);
    for leaf in plan.table.leaves.iter().filter(|leaf| followed.fingerprint.lacks(plan, leaf)) {
        if !is_via_root {
            start.leaves.push(leaf.oid);
            continue;
        }
        // This publication does not say which partition a row is in, so only its changes can be taken.
        let has_older_rows = format!(
            "exists (select from {} t, pg_inherits i where t.tableoid = {1} and inhrelid = {1} and age(t.xmin) > age(i.xmin))",
            plan.table.quoted_name(),
            leaf.oid
        );
        if server.client.holds(&has_older_rows)? {
            start.note_difference(plan, "a partition was attached with rows in it", request);
        }
    }
    Ok(start)
}

/// Reads the transactions from an old position to `end` as one, or returns `None` if they cannot be had.
fn read_backlog(
    client: &mut Client,
    old: &Position,
    end: u64,
    members: &[usize],
    plans: &[Plan],
    starts: &[Start],
    budget: &Budget,
) -> Result<Option<Decoded>> {
    let mut routes = Vec::new();
    let mut publications = Vec::new();
    for at in members {
        let mut route = Route::whole(&plans[*at]);
        route.tables.retain(|table| !starts[*at].leaves.contains(table));
        routes.push(route);
        publications.extend(starts[*at].catches_up_by.clone());
    }
    let mut decoder = Decoder::new(routes, budget);
    let mut backlog = Decoded::default();
    let is_whole = slot::peek(client, &old.slot, &publications, end, &mut |message| {
        if let Some((commit, decoded)) = decoder.take(message)?
            && (old.lsn..end).contains(&commit.start)
        {
            backlog.changes.append(decoded.changes);
            backlog.mismatched.extend(decoded.mismatched);
            backlog.truncated.extend(decoded.truncated);
        }
        Ok(())
    })?;
    Ok(is_whole.then_some(backlog))
}
