//! `--stats`.

use comfy_table::{Cell, CellAlignment};
use tallyflow::Stats;

use crate::output;

pub fn report(stats: &Stats) -> String {
    let mut lines = vec![format!("version {}", stats.version)];
    for dataset in &stats.datasets {
        lines.push(format!("dataset {}: {} rows in {} bytes", dataset.name, dataset.rows, dataset.bytes));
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
            lines.push(format!("stage {}: errors that left a null: {count}\n{errors}", stage.stage));
        }
    }
    lines.join("\n")
}
