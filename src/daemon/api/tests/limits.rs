//! One pod or one client cannot take the daemon from the rest.

use super::*;

const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(120);

/// The daemon learns in its own time that a client has gone.
async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, wait).await.unwrap();
}

#[track_caller]
fn assert_exhausted(status: tonic::Status, cause: &str) {
    assert!(status.code() == Code::ResourceExhausted && status.message().contains(cause), "{status}");
}

#[tokio::test]
async fn a_pod_that_is_stuck_in_the_kernel_delays_no_other_pod_and_no_read() {
    for size in [Some("= 512Mi"), Some("500m ="), None] {
        let server = Server::start().await;
        server.kernel.state().cgroup("a/c0").cache = 900 * MI;
        server.kernel.block(Some("a"));
        let stuck = async {
            match size {
                Some(size) => assert_eq!(server.resize("a", size).await.outcome(), Outcome::Applied),
                None => server.delete("a").await,
            }
        };
        let other_calls = async {
            eventually(async || server.kernel.state().blocked > 0).await;
            assert_eq!(server.resize("b", "2 512Mi").await.outcome(), Outcome::Applied);
            server.create(definition("c", &["1 1Gi"]), "").await.unwrap();
            let mut client = server.client.clone();
            client
                .get_pod(v1::GetPodRequest { name: "a".into(), with_usage: true, ..Default::default() })
                .await
                .unwrap();
            let node = client.get_node(v1::GetNodeRequest {}).await.unwrap().into_inner().node.unwrap();
            // Its room is not free yet.
            assert_eq!(node.charged.unwrap().memory_bytes, Some(2560 * MI));
        };
        let meanwhile = async {
            let answered = tokio::time::timeout(TIMEOUT, other_calls).await;
            // The runtime could not end while one of its threads is blocked.
            server.kernel.block(None);
            answered.expect("the other calls wait for the stuck pod");
        };
        tokio::join!(stuck, meanwhile);
        assert_eq!(server.resize("c", "500m =").await.outcome(), Outcome::Applied);
    }
}

#[tokio::test]
async fn a_connection_too_many_is_told_so_and_served_once_another_has_gone() {
    let server = Server::start().await;
    let mut clients = Vec::new();
    for _ in 0..LIMITS.connections {
        clients.push(ResizeletServiceClient::new(connect(&server.dir).await));
    }
    let mut last = clients.pop().unwrap();
    assert_exhausted(
        last.get_node(v1::GetNodeRequest {}).await.unwrap_err(),
        "connections as maxConnections allows (3)",
    );
    assert_eq!(server.resize("a", "2 =").await.outcome(), Outcome::Applied);
    clients.pop();
    eventually(async || last.get_node(v1::GetNodeRequest {}).await.is_ok()).await;
}

#[tokio::test]
async fn a_watcher_too_many_is_told_so() {
    let server = Server::start().await;
    let mut watches = Vec::new();
    for _ in 0..LIMITS.watchers {
        watches.push(server.watch("a").await);
    }
    let mut client = server.client.clone();
    assert_exhausted(client.watch_pods(v1::WatchPodsRequest::default()).await.unwrap_err(), "maxWatchers");
    assert_exhausted(client.stream_logs(v1::StreamLogsRequest::default()).await.unwrap_err(), "maxWatchers");
    watches.pop();
    eventually(async || client.watch_pods(v1::WatchPodsRequest::default()).await.is_ok()).await;
}

#[tokio::test]
async fn a_watcher_that_stops_reading_is_told_that_it_fell_behind() {
    let server = Server::start().await;
    // Large, so that a few changes fill what HTTP/2 buffers.
    let mut pod = definition("large", &["100m -"]);
    pod.spec.containers[0].args.push("x".repeat(20_000));
    server.create(pod, "").await.unwrap();
    let mut reader = ResizeletServiceClient::new(connect(&server.dir).await);
    let mut watch = reader.watch_pods(v1::WatchPodsRequest::default()).await.unwrap().into_inner();
    const RESIZES: usize = 700;
    for size in ["200m =", "100m ="].into_iter().cycle().take(RESIZES) {
        server.resize("large", size).await;
    }

    let mut received = 0;
    let end = loop {
        match watch.next().await.unwrap() {
            Ok(_) => received += 1,
            Err(status) => break status,
        }
    };
    assert_exhausted(end, "fell behind");
    assert!(received < RESIZES, "{received} changes were kept for it");
}

#[tokio::test]
async fn a_request_too_large_is_refused_and_the_connection_lives_on() {
    let server = Server::start().await;
    let status = server.send(resize(&"x".repeat(4 << 20), "2 =")).await.unwrap_err();
    assert!(status.code() == Code::OutOfRange && status.message().contains("4194304"), "{status}");
    assert_eq!(server.resize("a", "2 =").await.outcome(), Outcome::Applied);
}

#[tokio::test]
async fn a_trials_window_has_bounds() {
    let server = Server::start().await;
    for seconds in [-1, 3601] {
        let trial_window = Some(prost_types::Duration { seconds, nanos: 0 });
        let status =
            server.send(v1::ResizePodRequest { trial_window, ..resize("a", "= 512Mi") }).await.unwrap_err();
        assert!(status.code() == Code::InvalidArgument && status.message().contains("trial"), "{status}");
    }
}
