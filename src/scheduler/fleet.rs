//! All that the scheduler knows and decides. It does no I/O and reads no clock: reports go in, and
//! advice comes out of [`Fleet::take_advice`].

use std::cmp::Reverse;
use std::collections::HashMap;

use super::NodeId;
use super::assessment::{Assessment, Rules, Verdict, contenders};
use super::budgets::{Awaited, Budgets};
use super::member::Member;
use crate::model::{Advice, Budget, Decision, Hindrance, HindranceKind, Report, Uid, Update};

pub struct Fleet {
    ids: HashMap<String, NodeId>,
    nodes: Vec<(Member, Dealings)>,
    budgets: Budgets,
    rules: Rules,
    decisions_made: u64,
    outbox: Vec<(NodeId, Advice)>,
}

/// Where things stand with a node, within one stream.
#[derive(Default)]
struct Dealings {
    /// The Wait that stands for each pod, with its generation.
    told: HashMap<Uid, (u64, Hindrance)>,
    /// The pods whose decision it has refused at its present version.
    refused: Vec<Uid>,
    awaited: Vec<Awaited>,
    /// The highest priority among the resizes that wait for a budget.
    urgency: i32,
}

impl Fleet {
    /// It uses no budget until [`Fleet::finish_settling`].
    pub fn new(budgets: Vec<Budget>, may_break_budgets: bool) -> Self {
        Self {
            ids: HashMap::new(),
            nodes: Vec::new(),
            budgets: Budgets::new(budgets),
            rules: Rules { is_settling: true, may_break_budgets },
            decisions_made: 0,
            outbox: Vec::new(),
        }
    }

    /// `None` if a node of that name has a stream already.
    pub fn join(&mut self, name: &str, snapshot: Update) -> Option<NodeId> {
        let id = *self.ids.entry(name.to_owned()).or_insert_with(|| {
            self.nodes.push(Default::default());
            self.nodes.len() - 1
        });
        let (member, _) = self.nodes.get_mut(id).filter(|(member, _)| !member.is_connected())?;
        member.connect(snapshot, &mut self.budgets);
        self.plan_after_change(id);
        Some(id)
    }

    pub fn leave(&mut self, id: NodeId) {
        self.stop_waiting(id);
        let (member, dealings) = &mut self.nodes[id];
        member.disconnect(&mut self.budgets);
        *dealings = Dealings::default();
    }

    pub fn hear(&mut self, id: NodeId, report: Report) {
        let (member, dealings) = &mut self.nodes[id];
        match report {
            Report::Change(update) => {
                member.update(update, &mut self.budgets);
                dealings.refused.clear();
                dealings.told.retain(|&uid, _| member.pod(uid).is_some_and(|pod| pod.claim.growth.is_some()));
            }
            Report::Answer { decision, .. } if member.unanswered().is_none_or(|open| open.id != decision) => {
                return;
            }
            Report::Answer { .. } => {
                // An accepted decision has raised the version, so only a refused one is left here.
                let answered = member.set_unanswered(None, &mut self.budgets);
                dealings
                    .refused
                    .extend(answered.filter(|one| one.version == member.version).map(|one| one.pod));
            }
        }
        self.plan_after_change(id);
    }

    pub fn set_budgets(&mut self, budgets: Vec<Budget>) {
        self.budgets = Budgets::new(budgets);
        for (member, dealings) in &mut self.nodes {
            member.enter_in(&mut self.budgets);
            dealings.awaited.clear();
        }
        self.plan_all();
    }

    pub fn finish_settling(&mut self) {
        self.rules.is_settling = false;
        self.plan_all();
    }

    pub fn take_advice(&mut self) -> Vec<(NodeId, Advice)> {
        std::mem::take(&mut self.outbox)
    }

    /// Such as `default/web`.
    pub fn pod_path(&self, id: NodeId, uid: Uid) -> Option<&str> {
        Some(self.nodes[id].0.pod(uid)?.identity.path())
    }

    fn plan_all(&mut self) {
        let mut all: Vec<NodeId> = (0..self.nodes.len()).collect();
        all.sort_by_cached_key(|&id| {
            Reverse(contenders(self.nodes[id].0.pods()).first().map(|(pod, _)| pod.claim.priority))
        });
        all.into_iter().for_each(|id| self.plan(id));
    }

    /// What the change has given back to a budget goes to the most urgent of those who wait for it,
    /// and only then to the node that changed.
    fn plan_after_change(&mut self, changed: NodeId) {
        let mut released = Vec::from_iter(self.budgets.take_released());
        released.sort_by_key(|&id| Reverse(self.nodes[id].1.urgency));
        for id in released {
            if self.nodes[id].1.awaited.iter().any(|&awaited| self.budgets.has_reached(awaited)) {
                self.plan(id);
            }
        }
        self.plan(changed);
    }

    /// Goes through a node's deferred resizes, up to the first that gets a decision.
    fn plan(&mut self, id: NodeId) {
        self.stop_waiting(id);
        let (member, dealings) = &mut self.nodes[id];
        if !member.is_connected() || member.terms.preemption_disabled || member.unanswered().is_some() {
            return;
        }
        let contenders = contenders(member.pods().filter(|pod| !dealings.refused.contains(&pod.uid)));
        if contenders.is_empty() {
            return;
        }
        let assessment = Assessment::new(member.pods(), member.terms.allocatable, &self.budgets, self.rules);
        let (mut decision, mut settling) = (None, None);
        for (pod, growth) in contenders {
            // Whoever grew behind a resize that waits out the settling could be its next victim.
            let behind = settling.clone().map(|why| Verdict::Wait(why, Vec::new()));
            match behind.unwrap_or_else(|| assessment.judge(&pod.claim, growth)) {
                Verdict::Nothing => {}
                Verdict::Evict(victims) => {
                    self.decisions_made += 1;
                    dealings.told.remove(&pod.uid);
                    decision = Some(Decision {
                        id: self.decisions_made,
                        version: member.version,
                        pod: pod.uid,
                        generation: growth.generation,
                        victims: victims.iter().map(|victim| victim.uid).collect(),
                    });
                    break;
                }
                Verdict::Wait(why, awaited) => {
                    if dealings.awaited.is_empty() {
                        dealings.urgency = pod.claim.priority;
                    }
                    dealings.awaited.extend(awaited);
                    settling = (why.kind == HindranceKind::Settling).then(|| why.clone());
                    let word = (growth.generation, why);
                    if dealings.told.insert(pod.uid, word.clone()).as_ref() != Some(&word) {
                        self.outbox
                            .push((id, Advice::Wait { pod: pod.uid, generation: word.0, why: word.1 }));
                    }
                }
            }
        }
        dealings.awaited.iter().for_each(|&awaited| self.budgets.wait(id, awaited));
        if let Some(decision) = decision {
            member.set_unanswered(Some(decision.clone()), &mut self.budgets);
            self.outbox.push((id, Advice::Decision(decision)));
        }
    }

    fn stop_waiting(&mut self, id: NodeId) {
        self.nodes[id].1.awaited.drain(..).for_each(|awaited| self.budgets.stop_waiting(id, awaited));
    }
}
