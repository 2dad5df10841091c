//! Has windows with the same keys share one step, and so one copy of the rows.
//!
//! A window's columns can join an earlier step if only windows and computed columns lie between, and none of those makes
//! a column that they read. The computed columns become columns of a window too. One that fails then leaves a null, and
//! no longer leaves its row out, so this is not done under `onError: skip`.
//!
//! ```text
//! window a = lag(x) by day            window a = lag(x),
//! compute b = x - a             =>           b = x - a,
//! window c = sum(b) by day                   c = sum(b) by day
//! ```

use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::window::{Source, WindowColumn};

use crate::logical::{ColumnId, Logical, Op, SiteInfo, Step, Window};

pub(super) fn rewrite(view: &mut Logical) {
    view.rel.rewrite_each(&mut |rel| {
        for step in std::mem::take(&mut rel.steps) {
            match step.op {
                Op::Window(window) => add_window(&mut rel.steps, window, step.site, &mut view.sites),
                _ => rel.steps.push(step),
            }
        }
    });
}

fn add_window(steps: &mut Vec<Step>, window: Window, site: Site, sites: &mut [SiteInfo]) {
    if let Some(alike) = find_alike(steps, &window, sites) {
        absorb_maps(steps, alike, sites);
        let inputs: Vec<ColumnId> = window.columns.iter().flat_map(|column| column.source.inputs()).collect();
        if can_read(steps, alike, &inputs) {
            return columns_of(&mut steps[alike]).extend(window.columns);
        }
    }
    steps.push(Step::new(Op::Window(window), site));
}

/// The last window with the same keys, if the rows have stayed the same since.
fn find_alike(steps: &[Step], window: &Window, sites: &[SiteInfo]) -> Option<usize> {
    for (at, step) in steps.iter().enumerate().rev() {
        match &step.op {
            Op::Window(earlier) if earlier.has_keys_of(window) => return Some(at),
            Op::Window(_) => {}
            Op::Map(..) if !sites[step.site].tolerated => {}
            _ => break,
        }
    }
    None
}

/// Moves each computed column after the window at `alike` into that one if it can go there, or else into the last before it.
fn absorb_maps(steps: &mut Vec<Step>, alike: usize, sites: &mut [SiteInfo]) {
    for step in steps.split_off(alike + 1) {
        let Op::Map(column, expr) = step.op else {
            steps.push(step);
            continue;
        };
        let source = Source::Row(expr);
        let target = if can_read(steps, alike, &source.inputs()) { alike } else { steps.len() - 1 };
        sites[step.site].stands_in = true;
        columns_of(&mut steps[target]).push(WindowColumn { slot: column, source, site: step.site });
    }
}

/// Whether no step after the one at `at` makes any of these columns.
fn can_read(steps: &[Step], at: usize, columns: &[ColumnId]) -> bool {
    steps[at + 1..].iter().all(|step| !columns.iter().any(|column| step.op.brings(*column)))
}

fn columns_of(step: &mut Step) -> &mut Vec<WindowColumn> {
    let Op::Window(window) = &mut step.op else { unreachable!("only windows are merged into") };
    &mut window.columns
}
