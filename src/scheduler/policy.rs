//! Reads the budgets that `--policy` names.

use std::collections::HashSet;
use std::path::Path;

use crate::manifest;
use crate::model::{Budget, Invalid, reject};

/// All or nothing.
pub fn read(path: &Path) -> Result<Vec<Budget>, Invalid> {
    let (mut all, mut seen) = (Vec::new(), HashSet::new());
    for file in manifest::files_in(path)? {
        let budgets = manifest::read_file(&file).and_then(|bytes| manifest::read_budgets(&bytes));
        for budget in budgets.map_err(|why| why.within(file.display()))? {
            if !seen.insert((budget.namespace.clone(), budget.name.clone())) {
                reject!(
                    "{}: the budget {}/{} is defined twice",
                    file.display(),
                    budget.namespace,
                    budget.name
                );
            }
            all.push(budget);
        }
    }
    Ok(all)
}
