//! Imports point one way. `docs/architecture.md` gives the reasons for these rules.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A folder may import those in later rows, and none in its own row.
const LAYERS: &[&[&str]] = &[
    &["agent", "cli", "autoscaler", "scheduler", "daemon"],
    &["config"],
    &["host"],
    &["node"],
    &["sizing"],
    &["formats", "transport"],
    &["v1", "scheduler_v1"],
    &["model"],
];

/// The first module may not import the second, although the layers would allow it.
const FORBIDDEN: &[(&str, &str)] = &[
    ("agent", "node"),
    ("cli", "node"),
    ("autoscaler", "node"),
    ("scheduler", "node"),
    ("daemon::api", "host::actuate"),
];

/// These make decisions, and so may not use anything in [`IO`].
const PURE: &[&str] = &["node", "sizing", "model"];
const IO: &[&str] = &["std::fs", "std::process", "std::thread", "tokio::", "nix::", "rustix::", "::now()"];

/// These are test code, or lie above all the layers.
const EXEMPT: &[&str] = &["bin", "sim", "tests", "fixtures"];

/// A path such as `["node", "state", "ledger"]`.
type ModulePath = Vec<String>;

/// The code of each module, without comments and tests.
struct Sources(BTreeMap<ModulePath, String>);

impl Sources {
    fn of_this_crate() -> Self {
        let mut sources = Self(BTreeMap::new());
        sources.read_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[]);
        sources
    }

    fn read_folder(&mut self, folder: &Path, parent: &[String]) {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
            if EXEMPT.contains(&&*name) || name == "lib" {
                continue;
            }
            let module = if name == "mod" { parent.to_vec() } else { [parent, &[name]].concat() };
            if path.is_dir() {
                self.read_folder(&path, &module);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                self.add(module, &fs::read_to_string(path).unwrap());
            }
        }
    }

    fn add(&mut self, module: ModulePath, text: &str) {
        let before_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let code: Vec<&str> = before_tests.lines().filter(|line| !line.trim().starts_with("//")).collect();
        self.0.insert(module, code.join("\n"));
    }

    /// Returns each module with each path that it names through `crate::` or `super::`.
    fn imports(&self) -> Vec<(&ModulePath, ModulePath)> {
        let mut imports = Vec::new();
        for (module, code) in &self.0 {
            let starts = code.match_indices("crate::").chain(code.match_indices("super::"));
            for (start, _) in starts.filter(|&(start, _)| !code[..start].ends_with("::")) {
                for path in expand(&mut &code[start..], module.clone()) {
                    imports.push((module, path));
                }
            }
        }
        imports
    }

    fn violations(&self) -> BTreeSet<String> {
        let mut violations = BTreeSet::new();
        let mut between_siblings = BTreeSet::new();
        for (module, path) in self.imports() {
            if let Some(rule) = broken_rule(module, &path) {
                violations.insert(format!("{} imports {}: {rule}", module.join("::"), path.join("::")));
            }
            let shared = module.iter().zip(&path).take_while(|(one, other)| one == other).count();
            if shared < module.len() && shared < path.len() {
                between_siblings.insert((module[..=shared].join("::"), path[..=shared].join("::")));
            }
        }
        for (from, to) in in_circles(between_siblings) {
            violations.insert(format!("{from} imports {to}: that is part of a circle"));
        }
        for (module, code) in self.0.iter().filter(|(module, _)| PURE.contains(&&*module[0])) {
            for used in IO.iter().filter(|&used| code.contains(used)) {
                violations.insert(format!("{} uses {used}: it may do no I/O", module.join("::")));
            }
        }
        violations
    }
}

/// Reads a path such as `super::a::{b, c::d}` from the start of `text`, and returns the full paths.
fn expand(text: &mut &str, mut path: ModulePath) -> Vec<ModulePath> {
    loop {
        if let Some(rest) = text.strip_prefix('{') {
            *text = rest;
            let mut paths = Vec::new();
            while !text.starts_with('}') {
                *text = text.trim_start_matches(',').trim_start();
                paths.extend(expand(text, path.clone()));
                *text = &text[text.find([',', '}']).unwrap()..];
            }
            *text = &text[1..];
            return paths;
        }
        let (name, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap());
        match name {
            "" => return Vec::from_iter(rest.starts_with('*').then_some(path)),
            "crate" => path.clear(),
            "super" => path.truncate(path.len() - 1),
            "self" => {}
            _ => path.push(name.to_owned()),
        }
        *text = rest.strip_prefix("::").unwrap_or(rest);
        if !rest.starts_with("::") {
            return vec![path];
        }
    }
}

fn broken_rule(module: &ModulePath, path: &ModulePath) -> Option<&'static str> {
    let layer = |path: &ModulePath| LAYERS.iter().position(|row| row.contains(&&*path[0]));
    let is_in = |path: &ModulePath, outer: &str| (path.join("::") + "::").starts_with(&format!("{outer}::"));
    // A part of the node could reach any other through what `node` exports. Only requests extend `Node`.
    let is_export_of_node = path.len() == 2 && path[0] == "node" && path[1].starts_with(char::is_uppercase);
    let extends_node = is_in(module, "node::requests") && is_in(path, "node::Node");
    match (layer(module), layer(path)) {
        (None, _) | (_, None) => Some("every folder needs a place in the layers"),
        (from, to) if module[0] != path[0] && from >= to => Some("imports point down the layers"),
        _ if FORBIDDEN.iter().any(|(from, to)| is_in(module, from) && is_in(path, to)) => {
            Some("that is forbidden")
        }
        _ if module[0] == "node" && is_export_of_node && !extends_node => Some("name the part that has it"),
        _ => None,
    }
}

/// Drops the edges that begin or end a chain, until only circles are left.
fn in_circles(mut edges: BTreeSet<(String, String)>) -> BTreeSet<(String, String)> {
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| {
            before.iter().any(|(next, _)| next == to) && before.iter().any(|(_, previous)| previous == from)
        });
        if edges == before {
            return edges;
        }
    }
}

#[test]
fn imports_point_one_way() {
    let sources = Sources::of_this_crate();
    assert!(sources.imports().len() > 1000, "the sources were not found");
    let violations = Vec::from_iter(sources.violations());
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}

#[test]
fn each_kind_of_wrong_import_is_reported() {
    let mut sources = Sources(BTreeMap::new());
    for (module, code) in [
        ("cli::get", "use crate::{model::Pod, node::{self, Fact}};"),
        ("daemon::api::pods", "fn f() { crate::host::actuate::usage(); }"),
        ("host::a", "use super::b::B;\n// crate::daemon::Config;"),
        ("host::b", "use super::c::{\n    C as D,\n};"),
        ("host::c::inner", "use super::super::a::*;"),
        ("host::d", "use super::a::A;\n#[cfg(test)]\nmod tests {\n use crate::sim::Sim; }"),
        ("model::pod", "fn f() { Instant::now(); }"),
        ("node::state", "use crate::node::Node;"),
        ("transport::tls", "use crate::formats::read;"),
        ("unlisted", "use crate::model::Pod;"),
    ] {
        sources.add(module.split("::").map(str::to_owned).collect(), code);
    }
    let expected = [
        "cli::get imports node: that is forbidden",
        "cli::get imports node::Fact: that is forbidden",
        "daemon::api::pods imports host::actuate::usage: that is forbidden",
        "host::a imports host::b: that is part of a circle",
        "host::b imports host::c: that is part of a circle",
        "host::c imports host::a: that is part of a circle",
        "model::pod uses ::now(): it may do no I/O",
        "node::state imports node::Node: name the part that has it",
        "transport::tls imports formats::read: imports point down the layers",
        "unlisted imports model::Pod: every folder needs a place in the layers",
    ];
    assert_eq!(sources.violations(), expected.map(str::to_owned).into());
}
