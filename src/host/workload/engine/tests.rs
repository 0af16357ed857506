//! The client against a scripted server on a Unix socket.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc;

use super::*;

/// No process has the pid 0, so this container counts as stopped.
const DB: &str =
    r#"{"Id":"0a1b","Name":"/db","State":{"Pid":0},"HostConfig":{"Memory":1048576,"AutoRemove":true}}"#;

struct Mock {
    docker: EngineClient,
    requests: mpsc::Receiver<String>,
    /// Each connection stays open until the mock is dropped, as with HTTP keep-alive.
    connections: mpsc::Receiver<UnixStream>,
    _dir: tempfile::TempDir,
}

impl Mock {
    /// Sends one response on each connection, in order.
    fn answering(responses: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("docker.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        let responses: Vec<String> = responses.iter().map(|&response| response.to_owned()).collect();
        let (request_sender, requests) = mpsc::channel();
        let (connection_sender, connections) = mpsc::channel();
        std::thread::spawn(move || {
            for response in responses {
                let (mut stream, _) = listener.accept().unwrap();
                request_sender.send(read_request(&stream)).unwrap();
                // The client hangs up on a response that is too large.
                let _ = stream.write_all(response.as_bytes());
                let _ = connection_sender.send(stream);
            }
        });
        let docker = docker_on(&socket);
        Self { docker, requests, connections, _dir: dir }
    }

    fn requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }
}

impl Endpoint for PathBuf {
    fn socket(&self) -> Result<PathBuf, String> {
        Ok(self.clone())
    }
}

fn docker_on(socket: &Path) -> EngineClient {
    let mount = Arc::new(Mount::at(socket.parent().unwrap()));
    EngineClient::new(&crate::host::workload::docker::ENGINE, socket.to_owned(), mount, socket)
}

/// Returns the request line, followed by the body if there is one.
fn read_request(stream: &UnixStream) -> String {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> =
        (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    assert!(header("host: ").is_some(), "Docker refuses HTTP/1.1 without a host");
    assert_eq!(header("content-type: "), Some("application/json"));
    let length = header("content-length: ").map_or(0, |length| length.parse().unwrap());
    let mut body = String::new();
    reader.take(length).read_to_string(&mut body).unwrap();
    format!("{} {body}", head[0].strip_suffix(" HTTP/1.1").unwrap()).trim_end().to_owned()
}

fn response(status: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

#[test]
fn a_chunked_answer_is_read_whole() {
    let mut chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n".to_owned();
    for chunk in [&DB[..10], &DB[10..], ""] {
        chunked += &format!("{:x}\r\n{chunk}\r\n", chunk.len());
    }
    let mock = Mock::answering(&[&chunked]);
    let record = mock.docker.look_up("db").unwrap().unwrap();
    assert_eq!(record.name, "db");
    assert_eq!(record.limits[File::MemoryMax], Value::Number(1 << 20));
    assert!(record.cgroup.is_none() && record.unrestartable.is_some());
    assert_eq!(mock.requests(), ["GET /containers/db/json"]);
}

#[test]
fn an_id_is_resolved_at_adoption_and_never_followed_later() {
    let found = response("200 OK", DB);
    let mock = Mock::answering(&[&found, &found, &response("404 Not Found", "{}")]);
    assert_eq!(mock.docker.resolve_name("0a").unwrap(), "db");
    assert!(mock.docker.look_up("0a").unwrap().is_none());
    assert!(mock.docker.look_up("other").unwrap().is_none());
}

#[test]
fn changes_go_to_the_containers_id() {
    let found = response("200 OK", DB);
    let (updated, stopped) = (response("200 OK", "{}"), "HTTP/1.1 204 No Content\r\n\r\n");
    let started_already = "HTTP/1.1 304 Not Modified\r\n\r\n";
    let mock = Mock::answering(&[&found, &updated, &found, stopped, &found, started_already]);
    mock.docker.set_limits("db", &[(File::CpuMax, Value::Number(50_000))], &Original::default()).unwrap();
    mock.docker.stop("db", Duration::from_secs(7)).unwrap();
    mock.docker.start("db").unwrap();
    let changes: Vec<String> = mock.requests().into_iter().filter(|line| line.starts_with("POST")).collect();
    assert_eq!(
        changes,
        [
            r#"POST /containers/0a1b/update {"CpuQuota":50000}"#,
            "POST /containers/0a1b/stop?t=7",
            "POST /containers/0a1b/start"
        ]
    );
}

#[test]
fn each_bad_answer_gets_its_cause() {
    for (answer, cause) in [
        (response("409 Conflict", r#"{"message":"it is paused"}"#), "Docker refuses (409): it is paused"),
        (response("500 Internal Server Error", "oops"), "Docker refuses (500): it gives no reason"),
        (response("200 OK", "[]"), "cannot make sense of Docker's answer"),
        ("SSH-2.0-OpenSSH\r\n".to_owned(), "does not answer as Docker does"),
        (response("200 OK", &" ".repeat(17 << 20)), "length limit exceeded"),
    ] {
        let error = Mock::answering(&[&answer]).docker.look_up("db").map(drop).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_answer_that_is_cut_off_is_an_error() {
    let Mock { docker, connections, requests: _requests, _dir } =
        Mock::answering(&["HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"]);
    drop(connections);
    let error = docker.post("/containers/0a1b/start", String::new(), OWNER_TIMEOUT).unwrap_err();
    assert!(error.contains("does not answer as Docker does"), "{error}");
}

#[test]
fn the_timeout_covers_both_the_head_and_the_body() {
    for partial in ["", "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"] {
        let mock = Mock::answering(&[partial]);
        let error = mock.docker.post("/", String::new(), Duration::from_secs(1)).unwrap_err();
        assert_eq!(error, "Docker gave no answer within 1 s");
    }
}

#[test]
fn a_connection_that_closes_before_the_answer_means_that_docker_is_away() {
    let Mock { docker, connections, requests: _requests, _dir } = Mock::answering(&[""]);
    drop(connections);
    let error = docker.post("/containers/0a1b/start", String::new(), OWNER_TIMEOUT).unwrap_err();
    assert!(error.starts_with("cannot reach Docker on "), "{error}");
}

#[test]
fn a_missing_socket_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("docker.sock");
    let error = docker_on(&socket).start("db").unwrap_err();
    assert!(error.starts_with(&format!("cannot reach Docker on {}: ", socket.display())), "{error}");
}

/// The daemon's workers are such threads.
#[tokio::test]
async fn it_works_from_a_blocking_thread_of_another_runtime() {
    let mock = Mock::answering(&[&response("200 OK", DB)]);
    let name = tokio::task::spawn_blocking(move || {
        let name = mock.docker.resolve_name("0a");
        drop(mock);
        name
    });
    assert_eq!(name.await.unwrap().unwrap(), "db");
}

#[test]
fn a_stop_keeps_to_the_containers_own_timeout() {
    for (own, grace, query) in [
        ("null", 30, "?t=30"),
        ("300", 30, ""),
        ("2", 30, ""),
        ("-1", 60, ""),
        ("300", 60, ""),
        ("10", 60, "?t=60"),
    ] {
        let found = DB.replace(r#""State""#, &format!(r#""Config":{{"StopTimeout":{own}}},"State""#));
        let mock = Mock::answering(&[&response("200 OK", &found), "HTTP/1.1 204 No Content\r\n\r\n"]);
        mock.docker.stop("db", Duration::from_secs(grace)).unwrap();
        assert_eq!(mock.requests()[1], format!("POST /containers/0a1b/stop{query}"), "{own}");
    }
}

#[test]
fn an_update_that_podman_does_not_know_is_an_error() {
    let found = response("200 OK\r\nLibpod-Api-Version: 4.3.1", DB);
    let mock = Mock::answering(&[&found, &response("404 Not Found", "")]);
    let result = mock.docker.set_limits("db", &[(File::CpuMax, Value::Number(50_000))], &Original::default());
    assert_eq!(result.unwrap_err(), "db has gone, or Podman is older than 5.1 and cannot change it");
}

#[test]
fn the_engine_is_asked_for_names_only_when_a_cgroup_has_a_new_id() {
    let [web, nested, db] = ["a", "b", "c"].map(|digit| digit.repeat(64));
    let labels =
        serde_json::json!({"com.docker.compose.project": "shop", "com.docker.compose.service": "web"});
    let listed = serde_json::json!([
        {"Id": web, "Names": ["/proxy/web", "/shop-web-1"], "Labels": labels},
        {"Id": db, "Names": ["/db"], "Labels": null},
    ]);
    let mock = Mock::answering(&[&*response("200 OK", &listed.to_string()); 3]);
    let look = |cgroups: &[&str], names| {
        let cgroups: Vec<PathBuf> = cgroups.iter().map(PathBuf::from).collect();
        let running = mock.docker.running(&cgroups, names).unwrap();
        let name = |one: &RunningWorkload| match &one.compose {
            Some(compose) => format!("{} of {}/{}", one.owner.name, compose.project, compose.service),
            None => one.owner.name.clone(),
        };
        (running.iter().map(name).collect::<Vec<_>>().join(", "), mock.requests().len())
    };
    assert_eq!(look(&["/a.service", &format!("/libpod-{db}.scope")], Names::Fresh), (String::new(), 0));
    let (web, nested, db) =
        (format!("/docker-{web}.scope"), format!("/other/{nested}"), format!("/docker/{db}"));
    assert_eq!(look(&[&web, &nested], Names::Cached), ("shop-web-1 of shop/web".to_owned(), 1));
    assert_eq!(look(&[&web, &nested], Names::Cached).1, 0);
    assert_eq!(look(&[&db], Names::Cached), ("db".to_owned(), 1));
    assert_eq!(look(&[&db], Names::Fresh).1, 1);
}

#[tokio::test]
async fn the_start_of_the_event_stream_and_each_event_are_reported() {
    let events = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n2\r\n{}\r\n0\r\n\r\n";
    let Mock { docker, requests, connections: _connections, _dir } = Mock::answering(&[events]);
    let (sender, changes) = mpsc::channel();
    Arc::new(docker).follow(Arc::new(move || sender.send(()).unwrap())).await.unwrap();
    assert_eq!(changes.try_iter().count(), 3);
    assert!(requests.recv().unwrap().starts_with("GET /events?filters=%7B%22type"));
}
