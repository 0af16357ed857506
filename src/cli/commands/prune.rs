//! The flags with which `apply` and `diff` choose among the manifests, and find what has been removed from them.

use std::path::PathBuf;

use super::adopt;
use crate::cli::client::Clients;
use crate::cli::render::output::{print_status, warn};
use crate::cli::selector::Selector;
use crate::cli::{Context, Exit, Failure, files, objects};
use crate::formats::manifest::{Manifest, Object, refuse_skipped_manifests};
use crate::model::{ADOPT_ANNOTATION, Invalid, PodKey, reject};
use crate::v1;

#[derive(Default, clap::Args)]
pub struct Selection {
    /// Only the pods and rules with these labels, such as host=db1
    #[arg(short = 'l', long, value_parser = Selector::parse_labels)]
    selector: Option<Selector>,
    /// Remove the pods and rules that have those labels and are not in the files; an adopted workload runs on, with
    /// its original limits
    #[arg(long, requires = "selector")]
    prune: bool,
}

impl Selection {
    /// Reads what `-f` names.
    pub fn read(&self, context: &Context, paths: &[PathBuf]) -> Result<Vec<Manifest>, Invalid> {
        if self.prune {
            paths.iter().try_for_each(|path| refuse_skipped_manifests(path))?;
        }
        files::read(context, paths)
    }

    fn leaves_out(&self, object: &Object) -> bool {
        matches!(object, Object::Pod(_) | Object::Rule(_))
            && self.selector.as_ref().is_some_and(|selector| !selector.matches(&object.to_json()))
    }

    /// Returns the manifests to apply. Kinds without labels are always among them.
    pub fn chosen(&self, manifests: &[Manifest]) -> Result<Vec<Manifest>, Invalid> {
        let (left_out, chosen): (Vec<_>, Vec<_>) =
            manifests.iter().cloned().partition(|manifest| self.leaves_out(&manifest.object));
        if chosen.is_empty() && !left_out.is_empty() {
            reject!("no pod or rule in the files has the labels that -l names");
        }
        for manifest in left_out {
            warn(format_args!(
                "{} is left out, because it lacks the labels that -l names",
                manifest.object.title()
            ));
        }
        Ok(chosen)
    }

    /// Returns what is to be removed. As kubectl does, it looks only in the namespaces of the files and of the command.
    pub async fn pruned(
        &self,
        context: &Context,
        clients: &mut Clients,
        manifests: &[Manifest],
    ) -> Result<Vec<Object>, Failure> {
        if !self.prune {
            return Ok(Vec::new());
        }
        let in_files = || manifests.iter().map(|manifest| &manifest.object);
        let mut live = objects::export(clients, "").await?;
        live.retain(|object| {
            let is_in_scope = object.namespace() == Some(context.namespace())
                || in_files().any(|own| own.namespace() == object.namespace());
            matches!(object, Object::Pod(_) | Object::Rule(_))
                && is_in_scope
                && !self.leaves_out(object)
                && !in_files().any(|own| objects::is_same(own, object))
        });
        // A rule goes first, or it could adopt the workload of a pod that goes.
        live.reverse();
        Ok(live)
    }
}

/// Whether `object` adopts the workload of a pod that is pruned, as after a change of its name.
pub fn takes_over(object: &Object, pruned: &[Object]) -> bool {
    let owner = |object: &Object| match object {
        Object::Pod(pod) => crate::host::workload::owner_of(pod).ok().flatten(),
        _ => None,
    };
    owner(object).is_some()
        && pruned.iter().any(|gone| matches!(gone, Object::Rule(_)) || owner(gone) == owner(object))
}

pub async fn remove(clients: &mut Clients, object: &Object) -> Result<Exit, Failure> {
    match object {
        Object::Rule(rule) => adopt::release_rule(clients, &rule.namespace, &rule.name, true).await,
        Object::Pod(pod) if pod.annotations.contains_key(ADOPT_ANNOTATION) => {
            Ok(adopt::release_pod(clients, &pod.key, true).await?)
        }
        Object::Pod(pod) => {
            let PodKey { namespace, name } = pod.key.clone();
            clients.pods.delete_pod(v1::DeletePodRequest { namespace, name, ..Default::default() }).await?;
            print_status(format_args!("{} pruned", object.title()));
            Ok(Exit::SUCCESS)
        }
        _ => Ok(Exit::SUCCESS),
    }
}
