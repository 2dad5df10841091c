//! What a run says of the engine's statistics: the rows that were dropped, and with `--stats` all the rest.

use comfy_table::{Cell, CellAlignment};
use tallyflow::{DatasetStats, Stats};

use crate::output;

/// Returns a warning for each dataset that has dropped rows between two readings of the statistics.
pub fn drops(before: &Stats, after: &Stats) -> Vec<String> {
    let counts =
        |dataset: &DatasetStats| [dataset.dropped_late, dataset.dropped_untimed, dataset.dropped_ahead];
    let reasons = ["behind the watermark", "with no time", "further ahead than `maxAhead`"];
    let mut warnings = Vec::new();
    for dataset in &after.datasets {
        let earlier = before.datasets.iter().find(|earlier| earlier.name == dataset.name);
        let counts_before = earlier.map_or([0; 3], counts);
        let counts_after = counts(dataset);
        let mut parts = Vec::new();
        for (index, reason) in reasons.iter().enumerate() {
            let dropped = counts_after[index] - counts_before[index];
            if dropped > 0 {
                parts.push(format!("{dropped} {reason}"));
            }
        }
        if !parts.is_empty() {
            warnings.push(format!("warning: dataset `{}` dropped rows: {}", dataset.name, parts.join(", ")));
        }
    }
    warnings
}

/// Returns the text that `--stats` prints.
pub fn report(stats: &Stats) -> String {
    let mut lines = vec![format!("version {}", stats.version)];
    if let Some(storage) = &stats.storage {
        lines.push(format!(
            "journal: {} bytes, after {} syncs and {} rewrites",
            storage.bytes, storage.syncs, storage.rewrites
        ));
    }
    for dataset in &stats.datasets {
        let watermark =
            dataset.watermark.map(|time| format!(", with the watermark at {time}")).unwrap_or_default();
        lines.push(format!(
            "dataset {}: {} rows in {} bytes{watermark}",
            dataset.name, dataset.rows, dataset.bytes
        ));
    }
    for index in &stats.indexes {
        let columns = index.columns.join(", ");
        let views = index.views.join(", ");
        lines.push(format!("index of {} by {columns}: {} bytes, read by {views}", index.source, index.bytes));
    }
    for view in &stats.views {
        let header = ["stage", "rows in", "rows out", "cells evaluated", "rows touched", "groups", "bytes"];
        let mut table = output::table(header.map(String::from));
        for stage in &view.stages {
            let numbers = [
                stage.rows_in,
                stage.rows_out,
                stage.cells_evaluated,
                stage.rows_touched,
                stage.groups,
                stage.bytes,
            ];
            let numbers = numbers.map(|number| Cell::new(number).set_alignment(CellAlignment::Right));
            let label = Cell::new(format!("{} {}", stage.stage, stage.op));
            table.add_row(Vec::from_iter([label].into_iter().chain(numbers)));
        }
        lines.push(format!("view {}: {} bytes for reads\n{table}", view.name, view.bytes));
        for stage in view.stages.iter().filter(|stage| stage.column_bytes + stage.spilled_bytes > 0) {
            let resident = stage.column_bytes;
            let spilled = stage.spilled_bytes;
            lines.push(format!(
                "stage {}: typed columns have {resident} bytes in memory and {spilled} spilled",
                stage.stage
            ));
        }
        for stage in view.stages.iter().filter(|stage| stage.blanked.count() > 0) {
            let count = stage.blanked.count();
            let errors = output::errors(&stage.blanked);
            lines.push(format!(
                "stage {}: errors that left a null, or a row out: {count}\n{errors}",
                stage.stage
            ));
        }
    }
    lines.join("\n")
}
