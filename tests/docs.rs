//! The docs must not promise a test that is gone.

use std::fs;
use std::path::Path;

fn rust_source(folder: &Path) -> std::io::Result<String> {
    let mut source = String::new();
    for entry in fs::read_dir(folder)? {
        match entry?.path() {
            path if path.is_dir() => source += &rust_source(&path)?,
            path if path.extension().is_some_and(|end| end == "rs") => source += &fs::read_to_string(path)?,
            _ => {}
        }
    }
    Ok(source)
}

#[test]
fn each_guarantee_names_tests_that_exist() {
    let source =
        ["src", "tests", "integration/tests"].map(|folder| rust_source(folder.as_ref()).unwrap()).concat();
    let page = fs::read_to_string("docs/guarantees.md").unwrap();
    let promises = page.split("## How").next().unwrap().lines().filter(|line| line.starts_with("| "));
    let tests: Vec<&str> =
        promises.map(|row| row.split('|').nth(3).unwrap().trim()).filter(|&cell| cell != "Test").collect();
    assert!(tests.len() > 10);
    for name in tests.iter().flat_map(|cell| cell.split(", ")).map(|name| name.trim_matches('`')) {
        assert!(source.contains(&format!("fn {name}(")) || Path::new(name).is_file(), "{name:?}");
    }
}
