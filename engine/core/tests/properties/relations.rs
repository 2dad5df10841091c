//! The stages that read a second table, from scratch: every row against every other.

use serde_json::{Value as Json, json};

use crate::expr::{Agg, Expr, infix};
use crate::oracle::{Row, Table, aggregate, aggs_document};
use crate::value::Val;

#[derive(Clone, Debug)]
pub struct Link {
    pub dataset: String,
    pub on: Vec<(String, String)>,
    pub filter: Option<Expr>,
    pub how: How,
    pub as_of: Option<AsOf>,
    /// Its names start with `left.` or `right.`. It cannot fail.
    pub condition: Option<Expr>,
    pub within: Option<Within>,
}

#[derive(Clone, Debug)]
pub struct Within {
    pub left: String,
    pub right: String,
    pub before: i64,
    pub after: i64,
}

impl Within {
    fn admits(&self, left: &Row, right: &Row) -> bool {
        let end = |op, size| infix(left.get(&self.left), op, Val::Int(size)).unwrap();
        let is_ordered = |greater, lesser| infix(greater, ">=", lesser) == Ok(Val::Bool(true));
        is_ordered(right.get(&self.right), end("-", self.before))
            && is_ordered(end("+", self.after), right.get(&self.right))
    }
}

#[derive(Clone, Debug)]
pub struct AsOf {
    pub left: String,
    pub right: String,
    pub tolerance: Option<Val>,
}

impl AsOf {
    /// With a tolerance to measure, a moment must be a number.
    fn check(&self, stage: usize, table: &mut Table, name: &str) {
        if self.tolerance.as_ref().is_some_and(|tolerance| !tolerance.is_zero()) {
            let fits = |value: Val| value.is_number() || value.is_null();
            table.each_row(stage, |row| fits(row.get(name)).then_some(true).ok_or("wrong_type"));
        }
    }

    fn admits(&self, left: &Row, right: &Row) -> bool {
        let (ours, theirs) = (left.get(&self.left), right.get(&self.right));
        let is_near = |tolerance: &Val| match ours.fraction().and(theirs.fraction()) {
            Some(_) => ours.as_printed().1 - theirs.as_printed().1 <= tolerance.as_printed().1,
            None => ours.compare(&theirs).is_eq(),
        };
        !ours.is_null()
            && ours.kind() == theirs.kind()
            && theirs.compare(&ours).is_le()
            && self.tolerance.as_ref().is_none_or(is_near)
    }
}

#[derive(Clone, Debug)]
pub enum How {
    Join { mode: &'static str, is_lookup: bool, select: Option<Vec<String>>, prefix: String },
    Related { aggs: Vec<(String, Agg)>, is_lazy: bool },
    Union,
}

impl Link {
    pub fn left_names(&self) -> impl Iterator<Item = &str> {
        self.on
            .iter()
            .map(|(name, _)| &**name)
            .chain(self.as_of.iter().map(|as_of| &*as_of.left))
            .chain(self.tested_names("left."))
    }

    /// The columns of one side that its `condition` and its `within` read.
    fn tested_names(&self, side: &'static str) -> impl Iterator<Item = &str> {
        let names =
            self.condition.iter().flat_map(Expr::names).filter_map(move |name| name.strip_prefix(side));
        names.chain(
            self.within
                .iter()
                .map(move |within| if side == "left." { &*within.left } else { &*within.right }),
        )
    }

    fn matches(&self, left: &Row, right: &Row) -> bool {
        let of_side = |leaf: &Expr| match leaf.names()[0].split_once('.').unwrap() {
            ("left", name) => Ok(left.get(name)),
            (_, name) => Ok(right.get(name)),
        };
        self.on.iter().all(|(ours, theirs)| {
            !left.get(ours).is_null() && left.get(ours).compare(&right.get(theirs)).is_eq()
        }) && self.condition.as_ref().is_none_or(|condition| condition.truth(&of_side) == Ok(Some(true)))
            && self.within.as_ref().is_none_or(|within| within.admits(left, right))
    }

    pub fn apply(&self, stage: usize, left: &mut Table, mut right: Table) {
        let mut read = Vec::from_iter(
            self.on.iter().map(|(_, name)| &**name).chain(self.filter.iter().flat_map(Expr::names)),
        );
        match &self.how {
            How::Join { select, .. } => read.extend(select.iter().flatten().map(String::as_str)),
            How::Related { aggs, .. } => read.extend(aggs.iter().flat_map(|(_, agg)| agg.names())),
            How::Union => {}
        }
        read.extend(self.as_of.iter().map(|as_of| &*as_of.right));
        read.extend(self.tested_names("right."));
        right.require(stage, &read);
        if let How::Related { is_lazy: true, .. } = self.how {
            // Errors in children that have no parent need not show, and the lazy regime never sees them.
            right.rows.retain(|child| left.rows.iter().any(|parent| self.matches(parent, child)));
        }
        if let Some(filter) = &self.filter {
            right.each_row(stage, |row| Ok(filter.truth(&|leaf| row.leaf(leaf))? == Some(true)));
        }
        if let Some(as_of) = &self.as_of {
            as_of.check(stage, left, &as_of.left);
            as_of.check(stage, &mut right, &as_of.right);
            right.rows.sort_by(|one, other| one.get(&as_of.right).compare(&other.get(&as_of.right)));
        }
        match &self.how {
            How::Join { mode, is_lookup, select, prefix } => {
                self.join(left, &right, (mode, *is_lookup), select, prefix)
            }
            How::Related { aggs, .. } => self.relate(stage, left, &mut right, aggs),
            How::Union => union(left, &right),
        }
        left.take_state_of(right);
    }

    fn join(
        &self,
        left: &mut Table,
        right: &Table,
        (mode, is_lookup): (&str, bool),
        select: &Option<Vec<String>>,
        prefix: &str,
    ) {
        if matches!(mode, "semi" | "anti") {
            return left
                .rows
                .retain(|row| right.rows.iter().any(|other| self.matches(row, other)) == (mode == "semi"));
        }
        let rest = right.columns.iter().filter(|name| self.on.iter().all(|(_, key)| key != *name));
        let added = select.clone().unwrap_or_else(|| rest.cloned().collect());
        let pair = |ours: Option<&Row>, theirs: Option<&Row>| {
            let mut row = ours.cloned().unwrap_or_default();
            row.cells.extend(
                added
                    .iter()
                    .map(|name| (format!("{prefix}{name}"), theirs.map_or(Val::Null, |row| row.get(name)))),
            );
            if !is_lookup {
                let part = |row: Option<&Row>| {
                    [vec![Val::Bool(row.is_some())], row.map_or(Vec::new(), |row| row.identity.clone())]
                };
                row.identity = [part(ours), part(theirs)].concat().concat();
            }
            row
        };
        let mut rows = Vec::new();
        for ours in &left.rows {
            let mut matches =
                Vec::from_iter(right.rows.iter().filter(|theirs| self.matches(ours, theirs)).map(Some));
            matches
                .retain(|theirs| self.as_of.as_ref().is_none_or(|as_of| as_of.admits(ours, theirs.unwrap())));
            matches.drain(..if is_lookup { matches.len().saturating_sub(1) } else { 0 });
            matches.extend((matches.is_empty() && matches!(mode, "left" | "full")).then_some(None));
            rows.extend(matches.into_iter().map(|theirs| pair(Some(ours), theirs)));
        }
        if matches!(mode, "right" | "full") {
            for theirs in
                right.rows.iter().filter(|theirs| !left.rows.iter().any(|ours| self.matches(ours, theirs)))
            {
                rows.push(pair(None, Some(theirs)));
                let keys = self.on.iter().map(|(ours, key)| (ours.clone(), theirs.get(key)));
                rows.last_mut().unwrap().cells.extend(keys);
            }
            self.on.iter().for_each(|(ours, theirs)| left.take_order(ours, right, theirs));
        }
        left.rows = rows;
        for name in added {
            left.set_column(&format!("{prefix}{name}"), None);
            left.take_order(&format!("{prefix}{name}"), right, &name);
        }
    }

    fn relate(&self, stage: usize, parents: &mut Table, children: &mut Table, aggs: &[(String, Agg)]) {
        aggregate(stage, &Vec::from_iter(self.on.iter().map(|(_, key)| key.clone())), aggs, children);
        for parent in &mut parents.rows {
            let group = children.rows.iter().find(|group| self.matches(parent, group));
            let value = |(name, agg): &(String, Agg)| {
                group.map_or_else(|| agg.over(Vec::new()).unwrap(), |group| group.get(name))
            };
            parent.cells.extend(aggs.iter().map(|agg| (agg.0.clone(), value(agg))));
        }
        aggs.iter().for_each(|(name, _)| parents.set_column(name, None));
    }

    pub fn document(&self) -> Json {
        let on = Vec::from_iter(self.on.iter().map(|(left, right)| json!({"left": left, "right": right})));
        let (dataset, filter) = (&self.dataset, self.filter.as_ref().map(Expr::to_string));
        let mut document = match &self.how {
            How::Join { mode, is_lookup, select, prefix } => json!({
                "op": if *is_lookup { "lookup" } else { "join" }, "dataset": dataset, "on": on, "where": filter,
                "mode": mode, "select": select, "prefix": Some(prefix).filter(|prefix| !prefix.is_empty()),
            }),
            How::Related { aggs, is_lazy } => json!({
                "op": "related", "dataset": dataset, "on": on, "where": filter,
                "aggs": aggs_document(aggs), "regime": if *is_lazy { "lazy" } else { "eager" },
            }),
            How::Union => json!({"op": "union", "dataset": dataset}),
        };
        if let Some(condition) = &self.condition {
            document["condition"] = json!(condition.to_string());
        }
        if let Some(Within { left, right, before, after }) = &self.within {
            document["within"] = json!({"left": left, "right": right, "before": before, "after": after});
        }
        if let Some(AsOf { left, right, tolerance }) = &self.as_of {
            document["asOf"] =
                json!({"left": left, "right": right, "tolerance": tolerance.as_ref().map(Val::to_engine)});
        }
        document
    }
}

fn union(left: &mut Table, right: &Table) {
    let sides = [&*left, right].into_iter().zip(0..).flat_map(|(table, side)| {
        table.rows.iter().map(move |row| Row {
            identity: [&[Val::Int(side)], &row.identity[..]].concat(),
            cells: table.columns.iter().map(|name| (name.clone(), row.get(name))).collect(),
        })
    });
    left.rows = sides.collect();
    for name in &right.columns {
        if !left.columns.contains(name) {
            left.set_column(name, None);
        }
        left.take_order(name, right, name);
    }
}
