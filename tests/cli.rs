//! Tests of the programs that need no daemon, root or cgroups.

use std::process::Command;

/// Runs a program in an empty folder that holds `file`, and returns its exit code and standard error.
#[cfg(test)]
fn run(program: &str, arguments: &str, file: &str) -> (Option<i32>, String) {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("file.yaml"), file).unwrap();
    let mut command = Command::new(program);
    let output = command
        .args(arguments.split(' '))
        .current_dir(&dir)
        .env("RESIZELET_SOCKET", "nobody.sock")
        .output()
        .unwrap();
    assert_eq!((output.stdout.len(), dir.path().read_dir().unwrap().count()), (0, 1), "{arguments}");
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

const RESIZECTL: &str = env!("CARGO_BIN_EXE_resizectl");
const RESIZELET: &str = env!("CARGO_BIN_EXE_resizelet");
const POD: &str =
    "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec: {containers: [{name: a, command: [x]}]}\n";

#[test]
fn invalid_input_is_refused_before_the_daemon_is_called() {
    let second_is_bad = format!("{POD}---\n{}", POD.replace("command", "comand"));
    let default_class = |name| {
        format!(
            "---\n{{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {{name: {name}}}, value: 1, globalDefault: true}}\n"
        )
    };
    for (arguments, file, cause) in [
        ("apply -f file.yaml", &*["a", "b"].map(default_class).concat(), "global default already"),
        ("resize web --memory 128m", "", "did you mean 128Mi?"),
        ("resize web --memory 128", "", "did you mean 128Mi?"),
        ("resize web --memory 1GB", "", "did you mean 1Gi?"),
        ("resize web --memory 9Ei", "", "too large"),
        ("patch pod web --patch {}", "", "--subresource resize"),
        ("patch pod web --subresource resize --patch {", "", "not valid YAML or JSON"),
        ("delete pod web --all", "", "cannot go with names"),
        ("resize web --memory -1", "", "negative"),
        ("resize web --limits cpu=200Mi", "", "did you mean 200m?"),
        ("resize web --requests gpu=1", "", "unknown resource"),
        ("resize web", "", "say what to change"),
        ("resize ../x --cpu 1", "", "not a valid pod name"),
        ("run ../x -- true", "", "not a valid pod name"),
        ("run web -n ../x -- true", "", "not a valid namespace name"),
        ("run web --requests cpu=2 --limits cpu=1 -- true", "", "above the limit"),
        ("run web --user no-such-user -- true", "", "no user"),
        ("get pdos", "", "did you mean pods?"),
        ("delete web", "", "write: pod web"),
        ("delete pod", "", "name the pods"),
        ("apply -f missing.yaml", "", "missing.yaml: cannot read it"),
        (
            "apply -f file.yaml",
            &second_is_bad,
            "file.yaml: line 9: spec.containers[0].comand: unknown field; did you mean command?",
        ),
        ("apply -f .", &format!("{POD}---\n{POD}"), "defined twice"),
        ("apply -f file.yaml --prune -l a=b", POD, "has the labels that -l names"),
        ("adopt users --unit user-[.slice", "", "not a valid pattern"),
        ("delete rule users", "", "release rule/NAME"),
        (
            "recommend --history file.yaml",
            "time,name,cpu_millicores,memory_bytes\n1,a,2,500\n",
            "give it in bytes",
        ),
        (
            "recommend --history file.yaml",
            "time,name,cpu_millicores,memory_bytes\n1,a,2,\n",
            "give it in bytes",
        ),
        (
            "recommend --history file.yaml",
            "time,name,cpu_millicores,memory_bytes\n1,a,2,1e9\n2e9,a,2,1e9\n",
            "line 3",
        ),
        (
            "recommend --history file.yaml",
            "time,name,cpu_millicores,memory_bytes\n20261201,a,2,1e9\n",
            "may be a date",
        ),
        ("adopt db --unit db --exclude x", "", "goes with a pattern"),
        ("recommend --history file.yaml", "time,name,cpu_millicores\n", "memory_bytes"),
        (
            "recommend --history file.yaml",
            "time,name,cpu_millicores,memory_bytes\n1,a,2,3\n4,a,x,6\n",
            "line 3",
        ),
    ] {
        let (code, stderr) = run(RESIZECTL, arguments, file);
        assert_eq!((code, stderr.lines().count()), (Some(2), 1), "{arguments}: {stderr}");
        assert!(stderr.contains(cause), "{arguments}: {stderr}");
    }
}

#[test]
fn a_missing_daemon_is_named_with_its_socket() {
    let (code, stderr) = run(RESIZECTL, "apply -f file.yaml --socket other.sock", POD);
    assert_eq!(code, Some(1));
    assert!(stderr.starts_with("error: no resizelet is listening on other.sock."), "{stderr}");
}

#[test]
fn the_daemon_refuses_bad_settings_before_it_touches_anything() {
    for (arguments, file, cause) in [
        ("--config missing.yaml", "", "cannot read the config file"),
        ("--config file.yaml", "allocatable: {memory: 8GB}", "line 1: allocatable.memory"),
        ("--config file.yaml --allocatable cpu=lots", "", "not a valid cpu quantity"),
        ("--config file.yaml --cgroup-root pods", "", "must be a full path"),
    ] {
        let (code, stderr) = run(RESIZELET, &format!("--state-dir state --socket socket {arguments}"), file);
        assert!(code == Some(2) && stderr.contains(cause), "{arguments}: {stderr}");
    }
}

#[test]
fn only_a_command_that_takes_values_says_that_they_go_with_flags() {
    let error = |arguments| run(RESIZECTL, arguments, "").1;
    assert!(error("park web 2Gi").starts_with("error: \"2Gi\" is not a valid pod name"));
    assert!(error("resize web 2").contains("values go with flags"));
}

#[test]
fn a_history_from_a_spreadsheet_gives_the_same_sizes_as_a_clean_one_without_a_daemon() {
    let recommend = |text: String| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut command = Command::new(RESIZECTL);
        command
            .args(["recommend", "-o", "json", "--history"])
            .arg(file.path())
            .env("RESIZELET_SOCKET", "nobody.sock");
        serde_json::from_slice::<serde_json::Value>(&command.output().unwrap().stdout).unwrap()
    };
    let times = || (0..600).map(|row| 1_700_000_100 + row * 300);
    let clean: String = times().map(|time| format!("{time},db,500,1000000000\n")).collect();
    let saved: String = times()
        .rev()
        .map(|time| format!("\"db\";{};1E+09;500.0\r\n", jiff::Timestamp::from_second(time).unwrap()))
        .collect();
    let sizes = recommend(format!("time,name,cpu_millicores,memory_bytes\n{clean}"));
    assert_eq!(
        sizes["items"][0]["recommended"]["requests"],
        serde_json::json!({"cpu": "550m", "memory": "992Mi"})
    );
    assert_eq!(recommend(format!("\u{feff}Name;Time;memory_bytes;cpu_millicores\r\n{saved}\r\n")), sizes);
}
