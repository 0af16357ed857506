//! The budgets in force, each with its count of pods over the whole fleet.

use std::collections::{BTreeSet, HashMap};

use super::NodeId;
use super::resident::Identity;
use crate::model::{Budget, Requirement};

pub type BudgetId = usize;

/// A node waits until this budget has at least this slack.
pub type Awaited = (BudgetId, i64);

#[derive(Default)]
pub struct Budgets {
    accounts: Vec<Account>,
    by_namespace: HashMap<String, Index>,
    /// Those whose counts have moved since the last [`Budgets::take_released`].
    moved: BTreeSet<BudgetId>,
}

struct Account {
    budget: Budget,
    expected: i64,
    available: i64,
    /// With the slack that each waits for.
    waiting: BTreeSet<(i64, NodeId)>,
}

/// Spares a pod the test of every budget in its namespace.
#[derive(Default)]
struct Index {
    /// By `key=value`, one of which a pod must have.
    by_label: HashMap<String, Vec<BudgetId>>,
    others: Vec<BudgetId>,
}

impl Budgets {
    pub fn new(budgets: Vec<Budget>) -> Self {
        let mut all = Self::default();
        for (id, budget) in budgets.into_iter().enumerate() {
            let index = all.by_namespace.entry(budget.namespace.clone()).or_default();
            match budget.selector.iter().find(|needed| !needed.negated && needed.values.is_some()) {
                Some(Requirement { key, values: Some(values), .. }) => {
                    for value in BTreeSet::from_iter(values) {
                        index.by_label.entry(format!("{key}={value}")).or_default().push(id);
                    }
                }
                _ => index.others.push(id),
            }
            all.accounts.push(Account { budget, expected: 0, available: 0, waiting: BTreeSet::new() });
        }
        all
    }

    pub fn get(&self, id: BudgetId) -> &Budget {
        &self.accounts[id].budget
    }

    pub fn covering(&self, pod: &Identity) -> Box<[BudgetId]> {
        let Some(index) = self.by_namespace.get(pod.namespace()) else { return Box::default() };
        let likely =
            pod.labels().filter_map(|label| index.by_label.get(label)).flatten().chain(&index.others);
        let covers = |&id: &BudgetId| {
            self.get(id).selector.iter().all(|needed| needed.is_met_by(pod.label(&needed.key)))
        };
        likely.copied().filter(covers).collect()
    }

    /// How many more pods are available than must be. Negative while the budget is not met.
    pub fn slack(&self, id: BudgetId) -> i64 {
        let Account { budget, expected, available, .. } = &self.accounts[id];
        available - budget.allowance.least_available(*expected)
    }

    /// Adds a pod with a `sign` of 1, and takes it out again with -1.
    pub fn count(&mut self, covering: &[BudgetId], is_available: bool, sign: i64) {
        for &id in covering {
            self.accounts[id].expected += sign;
            self.accounts[id].available += sign * i64::from(is_available);
            self.moved.insert(id);
        }
    }

    pub fn wait(&mut self, node: NodeId, (id, slack): Awaited) {
        self.accounts[id].waiting.insert((slack, node));
    }

    pub fn stop_waiting(&mut self, node: NodeId, (id, slack): Awaited) {
        self.accounts[id].waiting.remove(&(slack, node));
    }

    pub fn has_reached(&self, (id, slack): Awaited) -> bool {
        self.slack(id) >= slack
    }

    /// The nodes whose wait is over. They stay listed until they stop waiting.
    pub fn take_released(&mut self) -> BTreeSet<NodeId> {
        let moved = std::mem::take(&mut self.moved);
        let released = |id: BudgetId| self.accounts[id].waiting.range(..=(self.slack(id), NodeId::MAX));
        moved.into_iter().flat_map(released).map(|&(_, node)| node).collect()
    }
}
