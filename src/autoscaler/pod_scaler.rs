//! Runs the recommender and the updater for one pod, and words the result for the pod's status.

use super::inputs::Inputs;
use super::long_term::LongTermSizes;
use super::pod_snapshot::{PodSnapshot, PodState};
use super::recommender::Recommender;
use super::signal_state::SignalState;
use super::status::RecommendationStatus;
use super::updater::{Action, Plan, Update, Updater, plan_for_parked_pod};
use crate::model::Role;
use crate::sizing::recommendation::PodHistory;

#[derive(Debug, Default)]
pub struct Decision {
    pub update: Option<Update>,
    pub status: RecommendationStatus,
}

impl Decision {
    /// Clears the status of a pod that no policy covers, and wakes the pod if the autoscaler parked it.
    pub fn without_policy(pod: &PodSnapshot) -> Self {
        let update = (pod.state == PodState::ParkedByAutoscaler)
            .then(|| Update { action: Action::Wake, reason: "no policy covers the pod any more".to_owned() });
        Self { update, status: RecommendationStatus::default() }
    }
}

#[derive(Default)]
pub struct PodScaler {
    recommender: Recommender,
    updater: Updater,
}

impl PodScaler {
    pub fn new(history: PodHistory) -> Self {
        Self { recommender: Recommender::new(history), updater: Updater::default() }
    }

    pub fn history(&self) -> &PodHistory {
        self.recommender.history()
    }

    pub fn set_long_term_sizes(&mut self, sizes: LongTermSizes) {
        self.recommender.long_term = sizes;
    }

    /// Takes in the usage of an active pod, and decides nothing.
    pub fn record(&mut self, inputs: Inputs<'_>) {
        let observed_time = self.recommender.record_sample(inputs);
        self.updater.record_time(inputs.pod, observed_time);
    }

    pub fn decide(&mut self, inputs: Inputs<'_>) -> Decision {
        let plan = match inputs.pod.state {
            PodState::Active => {
                self.record(inputs);
                self.updater.plan_for_active_pod(&self.recommender.controlled_resources(inputs), inputs)
            }
            PodState::ParkedByAutoscaler => {
                self.recommender.pause_sampling();
                plan_for_parked_pod(inputs)
            }
            PodState::Exempt(reason) => {
                self.recommender.pause_sampling();
                Plan::note(format!("the pod is left alone while it {reason}"))
            }
            PodState::Ended => return Decision::default(),
        };

        let policy = format!("policy {}", inputs.policy.path());
        let warning = missing_signal_warning(inputs).or_else(|| misspelling_warning(inputs)).or(plan.warning);
        let is_warning = warning.is_some();
        let message = match warning.or(plan.note) {
            Some(text) => format!("{policy}: {text}"),
            None => format!("{policy} is in force"),
        };
        Decision {
            update: plan
                .update
                .map(|update| Update { reason: format!("{policy}: {}", update.reason), ..update }),
            status: RecommendationStatus {
                message,
                is_warning,
                containers: self.recommender.recommend(inputs),
            },
        }
    }
}

fn missing_signal_warning(inputs: Inputs<'_>) -> Option<String> {
    let SignalState::Missing { error } = inputs.signal else { return None };
    Some(format!("its signal is missing, so nothing is parked or woken: {error}"))
}

/// A misspelt `containerName` is dangerous, because it leaves the real container without bounds.
fn misspelling_warning(Inputs { pod, policy, .. }: Inputs<'_>) -> Option<String> {
    if policy.containers.contains_key("*") {
        return None;
    }
    let containers = pod.spec.containers.iter().filter(|container| container.role != Role::Init);
    let names: Vec<&String> = containers.map(|container| &container.name).collect();
    let unbounded = names.iter().find(|&&name| !policy.containers.contains_key(name))?;
    let unknown = policy.containers.keys().find(|name| !names.contains(name))?;
    Some(format!("it names the container {unknown}, which the pod lacks, and sets no bounds for {unbounded}"))
}
