//! TPC-H's tables, at a small scale.

use std::collections::BTreeSet;
use std::fmt::Display;

use tallyflow::{Date, Decimal, Value};
use tpchgen::distribution::Distributions;
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator, PartSuppGenerator,
    RegionGenerator, SupplierGenerator,
};
use tpchgen::text::TextPool;

use crate::subject::Rows;
use crate::tables::Table;

/// About 12,000 line items, 400 parts and 20 suppliers.
const SCALE: f64 = 0.002;

const REGION: &str = "r_regionkey integer, r_name varchar(25), r_comment varchar(152)";
const NATION: &str = "n_nationkey integer, n_name varchar(25), n_regionkey integer, n_comment varchar(152)";
const SUPPLIER: &str = "s_suppkey integer, s_name varchar(25), s_address varchar(40), s_nationkey integer, \
    s_phone varchar(15), s_acctbal numeric(15,2), s_comment varchar(101)";
const CUSTOMER: &str = "c_custkey integer, c_name varchar(25), c_address varchar(40), c_nationkey integer, \
    c_phone varchar(15), c_acctbal numeric(15,2), c_mktsegment varchar(10), c_comment varchar(117)";
const PART: &str = "p_partkey integer, p_name varchar(55), p_mfgr varchar(25), p_brand varchar(10), \
    p_type varchar(25), p_size integer, p_container varchar(10), p_retailprice numeric(15,2), \
    p_comment varchar(23)";
const PARTSUPP: &str = "ps_partkey integer, ps_suppkey integer, ps_availqty integer, \
    ps_supplycost numeric(15,2), ps_comment varchar(199)";
const ORDERS: &str = "o_orderkey integer, o_custkey integer, o_orderstatus char(1), \
    o_totalprice numeric(15,2), o_orderdate date, o_orderpriority varchar(15), o_clerk varchar(15), \
    o_shippriority integer, o_comment varchar(79)";
const LINEITEM: &str = "l_orderkey integer, l_partkey integer, l_suppkey integer, l_linenumber integer, \
    l_quantity numeric(15,2), l_extendedprice numeric(15,2), l_discount numeric(15,2), l_tax numeric(15,2), \
    l_returnflag char(1), l_linestatus char(1), l_shipdate date, l_commitdate date, l_receiptdate date, \
    l_shipinstruct varchar(25), l_shipmode varchar(10), l_comment varchar(44)";

/// Each table, still empty, and the rows for it.
pub fn generate() -> Vec<(Table, Rows)> {
    let words = Distributions::static_default();
    // The usual pool of text for comments is 300 MB, which takes long to make.
    let pool = &TextPool::new(1 << 20, words);
    let regions = RegionGenerator::new_with_distributions_and_text_pool(words, pool);
    let nations = NationGenerator::new_with_distributions_and_text_pool(words, pool);
    let suppliers = SupplierGenerator::new_with_distributions_and_text_pool(SCALE, 1, 1, words, pool);
    let customers = CustomerGenerator::new_with_distributions_and_text_pool(SCALE, 1, 1, words, pool);
    let parts = PartGenerator::new_with_distributions_and_text_pool(SCALE, 1, 1, words, pool);
    let supplies = PartSuppGenerator::new_with_text_pool(SCALE, 1, 1, pool);
    let orders = OrderGenerator::new_with_distributions_and_text_pool(SCALE, 1, 1, words, pool);
    let items = LineItemGenerator::new_with_distributions_and_text_pool(SCALE, 1, 1, words, pool);

    // Query 16 leaves out suppliers with complaints, and at this scale there would be none.
    let (supplier, mut supplier_rows) = parse(Table::new("supplier", SUPPLIER, &[0]), suppliers.iter());
    for row in supplier_rows.iter_mut().step_by(7) {
        row[6] = "Customer files Complaints".into();
    }
    vec![
        parse(Table::new("region", REGION, &[0]), regions.iter()),
        parse(Table::new("nation", NATION, &[0]), nations.iter()),
        (supplier, supplier_rows),
        parse(Table::new("customer", CUSTOMER, &[0]), customers.iter()),
        parse(Table::new("part", PART, &[0]), parts.iter()),
        parse(Table::new("partsupp", PARTSUPP, &[0, 1]), supplies.iter()),
        parse(Table::new("orders", ORDERS, &[0]), orders.iter()),
        parse(Table::new("lineitem", LINEITEM, &[0, 3]), items.iter()),
    ]
}

/// Reads records that print with `|` after each field.
fn parse(table: Table, records: impl Iterator<Item = impl Display>) -> (Table, Rows) {
    let mut keys = BTreeSet::new();
    let mut rows = Vec::new();
    for record in records {
        let line = record.to_string();
        let fields = line.split('|').zip(&table.columns);
        let row = Vec::from_iter(fields.map(|(field, (_, sql_type))| value(field, sql_type)));
        // With so few suppliers, a part may be given the same one twice.
        if keys.insert(Vec::from_iter(table.key.iter().map(|&at| row[at].clone()))) {
            rows.push(row);
        }
    }
    (table, rows)
}

fn value(field: &str, sql_type: &str) -> Value {
    match sql_type {
        "integer" => Value::Int(field.parse().unwrap()),
        "numeric(15,2)" => Value::Decimal(Decimal::parse(field).unwrap()),
        "date" => Value::Date(Date::parse(field).unwrap()),
        _ => field.into(),
    }
}
