//! The choice of victims.
//!
//! Of all sets that free enough and keep every budget, it finds the one that spares the most
//! important pod if any does, then the next, and so on. None of that set can be spared. With no
//! budget in the way, this is the choice that Kubernetes makes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::budgets::BudgetId;
use crate::model::{Amounts, PerResource, Resource, Sums};

/// Budgets make this a knapsack problem, and one node must not stall the fleet. A search with one
/// short resource and at most one budget to a pod needs none of these steps.
const MOST_EXTRA_STEPS: usize = 20_000;

#[derive(Debug, Clone, Copy)]
pub struct Candidate<'a> {
    pub keeps: Amounts,
    /// Evicting it takes one from each of these.
    pub draws_on: &'a [BudgetId],
}

#[derive(Debug, PartialEq, Eq)]
pub enum NoChoice {
    Impossible,
    /// Some set may do, but not one of the candidates that draw on no budget.
    NoneFound,
}

/// `candidates` are most important first, and the result indexes them. `allowed` says how many
/// evictions a budget has left.
pub fn choose(
    candidates: &[Candidate<'_>],
    missing: Sums,
    allowed: impl Fn(BudgetId) -> usize,
) -> Result<Vec<usize>, NoChoice> {
    let mut search = Search::new(candidates, missing, &allowed);
    for _ in 0..=2 * candidates.len() + MOST_EXTRA_STEPS {
        if search.missing.is_zero() {
            return Ok((0..search.path.len()).filter(|&index| search.path[index].is_evicted).collect());
        } else if search.may_still_succeed() {
            search.path.push(Choice { is_evicted: false, missing_before: search.missing });
        } else {
            search.evict_latest_spared().ok_or(NoChoice::Impossible)?;
        }
    }
    Search::new(candidates, missing, allowed).choose_greedily().ok_or(NoChoice::NoneFound)
}

struct Choice {
    is_evicted: bool,
    missing_before: Sums,
}

/// Depth first, sparing before evicting.
struct Search<'a> {
    candidates: &'a [Candidate<'a>],
    /// One for each of the first candidates.
    path: Vec<Choice>,
    missing: Sums,
    allowed: BTreeMap<BudgetId, usize>,
    /// From each index on, what the candidates that draw on no budget keep.
    unguarded: Vec<Sums>,
    /// The others, each under its tightest budget, and there by their size in each resource.
    guarded: BTreeMap<BudgetId, PerResource<Vec<usize>>>,
}

impl<'a> Search<'a> {
    fn new(candidates: &'a [Candidate<'a>], missing: Sums, allowed: impl Fn(BudgetId) -> usize) -> Self {
        let mut unguarded = vec![Sums::default(); candidates.len() + 1];
        let mut guarded: BTreeMap<BudgetId, PerResource<Vec<usize>>> = BTreeMap::new();
        for (index, candidate) in candidates.iter().enumerate().rev() {
            unguarded[index] = unguarded[index + 1];
            match candidate.draws_on.iter().min_by_key(|&&budget| allowed(budget)) {
                None => unguarded[index] = unguarded[index].plus(candidate.keeps),
                Some(&tightest) => {
                    let group = guarded.entry(tightest).or_default();
                    Resource::ALL.into_iter().for_each(|resource| group[resource].push(index));
                }
            }
        }
        for (group, resource) in guarded
            .values_mut()
            .flat_map(|PerResource { cpu, memory }| [(cpu, Resource::Cpu), (memory, Resource::Memory)])
        {
            group.sort_by_key(|&index| Reverse(candidates[index].keeps[resource]));
        }
        let budgets = candidates.iter().flat_map(|candidate| candidate.draws_on);
        let allowed = budgets.map(|&budget| (budget, allowed(budget))).collect();
        Self { candidates, path: Vec::new(), missing, allowed, unguarded, guarded }
    }

    /// False only if the candidates that are not yet decided cannot free what is missing.
    fn may_still_succeed(&self) -> bool {
        let next = self.path.len();
        Resource::ALL.into_iter().all(|resource| {
            let largest_allowed = self.guarded.iter().flat_map(|(budget, group)| {
                let open =
                    group[resource].iter().filter(|&&index| index >= next && self.is_affordable(index));
                open.take(self.allowed[budget])
                    .map(|&index| u128::from(self.candidates[index].keeps[resource]))
            });
            let mut gain = 0;
            [self.unguarded[next][resource]].into_iter().chain(largest_allowed).any(|more| {
                gain += more;
                gain >= self.missing[resource]
            })
        })
    }

    fn is_affordable(&self, index: usize) -> bool {
        self.candidates[index].draws_on.iter().all(|budget| self.allowed[budget] > 0)
    }

    /// Goes back to the last candidate that was spared and would help. `None` if there is none.
    fn evict_latest_spared(&mut self) -> Option<()> {
        loop {
            let Choice { is_evicted, missing_before } = self.path.pop()?;
            let (index, candidate) = (self.path.len(), self.candidates[self.path.len()]);
            self.missing = missing_before.minus(candidate.keeps);
            if is_evicted {
                self.adjust(candidate, |allowed| *allowed += 1);
            } else if self.missing != missing_before && self.is_affordable(index) {
                self.adjust(candidate, |allowed| *allowed -= 1);
                self.path.push(Choice { is_evicted: true, missing_before });
                return Some(());
            }
        }
    }

    /// Takes whoever covers most of what is still missing, and then spares all that it can. So none
    /// could be spared, though less important pods might have done.
    fn choose_greedily(mut self) -> Option<Vec<usize>> {
        let (needed, mut chosen) = (self.missing, BTreeSet::new());
        while !self.missing.is_zero() {
            let share = |index: usize, resource: Resource| {
                let missing = self.missing[resource];
                (missing.min(self.candidates[index].keeps[resource].into()) << 20).div_ceil(missing.max(1))
            };
            let open = (0..self.candidates.len())
                .filter(|&index| !chosen.contains(&index) && self.is_affordable(index));
            let gains =
                open.map(|index| (share(index, Resource::Cpu) + share(index, Resource::Memory), index));
            let (_, best) = gains.max().filter(|&(gain, _)| gain > 0)?;
            self.adjust(self.candidates[best], |allowed| *allowed -= 1);
            self.missing = self.missing.minus(self.candidates[best].keeps);
            chosen.insert(best);
        }
        let mut freed = Sums::of(chosen.iter().map(|&index| self.candidates[index].keeps));
        chosen.retain(|&index| {
            let without = freed.minus(self.candidates[index].keeps);
            freed = if without.covers(needed) { without } else { freed };
            !without.covers(needed)
        });
        Some(Vec::from_iter(chosen))
    }

    fn adjust(&mut self, candidate: Candidate<'_>, change: fn(&mut usize)) {
        for &budget in candidate.draws_on {
            self.allowed.entry(budget).and_modify(change);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    type Pods = Vec<((u64, u64), Vec<BudgetId>)>;

    fn run(pods: &Pods, (cpu, memory): (u64, u64), allowed: &[usize]) -> Option<Vec<usize>> {
        choose(&candidates(pods), Sums::of([Amounts { cpu, memory }]), |budget| allowed[budget]).ok()
    }

    fn candidates(pods: &Pods) -> Vec<Candidate<'_>> {
        (pods.iter())
            .map(|&((cpu, memory), ref budgets)| Candidate {
                keeps: Amounts { cpu, memory },
                draws_on: budgets,
            })
            .collect()
    }

    fn will_do(set: &[usize], pods: &Pods, missing: (u64, u64), allowed: &[usize]) -> bool {
        let freed = set.iter().fold((0, 0), |sum, &index| (sum.0 + pods[index].0.0, sum.1 + pods[index].0.1));
        let drawn = |budget| set.iter().filter(|&&index| pods[index].1.contains(&budget)).count();
        freed.0 >= missing.0
            && freed.1 >= missing.1
            && (0..allowed.len()).all(|budget| drawn(budget) <= allowed[budget])
    }

    fn pods() -> impl Strategy<Value = Pods> {
        vec(((0..6_u64, 0..6_u64), btree_set(0..3_usize, 0..3).prop_map(Vec::from_iter)), 0..12)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_choice_is_the_best_that_brute_force_finds(
            pods in pods(),
            missing in (0..12_u64, 0..12_u64),
            allowed in vec(0..5_usize, 3),
        ) {
            // The most important pod is the highest bit, so counting up tries the best set first.
            let set_of = |bits: u32| -> Vec<usize> {
                (0..pods.len()).filter(|index| bits >> (pods.len() - 1 - index) & 1 == 1).collect()
            };
            let best = (0..1 << pods.len()).map(set_of).find(|set| will_do(set, &pods, missing, &allowed));
            let chosen = run(&pods, missing, &allowed);
            prop_assert_eq!(&chosen, &best);

            let needed = Sums::of([Amounts { cpu: missing.0, memory: missing.1 }]);
            let greedy = Search::new(&candidates(&pods), needed, |budget| allowed[budget]).choose_greedily();
            let unguarded: Vec<usize> = (0..pods.len()).filter(|&index| pods[index].1.is_empty()).collect();
            prop_assert!(greedy.is_some() || !will_do(&unguarded, &pods, missing, &allowed));
            for set in chosen.iter().chain(&greedy) {
                prop_assert!(will_do(set, &pods, missing, &allowed));
                for spared in set {
                    let rest: Vec<usize> = set.iter().copied().filter(|index| index != spared).collect();
                    prop_assert!(!will_do(&rest, &pods, missing, &allowed));
                }
            }
        }
    }

    #[test]
    fn a_budget_is_spent_on_the_one_pod_that_is_enough_among_thousands() {
        let mut pods: Pods = vec![((1, 0), vec![0]); 3000];
        pods[7].0 = (9, 0);
        assert_eq!(run(&pods, (10, 0), &[2]), Some(vec![7, 2999]));
        assert_eq!(run(&pods, (11, 0), &[2]), None);
    }

    #[test]
    fn a_search_that_is_cut_short_still_finds_a_pod_under_no_budget() {
        let mut pods: Pods = (0..200).map(|index| ((index % 2, 1 - index % 2), vec![0])).collect();
        let missing = Sums::of([Amounts { cpu: 20, memory: 20 }]);
        assert_eq!(choose(&candidates(&pods), missing, |_| 39), Err(NoChoice::NoneFound));
        pods.insert(0, ((20, 20), Vec::new()));
        assert_eq!(run(&pods, (20, 20), &[39]), Some(vec![0]));
    }
}
