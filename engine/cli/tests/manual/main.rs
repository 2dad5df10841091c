//! Holds the README and `docs/` to the product.
#![cfg(unix)]

#[path = "../../../core/tests/library/loopback.rs"]
mod loopback;
mod pages;
mod shell;
mod sql;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use crate::pages::*;

/// Runs the command in a new folder with these files, and gives all that it prints.
fn tallyflow(arguments: &str, files: &[(&str, &str)]) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(root().join("examples"), folder.path().join("examples")).unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_tallyflow"));
    let output = command.args(arguments.split_whitespace()).current_dir(&folder).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn no_block_is_left_out() {
    let mut others = Vec::new();
    for page in pages() {
        for (language, _) in all_blocks(&page) {
            match &*language {
                "rust" => assert!(read("examples/src/lib.rs").contains(&page), "{page}"),
                "yaml" | "text" => {}
                _ => others.push(format!("{page} {language}")),
            }
        }
    }
    // The JavaScript is run by the console's tests, and the SQL by PostgreSQL's.
    let checked = [
        "README.md sh",
        "docs/embedding.md sh",
        "docs/http.md js",
        "docs/http.md sh",
        "docs/model.md json",
        "docs/postgres.md sql",
        "docs/serving.md sh",
        "docs/sql.md sql",
        "docs/time.md sql",
        "docs/upkeep.md sh",
    ];
    assert_eq!(BTreeSet::from_iter(others), BTreeSet::from(checked.map(String::from)));
}

#[test]
fn every_document_and_list_of_stages_passes_the_check() {
    let mut count = 0;
    for page in pages() {
        for (_, yaml) in all_blocks(&page).into_iter().filter(|(language, _)| language == "yaml") {
            let document = if yaml.starts_with('-') {
                format!("datasets: {{rows: {{}}}}\nfrom: rows\npipe:\n{yaml}")
            } else {
                yaml
            };
            let outcome = tallyflow("check doc.yaml", &[("doc.yaml", &document)]);
            let lacks_feature = !cfg!(feature = "kafka") && document.contains("kafka:");
            assert!(
                outcome.starts_with("doc.yaml: ok\n") || (lacks_feature && outcome.contains("`kafka`")),
                "{page}: {outcome}"
            );
            count += 1;
        }
    }
    assert!(count >= 9);
}

#[test]
fn pipeline_example_prints_the_table_that_is_shown() {
    let ([_, _, run, _], [_, table]) = (blocks("README.md", "sh"), blocks("README.md", "text"));
    let output = tallyflow(run.strip_prefix("cargo run -- ").unwrap(), &[]);
    assert!(output.contains(&table), "{output}");
}

#[test]
fn other_cargo_commands_are_those_that_ci_runs() {
    let ([_, commands, _, _], [example]) = (blocks("README.md", "sh"), blocks("docs/embedding.md", "sh"));
    let scripts = read(".ci/run") + &read(".ci/ship");
    for command in commands.lines() {
        assert!(scripts.contains(command.split('#').next().unwrap().trim()), "{command}");
    }
    let name = example.trim().strip_prefix("cargo run -p tallyflow-examples --example ").unwrap();
    assert!(root().join(format!("examples/{name}.rs")).exists(), "{example}");
    for rest in prose("docs/figures.md").split("--bench ").skip(1) {
        let name = rest.split('`').next().unwrap();
        assert!(read("benches/Cargo.toml").contains(&format!("name = \"{name}\"")), "{name}");
    }
}

#[test]
fn change_and_events_are_as_shown() {
    let [update, events] = blocks("docs/model.md", "json");
    let document = "
        datasets: {sales: {key: id, columns: {id: int, revenue: int, units: int}}}
        from: sales
        pipe: [{op: sheet, formulas: {as: price, expr: revenue / units}}, {op: project, select: [id, price]}]";
    let changes = update
        + r#"{"op": "update", "dataset": "sales", "row": {"id": 7, "units": 0}}
             {"op": "delete", "dataset": "sales", "row": {"id": 7}}"#;
    let files = [("doc", document), ("rows.csv", "id,revenue,units\n7,120,2\n"), ("changes", &changes)];
    assert_eq!(tallyflow("run doc --data sales=rows.csv --changes changes --emit changes", &files), events);
}

#[test]
fn mistake_is_marked_as_shown() {
    let [_, shown] = blocks("docs/command.md", "text");
    let document = "from: t\npipe:\n  - op: compute\n    as: n\n    expr: 1 + lenght(x)\n";
    assert_eq!(tallyflow("check bad.yaml", &[("bad.yaml", document)]), shown);
}

#[test]
fn usage_has_the_flags_that_each_command_has() {
    let flags = |text: &str| {
        let words = text.split(|letter: char| !letter.is_alphabetic() && letter != '-');
        let is_own = |flag: &&str| !["--help", "--limit", "--cluster-timeout"].contains(flag);
        BTreeSet::from_iter(words.filter(|word| word.starts_with("--")).filter(is_own).map(String::from))
    };
    let ([most, _], [serving]) = (blocks("docs/command.md", "text"), blocks("docs/serving.md", "text"));
    for usage in (most + &serving).split("tallyflow ").skip(1) {
        let help = tallyflow(&format!("{} --help", usage.split_whitespace().next().unwrap()), &[]);
        assert!(help.contains("Usage: tallyflow ") && flags(usage) == flags(&help), "{usage}{help}");
    }
}

#[test]
fn every_link_within_the_project_leads_somewhere() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "")
    };
    for page in pages() {
        let prose_of_page = prose(&page);
        let links = prose_of_page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.clone().into() } else { Path::new(&page).with_file_name(file) };
            let has_anchor =
                || prose(&target).lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
            assert!(root().join(&target).exists() && (wanted.is_empty() || has_anchor()), "{page}: {link}");
        }
    }
}
