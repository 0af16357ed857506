//! What each call answers.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[tokio::test]
async fn a_resize_is_stored_and_in_force_when_it_is_answered() {
    let server = Server::start().await;
    let reply = server.send(resize("a", "2 =")).await.unwrap();
    assert_eq!((reply.effect(), reply.verdict.unwrap().outcome()), (v1::Effect::Changed, Outcome::Applied));
    assert_eq!(
        reply.changes.iter().map(|change| (change.from, change.to)).collect::<Vec<_>>(),
        [(Some(1000), Some(2000)); 2]
    );
    assert_eq!(server.kernel.file("a/c0", File::CpuMax), "200000");
    let stored = Store::open(&server.database()).unwrap().1.pods;
    assert!(
        stored
            .iter()
            .any(|pod| pod.key.name == "a" && pod.admission.allocated.containers[0].limits.cpu == Some(2000))
    );
    assert_eq!(server.send(resize("a", "2 =")).await.unwrap().effect(), v1::Effect::Unchanged);
}

#[tokio::test]
async fn a_lack_of_room_is_an_outcome_and_a_condition() {
    let server = Server::start().await;
    for (size, outcome, reason, missing, generation) in
        [("4 =", Outcome::Deferred, "Deferred", 1000, 2), ("5 =", Outcome::Infeasible, "Infeasible", 2000, 3)]
    {
        let reply = server.send(resize("a", size)).await.unwrap();
        let (verdict, condition) =
            (reply.verdict.unwrap(), reply.pod.unwrap().status.unwrap().conditions.remove(0));
        assert_eq!((verdict.outcome(), verdict.shortfalls[0].missing), (outcome, missing));
        assert_eq!(
            (&*condition.r#type, &*condition.reason, condition.observed_generation),
            ("PodResizePending", reason, generation)
        );
    }
    let reply = server.create(definition("c", &["3 -"]), "").await.unwrap();
    assert_eq!((reply.verdict.unwrap().outcome(), reply.pod), (Outcome::Deferred, None));
}

#[tokio::test]
async fn a_held_decrease_comes_with_its_figures() {
    let server = Server::start().await;
    server.kernel.state().cgroup("a/c0").anonymous = 160 * MI;
    let verdict = server.resize("a", "= 64Mi").await;
    let hold = &verdict.holds[0];
    assert_eq!(
        (verdict.outcome(), hold.limit_bytes, hold.pinned_bytes, hold.least_limit_bytes),
        (Outcome::InProgress, 64 * MI, 160 * MI, 170 * MI)
    );
}

#[tokio::test]
async fn a_waiting_call_hears_how_its_request_ended() {
    let server = Server::start().await;
    let call = server.wait_for_room().await;
    server.resize("a", "2 =").await;
    assert_eq!(call.await.unwrap().unwrap(), Outcome::Superseded);

    let call = server.wait_for_room().await;
    server.delete("b").await;
    assert_eq!(call.await.unwrap().unwrap(), Outcome::Applied);

    let server = Server::start().await;
    let call = server.wait_for_room().await;
    server.delete("a").await;
    assert_eq!(call.await.unwrap().unwrap_err().code(), Code::Aborted);
}

#[tokio::test]
async fn a_wait_that_runs_out_gives_the_state_reached() {
    let server = Server::start().await;
    let wait = Some(prost_types::Duration { seconds: 0, nanos: 1_000_000 });
    let reply = server.send(v1::ResizePodRequest { wait, ..resize("a", "4 =") }).await.unwrap();
    assert_eq!(reply.verdict.unwrap().outcome(), Outcome::Deferred);
}

#[tokio::test]
async fn of_a_resize_and_a_new_pod_that_race_for_room_one_wins() {
    let server = Server::start().await;
    let (resized, created) =
        tokio::join!(server.resize("a", "3 ="), server.create(definition("c", &["2 -"]), ""));
    let mut outcomes = [resized.outcome(), created.unwrap().verdict.unwrap().outcome()];
    outcomes.sort();
    assert_eq!(outcomes, [Outcome::Applied, Outcome::Deferred]);
}

#[tokio::test]
async fn new_pods_that_wait_for_room_get_it_by_priority_then_arrival() {
    let server = Server::start().await;
    server.resize("a", "3 =").await;
    let apply_for = |(name, priority)| {
        let mut pod = definition(name, &["1 -"]);
        pod.spec.priority = priority;
        let create_options = crate::node::CreateOptions::new(crate::model::Credentials { uid: 0, gid: 0 });
        Box::pin(server.daemon.create(pod, create_options, Some(std::time::Duration::MAX)))
    };
    let mut calls = [("leaves", 9), ("first", 0), ("second", 0), ("urgent", 5)].map(apply_for);
    for call in &mut calls {
        // One poll sends the request.
        assert!(
            call.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop())).is_pending()
        );
    }
    let [leaves, first, second, urgent] = calls;
    server.daemon.read(|_| ()).await.unwrap();
    drop(leaves);
    let mut leaving = "b".to_owned();
    for call in [urgent, first, second] {
        server.delete(&leaving).await;
        leaving.clone_from(&call.await.unwrap().pod.key.name);
    }
    let names = server.daemon.read(|node| node.pods().map(|pod| pod.key.name.clone()).collect::<Vec<_>>());
    assert_eq!(names.await.unwrap(), ["a", "second"]);
}

#[tokio::test]
async fn each_refusal_has_its_code() {
    let server = Server::start().await;
    let expecting = |uid: Option<&str>, generation| v1::ResizePodRequest {
        preconditions: Some(v1::Preconditions { uid: uid.map(str::to_owned), generation }),
        ..resize("a", "2 =")
    };
    for (request, code) in [
        (resize("nobody", "2 ="), Code::NotFound),
        (resize("../x", "2 ="), Code::InvalidArgument),
        (resize(&"x".repeat(1 << 20), "2 ="), Code::InvalidArgument),
        (resize("a", "2/= ="), Code::InvalidArgument),
        (change("db", "2 =").into_wire("", "a"), Code::InvalidArgument),
        (expecting(Some("no uid"), None), Code::InvalidArgument),
        (expecting(Some(&crate::model::Uid::nil().to_string()), None), Code::Aborted),
        (expecting(None, Some(7)), Code::Aborted),
    ] {
        assert_eq!(server.send(request).await.unwrap_err().code(), code);
    }
    assert_eq!(
        server.send(expecting(None, Some(1))).await.unwrap().verdict.unwrap().outcome(),
        Outcome::Applied
    );
}

#[tokio::test]
async fn a_create_can_be_repeated_with_its_request_id() {
    let server = Server::start().await;
    let create = |id| server.create(definition("c", &["1 -"]), id);
    assert_eq!(create("one").await.unwrap().pod, create("one").await.unwrap().pod);
    for other in ["two", ""] {
        assert_eq!(create(other).await.unwrap_err().code(), Code::AlreadyExists);
    }
}

#[tokio::test]
async fn a_change_that_cannot_be_stored_fails_and_changes_nothing() {
    let server = Server::start().await;
    let database = rusqlite::Connection::open(server.database()).unwrap();
    database
        .execute_batch(
            "CREATE TRIGGER full BEFORE INSERT ON pods BEGIN SELECT RAISE(ABORT, 'disk full'); END",
        )
        .unwrap();
    server.kernel.take_writes();
    assert_eq!(server.send(resize("a", "2 =")).await.unwrap_err().code(), Code::Internal);
    assert_eq!(server.create(definition("c", &["1 -"]), "").await.unwrap_err().code(), Code::Internal);

    let node =
        server.client.clone().get_node(v1::GetNodeRequest {}).await.unwrap().into_inner().node.unwrap();
    assert_eq!(
        (node.active_pods, node.charged.unwrap().cpu_millis, server.kernel.take_writes().len()),
        (2, Some(2000), 0)
    );
    database.execute_batch("DROP TRIGGER full").unwrap();
    assert_eq!(server.send(resize("a", "2 =")).await.unwrap().pod.unwrap().metadata.unwrap().generation, 2);
}

#[tokio::test]
async fn a_watch_gives_a_snapshot_then_each_change_then_a_reason_for_its_end() {
    let server = Server::start().await;
    let mut watch = server.watch("a").await;
    server.resize("b", "2 =").await;
    server.resize("a", "2 =").await;
    server.delete("a").await;
    server.daemon.stop();

    let mut seen = Vec::new();
    let end = loop {
        match watch.next().await.unwrap() {
            Ok(entry) => seen.push((
                entry.r#type(),
                entry.pod.and_then(|pod| pod.status?.resize).map(|verdict| verdict.outcome()),
            )),
            Err(status) => break status.code(),
        }
    };
    seen.dedup();
    let (applied, in_progress) = (Some(Outcome::Applied), Some(Outcome::InProgress));
    use WatchType::{Added, Deleted, Modified, Synced};
    assert_eq!(
        seen,
        [(Added, applied), (Synced, None), (Modified, in_progress), (Modified, applied), (Deleted, applied)]
    );
    assert_eq!(end, Code::Unavailable);
}

#[tokio::test]
async fn lists_and_events_keep_to_their_scope() {
    let server = Server::start().await;
    let mut elsewhere = definition("a", &["- -"]);
    elsewhere.key.namespace = "other".into();
    elsewhere.spec.containers[0].name = "own".into();
    server.create(elsewhere, "").await.unwrap();
    let mut client = server.client.clone();
    for (namespace, count) in [("", 3), ("default", 2), ("none", 0)] {
        assert_eq!(
            client
                .list_pods(v1::ListPodsRequest { namespace: namespace.into(), with_usage: false })
                .await
                .unwrap()
                .into_inner()
                .pods
                .len(),
            count
        );
    }
    server.resize("b", "2 =").await;
    let events = client
        .list_events(v1::ListEventsRequest { name: "b".into(), ..Default::default() })
        .await
        .unwrap()
        .into_inner()
        .events;
    assert_eq!(
        events.iter().map(|event| &event.reason).collect::<Vec<_>>(),
        ["Admitted", "Started", "ResizeStarted", "ResizeCompleted"]
    );
}

#[tokio::test]
async fn health_and_reflection_answer() {
    use tonic_health::pb::{
        HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
    };
    let server = Server::start().await;
    for service in ["", "resizelet.v1.ResizeletService"] {
        let health = HealthClient::new(server.channel.clone())
            .check(HealthCheckRequest { service: service.into() })
            .await;
        assert_eq!(health.unwrap().into_inner().status(), ServingStatus::Serving);
    }
    macro_rules! check_reflection {
        ($version:ident) => {{
            use tonic_reflection::pb::$version as pb;
            let symbol = pb::server_reflection_request::MessageRequest::FileContainingSymbol(
                "resizelet.v1.ResizeletService".into(),
            );
            let request = pb::ServerReflectionRequest { host: String::new(), message_request: Some(symbol) };
            let mut client =
                pb::server_reflection_client::ServerReflectionClient::new(server.channel.clone());
            let reply = client
                .server_reflection_info(tokio_stream::once(request))
                .await
                .unwrap()
                .into_inner()
                .next()
                .await;
            let reply = reply.unwrap().unwrap().message_response;
            assert!(matches!(
                reply,
                Some(pb::server_reflection_response::MessageResponse::FileDescriptorResponse(_))
            ));
        }};
    }
    check_reflection!(v1);
    check_reflection!(v1alpha);
}

#[test]
fn the_socket_is_private_and_replaces_only_a_dead_one() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("new/socket");
    let refusal = || Socket::bind(&path, "--socket").err().unwrap().to_string();
    let socket = Socket::bind(&path, "--socket").unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(refusal().contains("is listening there"));
    drop(socket);

    std::fs::write(&path, "precious").unwrap();
    assert!(refusal().contains("not a socket"));
    std::fs::remove_file(&path).unwrap();
    drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
    assert!(Socket::bind(&path, "--socket").is_ok());
}

#[tokio::test]
async fn a_resize_says_so_if_an_empty_cgroup_had_nothing_to_restart() {
    let server = Server::start().await;
    let mut pod = definition("empty", &["500m 1Gi"]);
    pod.spec.containers[0].image = Some("pause".into());
    pod.spec.containers[0].resize_policy.memory = crate::model::ResizePolicy::RestartContainer;
    server.create(pod, "").await.unwrap();
    assert_eq!(server.send(resize("empty", "1 =")).await.unwrap().notes, [""; 0]);
    assert_eq!(
        server.send(resize("empty", "= 2Gi")).await.unwrap().notes,
        ["container c0 is an empty cgroup, so nothing is restarted, although its resizePolicy asks for that"]
    );
}
