//! The stream of usage.

use super::*;
use crate::v1::host_service_client::HostServiceClient;

#[tokio::test]
async fn it_has_the_chosen_pods_at_first_and_then_those_that_have_changed() {
    let server = Server::start().await;
    server.kernel.state().cgroup("a/c0").anonymous = 5 * MI;
    let uid = server.daemon.read(|node| node.pods().next().unwrap().uid.to_string()).await.unwrap();
    let mut client = HostServiceClient::new(server.channel.clone());
    let request = v1::WatchUsageRequest { pod_uids: vec![uid.clone(), crate::model::Uid::nil().to_string()] };
    let mut rounds = client.watch_usage(request).await.unwrap().into_inner();
    let mut next = async || {
        let containers = rounds.message().await.unwrap().unwrap().containers.into_iter();
        containers.map(|own| (own.pod_uid, own.name, own.usage.unwrap().memory_bytes)).collect::<Vec<_>>()
    };
    assert_eq!(next().await, [(uid.clone(), "c0".into(), 5 * MI)]);
    assert_eq!(next().await, []);

    server.kernel.state().cgroup("a/c0").anonymous = 7 * MI;
    server.resize("a", "2 =").await;
    let mut changed = Vec::new();
    for _ in 0..100 {
        changed = next().await;
        if !changed.is_empty() {
            break;
        }
    }
    assert_eq!(changed, [(uid, "c0".into(), 7 * MI)]);
}

#[tokio::test]
async fn each_container_has_the_time_of_its_own_reading() {
    let server = Server::start().await;
    let pod_uids =
        server.daemon.read(|node| node.pods().map(|pod| pod.uid.to_string()).collect()).await.unwrap();
    let mut client = HostServiceClient::new(server.channel.clone());
    let mut rounds = client.watch_usage(v1::WatchUsageRequest { pod_uids }).await.unwrap().into_inner();
    let round = rounds.message().await.unwrap().unwrap();
    let times = [round.time, round.containers[0].time, round.containers[1].time];
    let [began, first, second] = times.map(|time| crate::formats::proto::time(time).unwrap());
    assert!(began <= first && first < second, "{times:?}");
}

#[tokio::test]
async fn a_name_in_place_of_a_uid_is_refused() {
    let server = Server::start().await;
    let request = v1::WatchUsageRequest { pod_uids: vec!["a".into()] };
    let status = HostServiceClient::new(server.channel.clone()).watch_usage(request).await.unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::InvalidArgument, "the pod uid \"a\" is not a UUID"));
}
