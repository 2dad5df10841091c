//! No modules import each other in a circle, in any crate, and none reaches another through `lib.rs`.
//!
//! A file imports the files that define the items which it names, whatever re-exports lie between. A folder
//! imports whatever its files do.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const CRATES: [&str; 5] = ["operators", "engine/core", "engine/server", "engine/sources", "engine/cli"];

/// A module's path within its crate.
type Module = Vec<String>;
type Imports = BTreeMap<Module, BTreeSet<Module>>;

#[derive(Default)]
struct Source {
    /// The paths that it uses, each from the crate's root.
    paths: Vec<Module>,
    /// The path of each name that it brings into scope.
    names: BTreeMap<String, Module>,
}

fn read_folder(folder: &Path, module: &Module, texts: &mut BTreeMap<Module, String>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let mut child = module.clone();
        if !["lib", "main", "mod"].contains(&stem) {
            child.push(stem.into());
        }
        if path.is_dir() {
            read_folder(&path, &child, texts);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            texts.insert(child, fs::read_to_string(&path).unwrap());
        }
    }
}

/// The words and punctuation of a file, without its comments and unit tests.
fn tokens(text: &str) -> Vec<String> {
    let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
    let mut spaced = String::new();
    for line in code.lines().filter(|line| !line.trim_start().starts_with("//")) {
        for character in line.replace("::", " § ").chars() {
            if character.is_alphanumeric() || "_ §".contains(character) {
                spaced.push(character);
            } else {
                spaced.extend([' ', character, ' ']);
            }
        }
        spaced.push(' ');
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// Reads a path such as `a::{b, c::d}` from `at` on, and adds each of its leaves.
fn read_paths(tokens: &[String], at: &mut usize, mut path: Module, leaves: &mut Vec<Module>) {
    while tokens[*at] != "{" {
        path.push(tokens[*at].clone());
        *at += 1;
        if tokens[*at] != "§" {
            return leaves.push(path);
        }
        *at += 1;
    }
    *at += 1;
    while tokens[*at] != "}" {
        read_paths(tokens, at, path.clone(), leaves);
        while tokens[*at] != "," && tokens[*at] != "}" {
            *at += 1;
        }
        *at += usize::from(tokens[*at] == ",");
    }
    *at += 1;
}

fn from_root(module: &Module, path: &Module) -> Module {
    let mut whole = module.clone();
    for part in path {
        match part.as_str() {
            "crate" => whole.clear(),
            "super" => drop(whole.pop()),
            "self" => {}
            _ => whole.push(part.clone()),
        }
    }
    whole
}

fn parse(module: &Module, text: &str) -> Source {
    let tokens = tokens(text);
    let children = Vec::from_iter(tokens.windows(2).filter(|pair| pair[0] == "mod").map(|pair| &pair[1]));
    let mut source = Source::default();
    let mut at = 1;
    while at + 1 < tokens.len() {
        let is_local = ["crate", "super", "self"].contains(&&*tokens[at]) || children.contains(&&tokens[at]);
        if !is_local || tokens[at + 1] != "§" || tokens[at - 1] == "§" {
            at += 1;
            continue;
        }
        let is_use = tokens[at - 1] == "use";
        let is_export = is_use && at > 1 && ["pub", ")"].contains(&&*tokens[at - 2]);
        let mut leaves = Vec::new();
        read_paths(&tokens, &mut at, Vec::new(), &mut leaves);
        for path in leaves.iter().map(|leaf| from_root(module, leaf)) {
            let name = path.last().unwrap();
            if is_use {
                source.names.insert(name.clone(), path.clone());
            }
            let is_also_used = tokens.iter().filter(|token| *token == name).count() > 1;
            if !is_export || is_also_used {
                source.paths.push(path);
            }
        }
    }
    source
}

/// The file that defines an item.
fn definer(path: &Module, sources: &BTreeMap<Module, Source>) -> Module {
    let depth = (0..=path.len()).rfind(|depth| sources.contains_key(&path[..*depth])).unwrap();
    let module = &path[..depth];
    match path.get(depth).and_then(|name| sources[module].names.get(name)) {
        Some(original) => definer(original, sources),
        None => module.to_vec(),
    }
}

fn reachable<'a>(from: &Module, imports: &'a Imports) -> BTreeSet<&'a Module> {
    let mut found = BTreeSet::new();
    let mut pending = Vec::from_iter(imports.get(from).into_iter().flatten());
    while let Some(next) = pending.pop() {
        if found.insert(next) {
            pending.extend(imports.get(next).into_iter().flatten());
        }
    }
    found
}

/// Each import that lies on a circle.
fn circular(imports: &Imports) -> Vec<String> {
    let mut found = Vec::new();
    for (from, targets) in imports {
        for to in targets.iter().filter(|to| reachable(to, imports).contains(from)) {
            found.push(format!("{} -> {}", from.join("::"), to.join("::")));
        }
    }
    found
}

fn faults(texts: &BTreeMap<Module, String>) -> Vec<String> {
    let sources =
        BTreeMap::from_iter(texts.iter().map(|(module, text)| (module.clone(), parse(module, text))));
    let (mut files, mut folders, mut faults) = (Imports::new(), Imports::new(), Vec::new());
    for (module, source) in sources.iter().filter(|(module, _)| !module.is_empty()) {
        for path in &source.paths {
            if !sources.contains_key(&path[..1]) {
                faults.push(format!("{} reaches {} through the root", module.join("::"), path.join("::")));
            }
            let target = definer(path, &sources);
            let shared = module.iter().zip(&target).take_while(|(ours, theirs)| ours == theirs).count();
            if shared < module.len() && shared < target.len() {
                folders.entry(module[..=shared].to_vec()).or_default().insert(target[..=shared].to_vec());
            }
            if target != *module {
                files.entry(module.clone()).or_default().insert(target);
            }
        }
    }
    faults.extend(circular(&files).iter().map(|import| format!("file {import}")));
    faults.extend(circular(&folders).iter().map(|import| format!("folder {import}")));
    faults
}

#[test]
fn modules_import_each_other_in_one_direction() {
    let mut found = Vec::new();
    for name in CRATES {
        let mut texts = BTreeMap::new();
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name).join("src");
        read_folder(&folder, &Module::new(), &mut texts);
        found.extend(faults(&texts).iter().map(|fault| format!("{name}: {fault}")));
    }
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn a_circle_is_found_through_a_re_export() {
    let files = [
        ("", "mod a; mod b; pub use b::B;"),
        ("a", "mod inner; pub use inner::A;"),
        ("a::inner", "\n use crate::B; struct A;"),
        ("b", "use crate::a::{A}; struct B;"),
    ];
    let module =
        |path: &str| Vec::from_iter(path.split("::").filter(|part| !part.is_empty()).map(String::from));
    let found = faults(&BTreeMap::from(files.map(|(path, text)| (module(path), text.into()))));
    let wanted = [
        "a::inner reaches B through the root",
        "file a::inner -> b",
        "file b -> a::inner",
        "folder a -> b",
        "folder b -> a",
    ];
    assert_eq!(found, wanted);
}
