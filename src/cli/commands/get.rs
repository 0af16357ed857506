//! `resizectl get`.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::Value;

use crate::cli::client::{self, Client, Clients, HostClient};
use crate::cli::jsonpath::Path;
use crate::cli::render::columns::{Columns, row};
use crate::cli::render::output::{Format, print, print_object, print_stderr, warn};
use crate::cli::render::{json, rules, tables};
use crate::cli::selector::Selector;
use crate::cli::target::{Kind, Target, without_kind};
use crate::cli::{Context, Exit, Failure, pod_choice};
use crate::formats::manifest::{Object, quota_to_json};
use crate::model::{Invalid, Namespace, PodKey, PriorityClass, reject};
use crate::v1;

/// The API cannot stream events, so `--watch` polls this often.
const EVENT_POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default, clap::Args)]
#[command(
    after_help = "CPU and MEMORY show the values that are set in the kernel: request/limit, or one number if they are equal.\n\n\
    Examples:\n  resizectl get pods -l app=web -w\n  resizectl get pod web -o json\n  resizectl get events web"
)]
pub struct Arguments {
    /// A type (pods, rules, node, events, namespaces, priorityclasses, limitranges or resourcequotas), then optional
    /// names; or several types with commas, or all
    #[arg(value_name = "TYPE [NAME]", required = true)]
    target: Vec<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Select by labels, such as app=web,tier!=db or 'tier in (a,b)'
    #[arg(short = 'l', long, value_parser = Selector::parse_labels)]
    selector: Option<Selector>,
    /// Select by fields, such as status.phase=Running or involvedObject.name=web
    #[arg(long, value_name = "SELECTOR", value_parser = Selector::parse_fields)]
    field_selector: Option<Selector>,
    /// Sort by a field, such as .spec.priority or .lastTimestamp
    #[arg(long, value_name = "PATH", value_parser = Path::parse)]
    sort_by: Option<Path>,
    /// wide, name, json, yaml, jsonpath=TEMPLATE or custom-columns=HEADING:PATH,...
    #[arg(short, long, value_name = "FORMAT", value_parser = Format::parse)]
    output: Option<Format>,
    /// Keep running, and print each change to a pod or each new event
    #[arg(short, long)]
    watch: bool,
    /// Leave out the header row
    #[arg(long)]
    no_headers: bool,
    /// Add a column with each object's labels
    #[arg(long)]
    show_labels: bool,
    /// As in Kubernetes, each of these is the whole pod
    #[arg(long, value_name = "NAME", value_parser = ["resize", "status"])]
    subresource: Option<String>,
    /// An event's row leaves out its JSON.
    #[arg(skip)]
    only_words: bool,
}

#[derive(clap::Args)]
pub struct EventsArguments {
    /// Only the events of these pods
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Only the events of this pod
    #[arg(long = "for", value_name = "pod/NAME")]
    pod: Option<String>,
    /// Only the events of the pods with these labels
    #[arg(short = 'l', long, value_parser = Selector::parse_labels, conflicts_with = "all_namespaces")]
    selector: Option<Selector>,
    /// Only the events of these types
    #[arg(long, value_delimiter = ',', value_parser = ["Normal", "Warning"], ignore_case = true)]
    types: Vec<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// name, json, yaml, jsonpath=TEMPLATE or custom-columns=HEADING:PATH,...
    #[arg(short, long, value_name = "FORMAT", value_parser = Format::parse)]
    output: Option<Format>,
    /// Keep running, and print each new event
    #[arg(short, long)]
    watch: bool,
    /// Leave out the header row
    #[arg(long)]
    no_headers: bool,
}

const KINDS: [Kind; 8] = [
    Kind::Pod,
    Kind::Rule,
    Kind::Node,
    Kind::Event,
    Kind::Namespace,
    Kind::PriorityClass,
    Kind::LimitRange,
    Kind::Quota,
];
/// What `get all` lists.
const WORKLOAD_KINDS: [Kind; 2] = [Kind::Pod, Kind::Rule];

/// One object, both as JSON and as a table row.
struct Item {
    object: Value,
    row: Vec<String>,
}

struct Listing<'a> {
    host: HostClient,
    arguments: &'a Arguments,
    target: Target,
    /// An empty namespace means all namespaces.
    namespace: &'a str,
    columns: Columns,
    needs_header: bool,
}

pub async fn events(context: &Context, arguments: EventsArguments) -> Result<Exit, Failure> {
    let EventsArguments { mut names, pod, selector, types, all_namespaces, output, watch, no_headers } =
        arguments;
    names.extend(pod);
    pod_choice::add_names(context, selector.as_ref(), &mut names).await?;
    let names = names.iter().map(|name| without_kind(name, Kind::Pod).to_owned());
    let types = ["Normal", "Warning"]
        .into_iter()
        .filter(|known| types.is_empty() || types.iter().any(|given| given.eq_ignore_ascii_case(known)));
    let arguments = Arguments {
        target: [Kind::Event.name().to_owned()].into_iter().chain(names).collect(),
        field_selector: Some(Selector::parse_fields(&format!(
            "type in ({})",
            Vec::from_iter(types).join(",")
        ))?),
        all_namespaces,
        output,
        watch,
        no_headers,
        only_words: true,
        ..Arguments::default()
    };
    run(context, arguments).await
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let mut targets = targets(context, &arguments)?;
    let namespace = if arguments.all_namespaces { "" } else { context.namespace() };
    let Clients { pods: mut client, host } = context.connect_both().await?;
    let listing = |target| Listing {
        host: host.clone(),
        arguments: &arguments,
        target,
        namespace,
        columns: Columns::default(),
        needs_header: !arguments.no_headers,
    };
    if targets.len() > 1 {
        return list_several(targets.into_iter().map(listing).collect(), &mut client, &arguments).await;
    }
    let mut listing = listing(targets.remove(0));
    match listing.target.kind {
        Kind::Pod if arguments.watch => listing.watch_pods(&mut client).await?,
        _ if arguments.watch => listing.watch_events(&mut client).await?,
        _ => listing.list(&mut client).await?,
    }
    Ok(Exit::SUCCESS)
}

/// Returns at least one target.
fn targets(context: &Context, arguments: &Arguments) -> Result<Vec<Target>, Invalid> {
    let without_names = |kind| Target { kind, names: Vec::new() };
    let targets = match &arguments.target[..] {
        [all] if all == "all" => WORKLOAD_KINDS.map(without_names).into(),
        [list] if list.contains(',') => list
            .split(',')
            .map(|word| Kind::parse(word, &KINDS).map(without_names))
            .collect::<Result<_, _>>()?,
        words => vec![Target::parse(words, &KINDS)?],
    };
    for target in &targets {
        if target.kind != Kind::Node {
            target.keys(context)?;
        }
        if arguments.all_namespaces && target.kind == Kind::Pod && !target.names.is_empty() {
            reject!("a pod cannot be found by name in every namespace; use -n, or leave out the name");
        } else if arguments.watch && (targets.len() > 1 || ![Kind::Pod, Kind::Event].contains(&target.kind)) {
            reject!("only pods and events can be watched, one type at a time");
        } else if arguments.subresource.is_some() && target.kind != Kind::Pod {
            reject!("only a pod has a subresource");
        }
    }
    Ok(targets)
}

/// Prints one `List`, or a table for each type in which the names have their type before them.
async fn list_several(
    listings: Vec<Listing<'_>>,
    client: &mut Client,
    arguments: &Arguments,
) -> Result<Exit, Failure> {
    let mut found = Vec::new();
    for listing in listings {
        let items = listing.filter_and_sort(listing.fetch(client).await?);
        found.extend((!items.is_empty()).then_some((listing, items)));
    }
    if let Some(format) = arguments.output.as_ref().filter(|format| !format.is_table()) {
        let objects = found.into_iter().flat_map(|(_, items)| items).map(|item| item.object);
        return print_object(&json::list(objects.collect()), format).map(|()| Exit::SUCCESS);
    } else if found.is_empty() {
        print_stderr("No resources found.");
    }
    for (index, (mut listing, mut items)) in found.into_iter().enumerate() {
        let kind = listing.target.kind;
        for name in items.iter_mut().filter_map(|item| item.row.first_mut()).filter(|_| kind != Kind::Event) {
            *name = format!("{}/{name}", kind.name());
        }
        if index > 0 {
            print("")?;
        }
        listing.print_each(items)?;
    }
    Ok(Exit::SUCCESS)
}

impl Listing<'_> {
    async fn list(&mut self, client: &mut Client) -> Result<(), Failure> {
        let items = self.fetch(client).await?;
        self.require_names(&items)?;
        if let Some(path) = &self.arguments.sort_by
            && !items.is_empty()
            && items.iter().all(|item| path.find(&item.object).is_empty())
        {
            warn("no object has the field that --sort-by names");
        }
        let items = self.filter_and_sort(items);
        let kind = self.target.kind;
        match self.arguments.output.as_ref().filter(|format| !format.is_table()) {
            Some(format) => {
                let objects = items.into_iter().map(|item| item.object).collect();
                let by_name = !self.target.names.is_empty() && kind != Kind::Event;
                print_object(&if by_name { json::one_or_list(objects) } else { json::list(objects) }, format)
            }
            None if items.is_empty() => {
                let place = if kind.has_namespace() && !self.namespace.is_empty() {
                    format!(" in namespace {}", self.namespace)
                } else {
                    String::new()
                };
                print_stderr(format_args!("No {} found{place}.", kind.plural()));
                Ok(())
            }
            None => self.print_each(items),
        }
    }

    async fn watch_pods(&mut self, client: &mut Client) -> Result<(), Failure> {
        let request = v1::WatchPodsRequest { namespace: self.namespace.to_owned(), name: String::new() };
        let mut watch = client.watch_pods(request).await?.into_inner();
        let mut snapshot = Vec::new();
        while let Some(pod) = watch.message().await?.and_then(|entry| entry.pod) {
            snapshot.push(self.pod_item(pod)?);
        }
        for pod in client::list_waiting_pods(&mut self.host, self.namespace, "").await? {
            snapshot.push(self.pod_item(pod)?);
        }
        self.require_names(&snapshot)?;
        self.print_each(self.filter_and_sort(snapshot))?;
        while let Some(entry) = watch.message().await? {
            self.print_each(self.filter_and_sort(vec![self.pod_item(entry.pod.unwrap_or_default())?]))?;
        }
        Ok(())
    }

    async fn watch_events(&mut self, client: &mut Client) -> Result<(), Failure> {
        let mut seen = HashSet::new();
        loop {
            let mut items = self.fetch(client).await?;
            let name = |item: &Item| item.object["metadata"]["name"].to_string();
            let earlier = std::mem::replace(&mut seen, items.iter().map(name).collect());
            items.retain(|item| !earlier.contains(&name(item)));
            self.print_each(self.filter_and_sort(items))?;
            tokio::time::sleep(EVENT_POLL_INTERVAL).await;
        }
    }

    async fn fetch(&self, client: &mut Client) -> Result<Vec<Item>, Failure> {
        let mut clients = Clients { pods: client.clone(), host: self.host.clone() };
        Ok(match (self.target.kind, &self.target.names[..]) {
            (Kind::Pod, [name]) => {
                vec![
                    self.pod_item(
                        client::get_pod_or_waiting(&mut clients, &PodKey::new(self.namespace, name)?, false)
                            .await?,
                    )?,
                ]
            }
            (Kind::Pod, _) => client::list_pods_and_waiting(&mut clients, self.namespace, false)
                .await?
                .into_iter()
                .map(|pod| self.pod_item(pod))
                .collect::<Result<_, _>>()?,
            (Kind::Rule, _) => {
                let all = client::list_rules(&mut clients.host, self.namespace).await?;
                all.iter()
                    .map(|rule| Item { object: rules::to_json(rule), row: rules::rule_row(rule) })
                    .collect()
            }
            (Kind::Node, names) => {
                let node = client::get_node(client, names).await?;
                vec![Item { object: json::node(&node), row: tables::node_row(&node, self.is_wide()) }]
            }
            (Kind::Event, _) => {
                let events = client::list_events(client, self.namespace, "").await?;
                events
                    .iter()
                    .map(|event| Item {
                        object: json::event(event),
                        row: tables::event_row(event, self.arguments.only_words),
                    })
                    .collect()
            }
            (Kind::Namespace, _) => {
                let all = client
                    .list_namespaces(v1::ListNamespacesRequest {})
                    .await?
                    .into_inner()
                    .namespaces
                    .into_iter();
                all.map(|one| Item {
                    row: row([&one.name, &"Active"]),
                    object: Object::Namespace(Namespace::from_wire(one)).to_json(),
                })
                .collect()
            }
            (Kind::LimitRange, _) => (client::list_limit_ranges(client, self.namespace).await?.into_iter())
                .map(|range| Item {
                    row: tables::limit_range_row(&range),
                    object: Object::LimitRange(range.into()).to_json(),
                })
                .collect(),
            (Kind::Quota, _) => (client::list_quotas(client, self.namespace).await?.into_iter())
                .map(|(quota, used)| Item {
                    row: tables::quota_row(&quota, used),
                    object: quota_to_json(&quota, Some(used)),
                })
                .collect(),
            (Kind::PriorityClass, _) => {
                let all = client
                    .list_priority_classes(v1::ListPriorityClassesRequest {})
                    .await?
                    .into_inner()
                    .priority_classes;
                let item = |class: PriorityClass| Item {
                    row: row([&class.name, &class.value, &class.global_default]),
                    object: Object::PriorityClass(class).to_json(),
                };
                all.into_iter()
                    .map(|class| PriorityClass::from_wire(class).map(item))
                    .collect::<Result<_, _>>()?
            }
        })
    }

    fn pod_item(&self, pod: v1::Pod) -> Result<Item, Failure> {
        Ok(Item { object: json::pod(&pod)?, row: tables::pod_row(&pod.into(), self.is_wide()) })
    }

    /// Returns the name to match against the arguments. For an event, that is the name of its pod.
    fn name_of<'a>(&self, item: &'a Item) -> &'a str {
        item.object[if self.target.kind == Kind::Event { "involvedObject" } else { "metadata" }]["name"]
            .as_str()
            .unwrap_or_default()
    }

    fn require_names(&self, items: &[Item]) -> Result<(), Failure> {
        let missing =
            self.target.names.iter().find(|&name| items.iter().all(|item| self.name_of(item) != name));
        match missing.filter(|_| self.target.kind != Kind::Event) {
            Some(name) => Err(Failure::other(format_args!("{} {name:?} not found", self.target.kind.name()))),
            None => Ok(()),
        }
    }

    fn filter_and_sort(&self, mut items: Vec<Item>) -> Vec<Item> {
        let names = &self.target.names;
        let selectors = [&self.arguments.selector, &self.arguments.field_selector];
        items.retain(|item| {
            (names.is_empty() || names.iter().any(|name| name == self.name_of(item)))
                && selectors.into_iter().flatten().all(|selector| selector.matches(&item.object))
        });
        if let Some(path) = &self.arguments.sort_by {
            items.sort_by(|a, b| path.compare(&a.object, &b.object));
        }
        items
    }

    /// Prints the items as table rows or as separate objects. A watch calls this repeatedly, and gets one
    /// header.
    fn print_each(&mut self, items: Vec<Item>) -> Result<(), Failure> {
        match &self.arguments.output {
            _ if items.is_empty() => Ok(()),
            Some(Format::Columns(custom)) => {
                let header = std::mem::take(&mut self.needs_header).then(|| custom.header());
                print(
                    self.columns
                        .render(header.into_iter().chain(items.iter().map(|item| custom.row(&item.object)))),
                )
            }
            None | Some(Format::Wide) => {
                let mut rows = Vec::new();
                if self.needs_header {
                    rows.push(self.with_extra_columns(self.header(), "NAMESPACE", "LABELS"));
                    self.needs_header = false;
                }
                for Item { object, row } in items {
                    let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
                    rows.push(self.with_extra_columns(row, namespace, &labels_column(&object)));
                }
                print(self.columns.render(rows))
            }
            Some(format) => items.iter().try_for_each(|item| {
                if matches!(format, Format::Yaml) {
                    print("---")?;
                }
                print_object(&item.object, format)
            }),
        }
    }

    fn header(&self) -> Vec<String> {
        match self.target.kind {
            Kind::Pod => tables::pod_header(self.is_wide()),
            Kind::Rule => rules::header(),
            Kind::Node => tables::node_header(self.is_wide()),
            Kind::Event => tables::event_header(),
            Kind::Namespace => row([&"NAME", &"STATUS"]),
            Kind::PriorityClass => row([&"NAME", &"VALUE", &"GLOBAL-DEFAULT"]),
            Kind::LimitRange => row([&"NAME", &"CONTAINER", &"POD"]),
            Kind::Quota => row([&"NAME", &"USED"]),
        }
    }

    /// Adds the columns that flags ask for.
    fn with_extra_columns(&self, mut row: Vec<String>, namespace: &str, labels: &str) -> Vec<String> {
        if self.arguments.all_namespaces && self.target.kind.has_namespace() {
            row.insert(0, namespace.to_owned());
        }
        if self.arguments.show_labels {
            row.push(labels.to_owned());
        }
        row
    }

    fn is_wide(&self) -> bool {
        matches!(self.arguments.output, Some(Format::Wide))
    }
}

fn labels_column(object: &Value) -> String {
    let labels = object["metadata"]["labels"].as_object().into_iter().flatten();
    let pairs: Vec<String> =
        labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default())).collect();
    if pairs.is_empty() { "<none>".to_owned() } else { pairs.join(",") }
}
