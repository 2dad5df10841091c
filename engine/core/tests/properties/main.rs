//! Random pipelines under random transactions, held at every version to a from-scratch evaluator.
//!
//! Each run is seeded. `TALLYFLOW_SEEDS=1000..9000` runs other seeds than the usual ones.

mod arrivals;
mod disk;
mod event_time;
mod expr;
mod finals;
mod generate;
#[path = "../library/loopback.rs"]
mod loopback;
mod models;
mod oracle;
mod power;
mod relations;
mod replica;
mod rewrites;
mod run;
mod value;
mod window;

use std::ops::Range;

use tallyflow::{Engine, EngineBuilder, Host};

use crate::generate::WINDOW_FUNCTIONS;
use crate::oracle::FEATURES;
use crate::run::{Coverage, Run, Setup};

#[test]
fn views_equal_the_from_scratch_evaluator_inline() {
    let coverage = explore(1_000..1_500, Setup::default(), |builder| builder.build_inline().unwrap());
    assert!(coverage.linked > 500 && coverage.lazily_matched > 10, "{coverage:?}");
    assert!(coverage.as_of > 200 && coverage.skipped > 20 && coverage.deferring > 0, "{coverage:?}");
    assert!(FEATURES.iter().all(|feature| coverage.features.contains(feature)), "{coverage:?}");
    assert!(WINDOW_FUNCTIONS.iter().all(|function| coverage.windows.contains(function)), "{coverage:?}");
}

#[test]
fn views_equal_the_from_scratch_evaluator_on_three_workers() {
    let coverage = explore(300..420, Setup::default(), |builder| builder.workers(3).build().unwrap());
    assert!(coverage.deferring > 0, "{coverage:?}");
}

#[test]
fn views_equal_the_from_scratch_evaluator_on_a_cluster() {
    explore(4_000..4_050, Setup::default(), on_a_cluster);
}

fn on_a_cluster(builder: EngineBuilder) -> Engine {
    let addresses = [loopback::free_address(), loopback::free_address()];
    let worker = Engine::builder().cluster(&addresses);
    std::thread::spawn(move || worker.work(1).unwrap());
    builder.cluster(&addresses).build().unwrap()
}

#[test]
fn views_that_are_built_a_row_at_a_time_between_transactions_are_equal() {
    let setup = Setup { is_sliced: true, ..Setup::default() };
    let inline = explore(7_000..7_120, setup, |builder| builder.build_inline().unwrap());
    assert!(inline.interleaved > 500 && inline.served_by_old > 20 && inline.cancelled > 5, "{inline:?}");
}

#[test]
fn views_that_many_workers_build_a_row_at_a_time_are_equal() {
    let setup = Setup { is_sliced: true, ..Setup::default() };
    let three = explore(7_200..7_240, setup, |builder| builder.workers(3).build().unwrap());
    let cluster = explore(7_300..7_315, setup, on_a_cluster);
    assert!(three.interleaved > 20 && cluster.interleaved > 5, "{three:?} {cluster:?}");
}

#[test]
fn views_stay_equal_across_restarts_when_checkpoints_are_taken_a_row_at_a_time() {
    for (seeds, has_stream) in [(7_400..7_430, false), (7_430..7_445, true)] {
        let setup = Setup { is_sliced: true, is_durable: true, has_stream, ..Setup::default() };
        let coverage = explore(seeds, setup, |builder| builder.build_inline().unwrap());
        assert!(coverage.rewrites > 0, "{coverage:?}");
    }
}

#[test]
fn views_that_are_suspended_for_memory_are_equal_whenever_they_are_not() {
    for (first, is_sliced) in [(8_000, false), (8_200, true)] {
        let setup = Setup { is_tight: true, is_sliced, ..Setup::default() };
        let inline = explore(first..first + 60, setup, |builder| builder.build_inline().unwrap());
        assert!(inline.suspended > 20 && inline.revived > 3 && inline.refused > 3, "{inline:?}");
        let three = explore(first + 100..first + 125, setup, |builder| builder.workers(3).build().unwrap());
        let cluster = explore(first + 150..first + 160, setup, on_a_cluster);
        assert!(three.suspended > 10 && cluster.suspended > 0, "{three:?} {cluster:?}");
    }
}

#[test]
fn views_stay_equal_when_accumulators_come_from_the_arrangement() {
    let inline =
        explore(500..650, Setup::default(), |builder| builder.cached_groups(1).build_inline().unwrap());
    let three =
        explore(650..710, Setup::default(), |builder| builder.cached_groups(1).workers(3).build().unwrap());
    assert!(inline.arrangement_reads > 100 && three.arrangement_reads > 20);
}

#[test]
fn views_stay_equal_over_a_dataset_that_keeps_no_rows() {
    let setup = Setup { has_stream: true, ..Setup::default() };
    let inline = explore(2_000..2_120, setup, |builder| builder.build_inline().unwrap());
    assert!(inline.replaced > 20, "{inline:?}");
    explore(2_120..2_160, setup, |builder| builder.workers(3).build().unwrap());
}

#[test]
fn views_stay_equal_across_restarts_with_other_numbers_of_workers() {
    let workers = std::cell::Cell::new(0);
    for (seeds, has_stream) in [(3_000..3_050, false), (3_050..3_090, true)] {
        let coverage =
            explore(seeds, Setup { has_stream, is_durable: true, ..Setup::default() }, |builder| {
                builder.workers(workers.replace(workers.get() + 1) % 3 + 1).build().unwrap()
            });
        assert!(coverage.rewrites > 10, "{coverage:?}");
    }
}

#[test]
fn views_stay_equal_without_each_rewrite() {
    for (at, rewrite) in (0..).zip(rewrites::REWRITES) {
        let first = 5_000 + 40 * at;
        explore(first..first + 40, Setup::default(), |builder| {
            builder.without_rewrite(rewrite).build_inline().unwrap()
        });
    }
}

#[test]
fn views_stay_equal_under_transactions_larger_than_a_chunk() {
    let setup = Setup { is_large: true, ..Setup::default() };
    let workers = |seed: u64| 1 + seed as usize % 2;
    let mut coverage = Coverage::default();
    // Every third seed is mostly windows, which the evaluator takes too long over.
    for seed in seeds(6_000..6_018).filter(|seed| !seed.is_multiple_of(3)) {
        Run::new(seed, setup, &|builder| builder.workers(workers(seed)).build().unwrap()).play(&mut coverage);
    }
    assert!(coverage.large > 10, "{coverage:?}");
}

fn seeds(usual: Range<u64>) -> Range<u64> {
    std::env::var("TALLYFLOW_SEEDS").map_or(usual, |seeds| {
        let (first, end) = seeds.split_once("..").expect("seeds such as 0..100");
        first.parse().unwrap()..end.parse().unwrap()
    })
}

fn explore<H: Host + 'static>(
    usual: Range<u64>,
    setup: Setup,
    start: impl Fn(EngineBuilder) -> Engine<H>,
) -> Coverage {
    let mut coverage = Coverage::default();
    for seed in seeds(usual) {
        Run::new(seed, setup, &start).play(&mut coverage);
    }
    assert!(coverage.with_rows > coverage.failed && coverage.failed > 0, "{coverage:?}");
    coverage
}
