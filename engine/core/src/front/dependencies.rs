//! Orders things that read each other: views, and the formulas of a sheet.

use crate::data::{Code, Error, Result};
use crate::front::text::Text;

/// The positions of `names`, each after all that it `reads`. Refuses a cycle, naming those on it and no other.
pub(crate) fn dependency_order(names: &[&Text], noun: &str, reads: &[Vec<usize>]) -> Result<Vec<usize>> {
    #[derive(Clone, Copy)]
    enum Visit {
        NotYet,
        /// On the path, at this depth.
        Open(usize),
        Done,
    }
    let (mut visits, mut order) = (vec![Visit::NotYet; names.len()], Vec::new());
    for root in 0..names.len() {
        // A stack of its own, since a chain may be thousands long.
        let mut path = Vec::<(usize, std::slice::Iter<'_, usize>)>::new();
        let mut next = Some(root);
        loop {
            match next.map(|at| (at, visits[at])) {
                Some((at, Visit::NotYet)) => {
                    visits[at] = Visit::Open(path.len());
                    path.push((at, reads[at].iter()));
                }
                Some((at, Visit::Open(depth))) => {
                    let cycle = path[depth..].iter().map(|(at, _)| *at).chain([at]);
                    let cycle: Vec<String> = cycle.map(|at| format!("`{}`", names[at].value)).collect();
                    let message = format!("{noun} read each other in a cycle: {}", cycle.join(" -> "));
                    return Err(Error::new(Code::Cycle, message).at(&names[at].span));
                }
                Some((_, Visit::Done)) => {}
                None => {
                    let (at, _) = path.pop().expect("it was on the path when its reads ran out");
                    visits[at] = Visit::Done;
                    order.push(at);
                }
            }
            let Some((_, unread)) = path.last_mut() else { break };
            next = unread.next().copied();
        }
    }
    Ok(order)
}
