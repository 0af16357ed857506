//! Clients that others have written. `integration/run test` installs them, and runs these.

use std::process::Command;

use super::*;

async fn run(script: String) -> (bool, String) {
    let output = tokio::task::spawn_blocking(move || Command::new("sh").args(["-c", &script]).output())
        .await
        .unwrap()
        .unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_resizes_through_reflection_as_the_manual_shows() {
    let server = Server::start().await;
    let example = include_str!("../../../../docs/guides/api.md")
        .split("```sh\nsudo ")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let socket = server.dir.path().join("socket");
    let (_, said) =
        run(example.replace("/run/resizelet/resizelet.sock", socket.to_str().unwrap()).replace("web", "a"))
            .await;
    assert!(said.contains("OUTCOME_APPLIED"), "{said}");
    assert_eq!(server.kernel.file("a/c0", File::CpuMax), "200000");
}

#[tokio::test]
#[ignore = "needs Python with the generated code"]
async fn the_python_example_resizes() {
    let server = Server::start().await;
    for (arguments, succeeds, start) in [
        ("a 1500", true, "OUTCOME_APPLIED"),
        ("a 4000", false, "OUTCOME_DEFERRED"),
        ("x 1", false, "pod \"x\" not found"),
    ] {
        let (success, said) = run(format!(
            "python3 examples/resize.py --socket {}/socket {arguments}",
            server.dir.path().display()
        ))
        .await;
        assert!(success == succeeds && said.starts_with(start), "{said}");
    }
    assert_eq!(server.kernel.file("a/c0", File::CpuMax), "150000");
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_gets_a_list_and_the_error_of_one() {
    let server = Server::start().await;
    for (namespace, expected) in [("default", "\"name\": \"b\""), ("no such", "Code: InvalidArgument")] {
        let (_, said) = run(format!(
            "grpcurl -plaintext -authority localhost -d '{{\"namespace\": \"{namespace}\"}}' \
             unix://{}/socket resizelet.v1.ResizeletService/ListPods",
            server.dir.path().display()
        ))
        .await;
        assert!(said.contains(expected), "{said}");
    }
}
