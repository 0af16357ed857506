//! Adoption rules and the folder of `staticPodPath`, with a fake owner.

use super::*;
use crate::config::Manifests;
use crate::daemon::static_objects::StaticObjects;
use crate::formats::manifest::Object;
use crate::sim::owner::limits;
use crate::v1::host_service_client::HostServiceClient;

const RULE: &str = "{apiVersion: resizelet/v1, kind: AdoptionRule, metadata: {name: web}, \
    spec: {match: 'unit:web-*', resources: {limits: {cpu: 1500m}}}}";

fn adopting_pod(name: &str, cpu: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, annotations: {{resizelet/adopt: 'unit:{name}'}}}}, \
         spec: {{containers: [{{name: main, resources: {{limits: {{cpu: {cpu}}}}}}}]}}}}"
    )
}

fn manifests(documents: &[&str]) -> Vec<crate::formats::manifest::Manifest> {
    let mut manifests = Manifests::default();
    documents.iter().for_each(|text| manifests.add_file(text.as_bytes(), Default::default()).unwrap());
    manifests.into_sorted()
}

impl Server {
    fn start_unit(&self, name: &str) {
        self.host.owner.install(&format!("{name}.service"), limits(500, 64 * MI));
    }

    async fn pod_names(&self) -> Vec<String> {
        self.daemon.read(|node| node.pods().map(|pod| pod.key.name.clone()).collect()).await.unwrap()
    }
}

#[tokio::test]
async fn a_match_that_does_not_fit_runs_on_and_is_adopted_once_there_is_room() {
    let server = Server::start().await;
    let mut client = HostServiceClient::new(server.channel.clone());
    for unit in ["web-1", "web-2"] {
        server.start_unit(unit);
    }
    let Object::Rule(rule) = manifests(&[RULE]).remove(0).object else { panic!("it is no rule") };
    let request = v1::ApplyAdoptionRuleRequest { rule: Some(rule.into_wire()), dry_run: false };
    let matches = client.apply_adoption_rule(request).await.unwrap().into_inner().rule.unwrap().matches;
    let outcomes: Vec<_> =
        matches.iter().map(|one| (&*one.pod, one.verdict.as_ref().unwrap().outcome())).collect();
    assert_eq!(outcomes, [("web-1", Outcome::Applied), ("", Outcome::Deferred)]);
    assert_eq!(server.kernel.file("web-2.service", File::CpuMax), "50000");

    let mut watch = server.watch("web-2").await;
    server.delete("a").await;
    while watch.next().await.unwrap().unwrap().r#type() != WatchType::Added {}

    let request = v1::ReleaseAdoptionRuleRequest { name: "web".into(), restore: true, ..Default::default() };
    assert_eq!(client.release_adoption_rule(request).await.unwrap().into_inner().pods.len(), 2);
    assert_eq!(server.pod_names().await, ["b"]);
    assert_eq!(server.kernel.file("web-1.service", File::CpuMax), "50000");
}

#[tokio::test]
async fn a_static_folder_removes_only_what_it_once_had_and_one_failure_stops_nothing_else() {
    let server = Server::start().await;
    let (sender, problems) = watch::channel(Vec::new());
    let folder = StaticObjects::new(server.service.clone(), sender);
    for unit in ["db", "huge"] {
        server.start_unit(unit);
    }
    let [huge, db, stopped] =
        [("huge", "9"), ("db", "1"), ("stopped", "100m")].map(|(name, cpu)| adopting_pod(name, cpu));
    folder.apply(Ok(Some(manifests(&[&huge, &db, &stopped])))).await;
    assert_eq!(server.pod_names().await, ["a", "b", "db", "stopped"]);
    assert!(matches!(&problems.borrow()[..], [only] if only.starts_with("pod/huge: ")), "{problems:?}");
    assert_eq!(server.kernel.file("db.service", File::CpuMax), "100000");

    folder.apply(Err(crate::model::Invalid("line 3 is wrong".into()))).await;
    assert_eq!(
        (server.pod_names().await.len(), problems.borrow().clone()),
        (4, vec!["line 3 is wrong".into()])
    );

    folder.apply(Ok(Some(Vec::new()))).await;
    assert_eq!((server.pod_names().await, problems.borrow().len()), (vec!["a".into(), "b".into()], 0));
    assert_eq!(server.kernel.file("db.service", File::CpuMax), "50000");
}

#[tokio::test]
async fn a_static_folder_does_not_remove_a_pod_that_only_shares_a_name_with_a_refused_one() {
    let server = Server::start().await;
    let folder = StaticObjects::new(server.service.clone(), watch::channel(Vec::new()).0);
    folder.apply(Ok(Some(manifests(&[&adopting_pod("a", "1")])))).await;
    folder.apply(Ok(Some(Vec::new()))).await;
    assert_eq!(server.pod_names().await, ["a", "b"]);
}

#[tokio::test]
async fn a_workload_moves_from_a_rule_to_a_pod_of_its_own_in_one_change() {
    let server = Server::start().await;
    let (sender, problems) = watch::channel(Vec::new());
    let folder = StaticObjects::new(server.service.clone(), sender);
    server.start_unit("web-1");
    folder.apply(Ok(Some(manifests(&[RULE])))).await;
    let rule = RULE.replace("resources", "exclude: [unit:web-1], resources");
    let pod = adopting_pod("web-1", "700m").replacen("name: web-1", "name: own", 1);
    folder.apply(Ok(Some(manifests(&[&rule, &pod])))).await;
    assert_eq!(*problems.borrow(), [""; 0]);
    assert_eq!(server.kernel.file("web-1.service", File::CpuMax), "70000");
}

#[tokio::test]
async fn the_dashboard_draws_only_metrics_that_are_served() {
    let server = Server::start().await;
    let pods: Vec<_> = server.daemon.read(|node| node.pods().cloned().collect()).await.unwrap();
    let mut served = String::new();
    prometheus_client::encoding::text::encode(
        &mut served,
        &crate::daemon::metrics::pods::of(&pods, &*server.host),
    )
    .unwrap();
    assert!(
        served.contains(
            r#"resizelet_container_cpu_limit_cores{namespace="default",pod="a",container="c0"} 1.0"#
        ),
        "{served}"
    );

    let dashboard = include_str!("../../../../examples/grafana-dashboard.json");
    serde_json::from_str::<serde_json::Value>(dashboard).unwrap();
    let words = dashboard.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let drawn: Vec<_> = words.filter(|word| word.starts_with("resizelet_container_")).collect();
    assert!(drawn.len() > 5);
    // A pod without a ceiling has no such series.
    for name in drawn.into_iter().filter(|name| !name.ends_with("_ceiling_bytes")) {
        assert!(served.contains(&format!("\n{name}{{")), "{name}");
    }
}
