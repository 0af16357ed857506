//! `resizectl label` and `resizectl annotate`.

use crate::cli::client::{Clients, get_pod};
use crate::cli::pod_choice::{Selection, each};
use crate::cli::render::output::{print, print_status};
use crate::cli::target::{Kind, Target};
use crate::cli::{Context, Exit, Failure};
use crate::model::{Invalid, MapEdit, MetadataEdit, Namespace, PodKey, escape_control, reject};
use crate::v1;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  resizectl label pod web db tier=front old-\n  \
    resizectl annotate pod/web resizelet/memory-ceiling=2Gi --overwrite")]
pub struct Arguments {
    /// The pods, or for label also namespaces; then KEY=VALUE to set a key, or KEY- to remove one
    #[arg(value_name = "TYPE NAME KEY=VALUE", required = true)]
    target: Vec<String>,
    #[command(flatten)]
    selection: Selection,
    /// Replace the value that a key has already
    #[arg(long)]
    overwrite: bool,
    /// Print the keys and their values, and change nothing
    #[arg(long)]
    list: bool,
    /// Only say what would happen
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "server", value_name = "MODE", value_parser = ["server", "client", "none"], hide_possible_values = true)]
    dry_run: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Map {
    Labels,
    Annotations,
}

pub async fn run(context: &Context, arguments: Arguments, map: Map) -> Result<Exit, Failure> {
    let (words, edit) = split(&arguments.target)?;
    if arguments.list != (edit == MapEdit::default()) {
        reject!("either give KEY=VALUE or KEY- after the names, or use --list");
    }
    let dry_run = arguments.dry_run.as_ref().is_some_and(|mode| mode != "none");
    let report = |title: String, effect| {
        let done = match (effect, map) {
            (v1::Effect::Unchanged, _) => "unchanged",
            (_, Map::Labels) => "labeled",
            (_, Map::Annotations) => "annotated",
        };
        print_status(format_args!("{title} {done}{}", if dry_run { " (dry run)" } else { "" }));
        Exit::SUCCESS
    };
    if let Ok(Target { names, .. }) = Target::parse(words, &[Kind::Namespace]) {
        if map != Map::Labels || names.is_empty() {
            reject!("a namespace has only labels, and is chosen by its name");
        }
        let mut client = context.connect().await?;
        let all = client.list_namespaces(v1::ListNamespacesRequest {}).await?.into_inner().namespaces;
        let mut edited = Vec::new();
        for name in names {
            let found = all.iter().find(|namespace| namespace.name == name);
            let labels =
                &found.ok_or_else(|| Failure::other(format_args!("namespace {name:?} not found")))?.labels;
            edited.push(Namespace { name, labels: edit.applied_to(labels, arguments.overwrite)? });
        }
        for namespace in edited {
            if arguments.list {
                print_pairs(&namespace.labels)?;
                continue;
            }
            let title = format!("namespace/{}", namespace.name);
            let request = v1::ApplyNamespaceRequest { namespace: Some(namespace.into_wire()), dry_run };
            report(title, client.apply_namespace(request).await?.get_ref().effect());
        }
        return Ok(Exit::SUCCESS);
    }

    let chosen = arguments.selection.with_names(context, words)?;
    let mut clients = context.connect_both().await?;
    let keys = chosen.keys(&mut clients.pods, |_| true).await?;
    let mut change = MetadataEdit { overwrite: arguments.overwrite, ..MetadataEdit::default() };
    *(if map == Map::Labels { &mut change.labels } else { &mut change.annotations }) = edit;
    each(keys, async |key| {
        if arguments.list {
            let metadata = get_pod(&mut clients.pods, &key, false).await?.metadata.unwrap_or_default();
            return print_pairs(if map == Map::Labels { &metadata.labels } else { &metadata.annotations });
        }
        let effect = send(&mut clients, &key, None, &change, dry_run).await?;
        Ok(report(format!("pod/{}", key.name), effect))
    })
    .await
}

/// With a `uid`, only that pod is changed.
pub async fn send(
    clients: &mut Clients,
    key: &PodKey,
    uid: Option<String>,
    edit: &MetadataEdit,
    dry_run: bool,
) -> Result<v1::Effect, Failure> {
    let [labels, annotations] = [&edit.labels, &edit.annotations]
        .map(|MapEdit { set, remove }| Some(v1::MapEdit { set: set.clone(), remove: remove.clone() }));
    let PodKey { namespace, name } = key.clone();
    let preconditions = Some(v1::Preconditions { uid, generation: None });
    let request = v1::EditPodMetadataRequest {
        namespace,
        name,
        preconditions,
        labels,
        annotations,
        overwrite: edit.overwrite,
        dry_run,
    };
    Ok(clients.host.edit_pod_metadata(request).await?.get_ref().effect())
}

fn print_pairs(pairs: &std::collections::BTreeMap<String, String>) -> Result<Exit, Failure> {
    pairs.iter().try_for_each(|(key, value)| print(format_args!("{key}={}", escape_control(value))))?;
    Ok(Exit::SUCCESS)
}

/// Returns the words that name objects, and the edit that follows them. No name has `=` or ends with `-`.
fn split(words: &[String]) -> Result<(&[String], MapEdit), Invalid> {
    let is_edit = |word: &String| word.contains('=') || word.ends_with('-');
    let (names, edits) = words.split_at(words.iter().position(is_edit).unwrap_or(words.len()));
    let mut edit = MapEdit::default();
    for word in edits {
        match (word.split_once('='), word.strip_suffix('-')) {
            (Some((key, value)), _) => {
                if edit.set.insert(key.to_owned(), value.to_owned()).is_some() {
                    reject!("{key:?} is given twice");
                }
            }
            (None, Some(key)) => edit.remove.push(key.to_owned()),
            (None, None) => reject!("{word:?} is neither KEY=VALUE nor KEY-; the names come first"),
        }
    }
    Ok((names, edit))
}
