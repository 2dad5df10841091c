//! TPC-H's queries, with their parameters filled in.

/// For each query: its parameters, the columns that its `order by` names, and how many rows it asks for.
///
/// The parameters are the specification's for validation, except where those find little or nothing at a small scale.
const QUERIES: [(&str, &[usize], Option<usize>); 22] = [
    ("90", &[0, 1], None),
    ("42|STEEL|AMERICA", &[0, 2, 1, 3], Some(100)),
    ("BUILDING|1995-03-15", &[1, 2], Some(10)),
    ("1993-07-01", &[0], None),
    ("ASIA|1994-01-01", &[1], None),
    ("1994-01-01|0.06|24", &[], None),
    ("CANADA|MOROCCO", &[0, 1, 2], None),
    ("PERU|AMERICA|STANDARD PLATED STEEL", &[0], None),
    ("green", &[0, 1], None),
    ("1993-10-01", &[2], Some(20)),
    ("INDIA|0.005", &[1], None),
    ("MAIL|SHIP|1994-01-01", &[0], None),
    ("special|requests", &[1, 0], None),
    ("1995-09-01", &[], None),
    ("1996-01-01", &[0], None),
    ("Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9", &[3, 0, 1, 2], None),
    ("Brand#21|WRAP DRUM", &[], None),
    ("220", &[4, 3], Some(100)),
    ("Brand#13|Brand#32|Brand#43|1|20|27", &[], None),
    ("bisque|1994-01-01|CANADA", &[0], None),
    ("UNITED STATES", &[1, 0], Some(100)),
    ("13|31|23|29|30|18|17", &[0], None),
];

pub struct Query {
    pub name: String,
    /// The `create view` that it reads, if any.
    pub view: Option<String>,
    select: String,
    pub ordered_columns: &'static [usize],
    pub limit: Option<usize>,
}

impl Query {
    pub fn text(&self) -> String {
        match self.limit {
            Some(limit) => format!("{} limit {limit}", self.select),
            None => self.select.clone(),
        }
    }

    /// The query that gives every row that a right answer may have.
    pub fn text_with_ties(&self) -> String {
        match self.limit {
            Some(limit) => format!("{} fetch first {limit} rows with ties", self.select),
            None => self.select.clone(),
        }
    }
}

pub fn all() -> Vec<Query> {
    let mut queries = Vec::new();
    for (number, (parameters, ordered_columns, limit)) in (1..).zip(QUERIES) {
        let template = tpchgen::q_and_a::queries::query(number).unwrap();
        // PostgreSQL does not take the precision of an interval's days, which query 1 gives.
        let mut text = template.replace("day (3)", "day").replace("revenue:s", "revenue0");
        // The last goes first, so that `:10` is not taken for `:1`.
        for (index, parameter) in Vec::from_iter(parameters.split('|')).iter().enumerate().rev() {
            text = text.replace(&format!(":{}", index + 1), parameter);
        }
        let statement = |word| text.split(';').map(str::trim).find(|statement| statement.starts_with(word));
        queries.push(Query {
            name: format!("q{number}"),
            view: statement("create").map(String::from),
            select: statement("select").unwrap().into(),
            ordered_columns,
            limit,
        });
    }
    queries
}
