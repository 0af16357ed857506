//! Chooses the pods that a command acts on: by their names, by their labels, or all.

use super::client::{self, Client};
use super::pod_view::PodView;
use super::render::json;
use super::selector::Selector;
use super::target::{Kind, without_kind};
use super::{Context, Exit, Failure};
use crate::model::{Invalid, PodKey, reject};
use crate::v1;

#[derive(Default, clap::Args)]
pub struct Selection {
    /// The pods with these labels, such as app=web,tier!=db, in place of names
    #[arg(short = 'l', long, value_parser = Selector::parse_labels)]
    pub selector: Option<Selector>,
    /// Every pod in the namespace, in place of names
    #[arg(long)]
    pub all: bool,
}

#[derive(clap::Args)]
pub struct PodChoice {
    /// The pods, as NAME, pod/NAME or pod NAME
    #[arg(value_name = "NAME", required_unless_present_any = ["selector", "all"])]
    pub names: Vec<String>,
    #[command(flatten)]
    pub selection: Selection,
}

/// The names in a choice, checked. With none, its selection decides.
pub struct Chosen<'a> {
    namespace: &'a str,
    keys: Vec<PodKey>,
    selection: &'a Selection,
}

impl Selection {
    pub fn is_given(&self) -> bool {
        self.all || self.selector.is_some()
    }

    /// Reads `web db`, `pod/web pod/db` or `pod web db`. It needs no daemon.
    pub fn with_names<'a>(&'a self, context: &'a Context, words: &[String]) -> Result<Chosen<'a>, Invalid> {
        let names = match words {
            [kind, names @ ..] if Kind::Pod.is_spelt(kind) && (self.is_given() || !names.is_empty()) => names,
            names => names,
        };
        if names.is_empty() != self.is_given() {
            reject!("either name the pods, or choose them with -l or --all");
        }
        let mut keys = Vec::new();
        for name in names {
            let key = PodKey::new(context.namespace(), without_kind(name, Kind::Pod))?;
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        Ok(Chosen { namespace: context.namespace(), keys, selection: self })
    }
}

impl PodChoice {
    pub fn checked<'a>(&'a self, context: &'a Context) -> Result<Chosen<'a>, Invalid> {
        self.selection.with_names(context, &self.names)
    }
}

impl Chosen<'_> {
    pub fn leave_out(&mut self, name: &str) {
        self.keys.retain(|key| key.name != name);
    }

    /// A selection takes only the pods that `is_wanted`. If one of several names is wrong, this fails before any pod
    /// has been acted on.
    pub async fn keys(
        self,
        client: &mut Client,
        is_wanted: fn(&PodView) -> bool,
    ) -> Result<Vec<PodKey>, Failure> {
        if self.keys.len() == 1 {
            return Ok(self.keys);
        }
        let pods = client::list_pods(client, self.namespace).await?;
        if self.selection.is_given() {
            let mut keys = Vec::new();
            for pod in selected(pods, self.selection.selector.as_ref())? {
                keys.extend(is_wanted(&pod).then(|| pod.key()));
            }
            let none = || Failure::other(format_args!("no pod in namespace {} matches", self.namespace));
            return if keys.is_empty() { Err(none()) } else { Ok(keys) };
        }
        let pods = selected(pods, None)?;
        match self.keys.iter().find(|&key| pods.iter().all(|pod| pod.key() != *key)) {
            Some(missing) => Err(Failure::other(format_args!("{missing} not found"))),
            None => Ok(self.keys),
        }
    }
}

pub fn selected(pods: Vec<v1::Pod>, selector: Option<&Selector>) -> Result<Vec<PodView>, Invalid> {
    let mut matching = Vec::new();
    for pod in pods {
        if selector.map(|selector| json::pod(&pod).map(|object| selector.matches(&object))).transpose()?
            != Some(false)
        {
            matching.push(pod.into());
        }
    }
    Ok(matching)
}

/// The names of the pods that have the labels, for a command that also takes other names. It adds them to `names`.
pub async fn add_names(
    context: &Context,
    selector: Option<&Selector>,
    names: &mut Vec<String>,
) -> Result<(), Failure> {
    let Some(selector) = selector else { return Ok(()) };
    let selection = Selection { selector: Some(selector.clone()), all: false };
    let keys =
        selection.with_names(context, names)?.keys(&mut context.connect().await?, PodView::is_active).await?;
    *names = keys.into_iter().map(|key| key.name).collect();
    Ok(())
}

/// Acts on each pod in turn. One that fails does not stop the others, and the first failure sets the exit code.
pub async fn each(
    keys: Vec<PodKey>,
    mut act: impl AsyncFnMut(PodKey) -> Result<Exit, Failure>,
) -> Result<Exit, Failure> {
    let mut exit = Exit::SUCCESS;
    for key in keys {
        exit = exit.and(act(key).await.unwrap_or_else(Failure::report));
    }
    Ok(exit)
}
