//! What a run says of the engine's statistics: the rows that were dropped, and with `--stats` all the rest.

use comfy_table::{Cell, CellAlignment};
use tallyflow::{DatasetStats, Stats};

use crate::output;

/// A warning for each dataset that has dropped rows between two readings.
pub fn drops(before: &Stats, after: &Stats) -> Vec<String> {
    let counts =
        |dataset: &DatasetStats| [dataset.dropped_late, dataset.dropped_untimed, dataset.dropped_ahead];
    let warnings = after.datasets.iter().filter_map(|after| {
        let before = before.datasets.iter().find(|before| before.name == after.name).map_or([0; 3], counts);
        let reasons = ["behind the watermark", "with no time", "further ahead than `maxAhead`"];
        let dropped = counts(after).into_iter().zip(before).map(|(after, before)| after - before);
        let parts = Vec::from_iter(
            dropped
                .zip(reasons)
                .filter(|(count, _)| *count > 0)
                .map(|(count, reason)| format!("{count} {reason}")),
        );
        (!parts.is_empty())
            .then(|| format!("warning: dataset `{}` dropped rows: {}", after.name, parts.join(", ")))
    });
    warnings.collect()
}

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
        let (columns, views) = (index.columns.join(", "), index.views.join(", "));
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
            table.add_row(
                [Cell::new(format!("{} {}", stage.stage, stage.op))]
                    .into_iter()
                    .chain(numbers)
                    .collect::<Vec<_>>(),
            );
        }
        lines.push(format!("view {}: {} bytes for reads\n{table}", view.name, view.bytes));
        for stage in view.stages.iter().filter(|stage| stage.column_bytes + stage.spilled_bytes > 0) {
            let (resident, spilled) = (stage.column_bytes, stage.spilled_bytes);
            lines.push(format!(
                "stage {}: typed columns have {resident} bytes in memory and {spilled} spilled",
                stage.stage
            ));
        }
        for stage in view.stages.iter().filter(|stage| stage.blanked.count() > 0) {
            let (count, errors) = (stage.blanked.count(), output::errors(&stage.blanked));
            lines.push(format!(
                "stage {}: errors that left a null, or a row out: {count}\n{errors}",
                stage.stage
            ));
        }
    }
    lines.join("\n")
}
