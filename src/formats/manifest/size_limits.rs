//! Limits on the size of a manifest. They are far above real use, and keep aliases or patches from
//! expanding a small file into a huge tree.

use serde_json::Value;

use crate::model::{Invalid, reject};

pub const MAX_FILE_BYTES: usize = 16 << 20;
pub const MAX_DEPTH: usize = 64;
pub const MAX_DOCUMENTS: usize = 10_000;
/// This counts the keys, values, lists and mappings of a file, with its aliases expanded.
pub const MAX_VALUES: usize = 500_000;
pub const MAX_ALIASES: usize = 50_000;
pub const MAX_PATCH_OPERATIONS: usize = 1000;

#[derive(Clone, Copy)]
pub enum Limit {
    Text,
    Depth,
    Documents,
    Values,
    Aliases,
}

impl Limit {
    pub fn exceeded_at(self, line: u64) -> Invalid {
        let limit = match self {
            Self::Text => format!("{} MiB of text, with its aliases expanded", MAX_FILE_BYTES >> 20),
            Self::Depth => format!("{MAX_DEPTH} levels of nesting"),
            Self::Documents => format!("{MAX_DOCUMENTS} documents"),
            Self::Values => format!("{MAX_VALUES} values, with its aliases expanded"),
            Self::Aliases => format!("{MAX_ALIASES} aliases or anchors"),
        };
        Invalid(format!("line {line}: it has more than {limit}, which is the most that is read"))
    }
}

/// Checks that a patch has not grown a pod past the limits.
pub fn check_tree(tree: &Value) -> Result<(), Invalid> {
    let mut to_visit = vec![(tree, 1)];
    let mut values = 0;
    let mut bytes = 0;
    while let Some((value, depth)) = to_visit.pop() {
        values += 1;
        match value {
            Value::Array(items) => to_visit.extend(items.iter().map(|item| (item, depth + 1))),
            Value::Object(fields) => {
                bytes += fields.keys().map(String::len).sum::<usize>();
                to_visit.extend(fields.values().map(|field| (field, depth + 1)));
            }
            Value::String(text) => bytes += text.len(),
            _ => {}
        }
        if depth > MAX_DEPTH {
            reject!("it would nest the pod more than {MAX_DEPTH} levels deep");
        }
        if values > MAX_VALUES || bytes > MAX_FILE_BYTES {
            reject!(
                "it would give the pod more than {MAX_VALUES} values or {} MiB of text",
                MAX_FILE_BYTES >> 20
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::formats::manifest::{Patch, documents};

    #[test]
    fn a_file_past_a_limit_is_refused_with_that_limit() {
        let doubling: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        let nested: String = (0..65).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect();
        for (text, limit) in [
            (format!("a0: &a0 x\n{doubling}"), "500000 values"),
            (format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(40_000)), "16 MiB of text"),
            (format!("a: &a x\nb: [{}]", "*a,".repeat(50_001)), "50000 aliases"),
            (nested, "64 levels"),
            ("[".repeat(100) + &"]".repeat(100), "64 levels"),
            ("[".repeat(1_000_000), "64 levels"),
            ("---\na\n".repeat(10_001), "10000 documents"),
            // Each of these documents is within the limits, and the file is not.
            (
                format!("---\na: &a [{}]\nb: [{}]\n", "x,".repeat(500), "*a,".repeat(500)).repeat(2),
                "500000 values",
            ),
            (
                format!("---\na: &a {}\nb: [{}]\n", "x".repeat(1 << 14), "*a,".repeat(600)).repeat(2),
                "16 MiB of text",
            ),
        ] {
            // The programs parse on their main thread, so this one gets a stack of that size.
            let parser = std::thread::Builder::new()
                .stack_size(8 << 20)
                .spawn(move || documents(text.as_bytes()).err());
            let error = parser.unwrap().join().unwrap().unwrap().0;
            assert!(error.contains(limit), "{limit}: {error}");
        }
        assert!(documents(format!("a: &a x\nb: [{}]", "*a,".repeat(256)).as_bytes()).is_ok());
    }

    #[test]
    fn a_patch_cannot_grow_the_pod_without_end() {
        let copy = |from: &str, path: &str| json!({"op": "copy", "from": from, "path": path});
        for (operations, limit) in [
            (vec![copy("/list", "/list/-"); 40], "500000 values"),
            (vec![copy("/nest", "/nest/a"); 100], "64 levels"),
            (vec![copy("/nest", "/other"); 1001], "the most is 1000"),
        ] {
            let patch = Patch::parse(json!(operations).to_string().as_bytes(), true);
            let error = patch
                .and_then(|patch| patch.applied_to(json!({"list": vec![0; 1000], "nest": {}}), false))
                .unwrap_err()
                .0;
            assert!(error.contains(limit), "{limit}: {error}");
        }
    }
}
