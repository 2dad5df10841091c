//! Loads TPC-H's `lineitem` from CSV into a live engine, under queries 1 and 6, beside DuckDB on one thread.
//!
//! DuckDB's command must be on the path, unless the run is `--quick`.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tallyflow::{Engine, Pipeline, Transaction};
use tallyflow_benches::{again, cpu_time, is_quick, measuring, median, rounds};
use tpchgen::csv::LineItemCsv;
use tpchgen::distribution::Distributions;
use tpchgen::generators::LineItemGenerator;
use tpchgen::text::TextPool;

const Q1: &str = "
    select l_returnflag, l_linestatus, sum(l_quantity) as sum_qty, sum(l_extendedprice) as sum_base_price,
           sum(l_extendedprice * (1 - l_discount)) as sum_disc_price,
           sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) as sum_charge,
           avg(l_quantity) as avg_qty, avg(l_extendedprice) as avg_price, avg(l_discount) as avg_disc,
           count(*) as count_order
    from lineitem where l_shipdate <= date '1998-12-01' - interval '90' day
    group by l_returnflag, l_linestatus order by l_returnflag, l_linestatus";

const Q6: &str = "
    select sum(l_extendedprice * l_discount) as revenue from lineitem
    where l_shipdate >= date '1994-01-01' and l_shipdate < date '1994-01-01' + interval '1' year
      and l_discount between 0.06 - 0.01 and 0.06 + 0.01 and l_quantity < 24";

/// What a contender took, and its rows as CSV.
struct Run {
    cpu_time: Duration,
    rows: Vec<String>,
}

/// Writes the file, and returns how many rows it has, and query 6's answer in ten-thousandths.
fn write(path: &Path, scale: f64) -> (usize, i64) {
    let words = Distributions::static_default();
    let pool = TextPool::new(1 << 20, words);
    let mut file = BufWriter::new(std::fs::File::create(path).unwrap());
    writeln!(file, "{}", LineItemCsv::header()).unwrap();
    let (mut rows, mut revenue) = (0, 0);
    for line in LineItemGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, &pool).iter() {
        if line.l_shipdate.to_ymd().0 == 94 && (5..=7).contains(&line.l_discount.0) && line.l_quantity < 24 {
            revenue += line.l_extendedprice.0 * line.l_discount.0;
        }
        writeln!(file, "{}", LineItemCsv::new(line)).unwrap();
        rows += 1;
    }
    file.flush().unwrap();
    (rows, revenue)
}

/// Loads and answers in this process, and prints the seconds that it took and then the rows.
fn load(path: &str, key: &str) {
    let start = cpu_time();
    let datasets = format!("lineitem: {{source: {{file: {path:?}}}, {key}}}");
    let document =
        format!("{{datasets: {{{datasets}}}, views: {{q1: {{sql: {Q1:?}}}, q6: {{sql: {Q6:?}}}}}}}");
    let pipeline = Pipeline::from_yaml(&document).unwrap();
    let engine = tallyflow_sources::register(Engine::builder()).build_inline().unwrap();
    engine.install(&pipeline).unwrap();
    engine.intake(&pipeline).load(Transaction::new()).unwrap();
    let answers = ["q1", "q6"].map(|view| engine.view(view).unwrap().snapshot().unwrap());
    println!("{}", (cpu_time() - start).as_secs_f64());
    for row in answers.iter().flat_map(|answer| &answer.rows) {
        println!("{}", Vec::from_iter(row.values().map(|value| value.to_string())).join(","));
    }
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().expect("the program is there");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn tallyflow(path: &Path, key: &str) -> Run {
    let output = output_of(&mut again(&format!("{key}@{}", path.display())));
    let (seconds, rows) = output.split_once('\n').unwrap();
    Run {
        cpu_time: Duration::from_secs_f64(seconds.parse().unwrap()),
        rows: rows.lines().map(String::from).collect(),
    }
}

/// It infers its types too, and its table is in memory and has no key.
fn duckdb(path: &Path) -> Run {
    let create = format!(
        "create table lineitem as from read_csv('{}')",
        path.display().to_string().replace('\'', "''")
    );
    let commands = ["set threads = 1", ".timer on", &create, Q1, Q6];
    let mut command = Command::new("duckdb");
    command.args(["-csv", "-noheader"]).args(commands.iter().flat_map(|command| ["-c", command]));
    let mut run = Run { cpu_time: Duration::ZERO, rows: Vec::new() };
    for line in output_of(&mut command).lines() {
        match Vec::from_iter(line.split(' '))[..] {
            ["Run", "Time", .., "user", user, "sys", system] => {
                run.cpu_time +=
                    Duration::from_secs_f64(user.parse::<f64>().unwrap() + system.parse::<f64>().unwrap());
            }
            _ => run.rows.push(line.into()),
        }
    }
    run
}

/// DuckDB reads the prices as floats, so its sums are only near.
fn are_near(ours: &str, theirs: &str) -> bool {
    ours.split(',').zip(theirs.split(',')).all(|cells| {
        match (cells.0.parse::<f64>(), cells.1.parse::<f64>()) {
            (Ok(ours), Ok(theirs)) => (ours - theirs).abs() <= 1e-9 * ours.abs(),
            _ => cells.0 == cells.1,
        }
    })
}

fn main() {
    if let Some(wanted) = measuring() {
        let (key, path) = wanted.split_once('@').unwrap();
        return load(path, key);
    }
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = folder.path().join("lineitem.csv");
    println!("| CPU time, ms | DuckDB | a bag | with its key |\n|---|--:|--:|--:|");
    for &scale in if is_quick() { &[0.001][..] } else { &[0.1, 1.0] } {
        let (rows, revenue) = write(&path, scale);
        let mut timings: [Vec<Duration>; 3] = Default::default();
        for _ in 0..rounds(3) {
            let peer = (!is_quick()).then(|| duckdb(&path));
            for (key, timings) in ["", "key: [l_orderkey, l_linenumber]"].into_iter().zip(&mut timings[1..]) {
                let run = tallyflow(&path, key);
                assert_eq!(run.rows.last().unwrap().replace('.', ""), revenue.to_string());
                if let Some(peer) = &peer {
                    assert_eq!(run.rows.len(), peer.rows.len());
                    assert!(run.rows.iter().zip(&peer.rows).all(|(ours, theirs)| are_near(ours, theirs)));
                }
                timings.push(run.cpu_time);
            }
            timings[0].push(peer.map_or(Duration::ZERO, |peer| peer.cpu_time));
        }
        let [peer, bag, keyed] = timings.map(|timings| median(timings).as_secs_f64() * 1e3);
        println!(
            "| {rows} rows | {peer:.0} | {bag:.0} ({:.2}x) | {keyed:.0} ({:.2}x) |",
            bag / peer,
            keyed / peer
        );
    }
}
