//! Every call against every role, over real TLS.

use std::process::Command;

use prost::Message;
use tonic::codegen::http::uri::PathAndQuery;

use super::*;
use crate::daemon::api::reflection::DESCRIPTORS;
use crate::model::AccessRole;
use crate::transport::{DialAddress, Dialer, TlsFlags, TlsListener};

const READS: [&str; 14] = [
    "GetHistory",
    "GetNode",
    "GetPod",
    "ListAdoptionRules",
    "ListEvents",
    "ListLimitRanges",
    "ListNamespaces",
    "ListPods",
    "ListPriorityClasses",
    "ListResourceQuotas",
    "ListWaitingPods",
    "ListWorkloads",
    "WatchPods",
    "WatchUsage",
];

impl Server {
    fn certificate(&self, name: &str) -> TlsFlags {
        let signed =
            if name == "ca" { "" } else { "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE" };
        let flags = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} -keyout {name}.key -out {name}.crt \
             -addext subjectAltName=DNS:{name},IP:127.0.0.1 {signed}"
        );
        assert!(
            Command::new("openssl")
                .args(flags.split_whitespace())
                .current_dir(&self.dir)
                .output()
                .unwrap()
                .status
                .success()
        );
        let [cert, key, ca] = [format!("{name}.crt"), format!("{name}.key"), "ca.crt".into()]
            .map(|file| Some(self.dir.path().join(file)));
        TlsFlags { cert, key, ca }
    }

    /// A connection for each of the certificates `stranger`, `read`, `resize` and `admin`.
    async fn callers(&self) -> Vec<Channel> {
        self.certificate("ca");
        let config = self.certificate("node").files("").unwrap().server_config().unwrap();
        let listener = TlsListener::bind("127.0.0.1:0").await.unwrap();
        let address = DialAddress::parse(&format!("https://{}", listener.address().unwrap())).unwrap();
        let (mut incoming, connections) =
            (listener.incoming(watch::channel(config).1, usize::MAX), self.over_tcp.clone());
        tokio::spawn(async move { while connections.send(incoming.next().await.unwrap()).await.is_ok() {} });
        self.access.send_modify(|access| {
            access.certificates = AccessRole::NAMES.map(|(name, role)| (name.to_owned(), role)).into()
        });
        let mut channels = Vec::new();
        for name in ["stranger", "read", "resize", "admin"] {
            channels
                .push(Dialer::new(address.clone(), &self.certificate(name)).unwrap().dial().await.unwrap());
        }
        channels
    }
}

/// Makes the call with an empty request.
async fn is_authorized(channel: &Channel, path: &str) -> bool {
    let mut client = tonic::client::Grpc::new(channel.clone());
    client.ready().await.unwrap();
    let (path, codec) = (PathAndQuery::try_from(path).unwrap(), tonic_prost::ProstCodec::<(), ()>::default());
    let code =
        client.server_streaming(tonic::Request::new(()), path, codec).await.err().map(|status| status.code());
    assert_ne!(code, Some(Code::Unimplemented));
    code != Some(Code::PermissionDenied)
}

#[tokio::test]
async fn every_call_is_refused_to_every_role_that_may_not_make_it() {
    let server = Server::start().await;
    let files = prost_types::FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
    let services = files.iter().flat_map(|file| &file.service);
    let service_of: std::collections::BTreeMap<&str, &str> = services
        .flat_map(|service| service.method.iter().map(|call| (call.name(), service.name())))
        .collect();
    let calls: Vec<&str> = service_of.keys().copied().collect();
    let mut resizes =
        [&READS[..], &["CancelResize", "ParkPod", "RecommendPod", "ResizePod", "WakePod"]].concat();
    resizes.sort_unstable();
    assert!(calls.len() > 20);

    for (channel, allowed) in server.callers().await.iter().zip([&[][..], &READS, &resizes, &calls]) {
        let mut through = Vec::new();
        for &call in &calls {
            through.extend(
                is_authorized(channel, &format!("/resizelet.v1.{}/{call}", service_of[call]))
                    .await
                    .then_some(call),
            );
        }
        assert_eq!(through, allowed);
        assert_eq!(is_authorized(channel, "/grpc.health.v1.Health/Check").await, !allowed.is_empty());
    }
}

#[tokio::test]
async fn only_admins_see_an_environment_and_a_role_can_be_taken_away() {
    let server = Server::start().await;
    let mut pod = definition("secret", &["1 1Gi"]).flexible();
    pod.spec.containers[0].env.push(("PASSWORD".into(), "hunter2".into()));
    let headers = vec![("Authorization".into(), "hunter2".into())];
    let test = crate::model::ProbeTest::Http { host: String::new(), port: 1, path: String::new(), headers };
    pod.spec.containers[0].readiness_probe = Some(crate::model::ReadinessProbe::new(test, [3600; 5]));
    server.create(pod, "").await.unwrap();
    let callers = server.callers().await;
    for (channel, sees) in callers[2..].iter().zip([false, true]) {
        let (mut client, name) = (ResizeletServiceClient::new(channel.clone()), || "secret".to_owned());
        let mut watch = client
            .watch_pods(v1::WatchPodsRequest { name: name(), ..Default::default() })
            .await
            .unwrap()
            .into_inner();
        for shown in [
            format!(
                "{:?}",
                client.get_pod(v1::GetPodRequest { name: name(), ..Default::default() }).await.unwrap()
            ),
            format!("{:?}", client.list_pods(v1::ListPodsRequest::default()).await.unwrap()),
            format!("{:?}", client.resize_pod(resize("secret", "2 =")).await.unwrap()),
            format!(
                "{:?}",
                client
                    .cancel_resize(v1::CancelResizeRequest { name: name(), ..Default::default() })
                    .await
                    .unwrap()
            ),
            format!("{:?}", watch.next().await.unwrap().unwrap()),
            format!(
                "{:?}",
                client.park_pod(v1::ParkPodRequest { name: name(), ..Default::default() }).await.unwrap()
            ),
            format!(
                "{:?}",
                client.wake_pod(v1::WakePodRequest { name: name(), ..Default::default() }).await.unwrap()
            ),
        ] {
            assert_eq!(shown.contains("hunter2"), sees, "{shown}");
        }
        let restart =
            client.resize_pod(v1::ResizePodRequest { restart: true, ..resize("secret", "2 =") }).await;
        assert_eq!(restart.err().map(|status| status.code()), (!sees).then_some(Code::PermissionDenied));
    }
    server.access.send_replace(Access::default());
    assert!(!is_authorized(&callers[3], "/resizelet.v1.ResizeletService/GetNode").await);
}
