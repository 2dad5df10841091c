//! A typed loop over two hash maps: the most that any engine could hope for.

use foldhash::HashMap;

use crate::{Contender, GROUPS, Sale, Totals};

#[derive(Default)]
pub struct Plain {
    sales: HashMap<i64, (i64, i64)>,
    groups: HashMap<i64, (i64, i64, f64)>,
}

impl Contender for Plain {
    fn upsert(&mut self, sales: &[Sale]) {
        for sale in sales {
            let old = self.sales.insert(sale.id, (sale.group, sale.amount));
            for ((group, amount), diff) in
                old.map(|old| (old, -1)).into_iter().chain([((sale.group, sale.amount), 1)])
            {
                let (count, sum, avg) = self.groups.entry(group).or_default();
                (*count, *sum) = (*count + diff, *sum + diff * amount);
                *avg = *sum as f64 / *count as f64;
            }
        }
    }

    fn totals(&self) -> Totals {
        (0..GROUPS as i64)
            .map(|group| self.groups.get(&group).copied().filter(|(count, ..)| *count > 0))
            .collect()
    }
}
