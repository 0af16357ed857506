use super::*;
use crate::model::parse_amounts;

const GI: u64 = 1 << 30;

fn read(text: &str) -> Result<Config, Invalid> {
    Config::read(text.as_bytes(), Path::new("file"), Flags::default())
}

#[test]
fn flags_win_over_the_file_one_value_at_a_time() {
    let file = b"nodeName: a\nsocket: /s\nallocatable: {cpu: 4, memory: 1Gi}\n";
    let flags =
        Flags { node_name: Some("b".into()), allocatable: parse_amounts("cpu=9").ok(), ..Flags::default() };
    let config = Config::read(file, Path::new("file"), flags).unwrap();
    assert_eq!((&*config.node_name, &*config.socket), ("b", Path::new("/s")));
    assert_eq!(
        config.allocatable(Amounts { cpu: 2000, memory: 8 * GI }),
        Ok(Amounts { cpu: 9000, memory: GI })
    );
}

#[test]
fn allocatable_is_the_capacity_less_the_reserve() {
    let allocatable = |file: &str, memory| read(file).unwrap().allocatable(Amounts { cpu: 2000, memory });
    assert_eq!(allocatable("", 64 * GI), Ok(Amounts { cpu: 2000, memory: 63 * GI }));
    assert_eq!(allocatable("# nothing\n", 500 << 20).unwrap().memory, 450 << 20);
    assert_eq!(
        allocatable("systemReserved: {cpu: 500m, memory: 0}", GI),
        Ok(Amounts { cpu: 1500, memory: GI })
    );
    assert!(allocatable("systemReserved: {cpu: 3}", GI).unwrap_err().0.contains("has only 2"));
}

#[test]
fn memory_qos_is_off_until_it_is_configured() {
    let policy = |file: &str| read(file)?.policy(Amounts { cpu: 1000, memory: GI }, 4096);
    let qos = |file| {
        policy(file).map(|set| {
            (
                set.throttling_factor.map(ThrottlingFactor::get),
                set.tiered_reservation,
                set.throttling_deadline,
            )
        })
    };
    assert_eq!(qos(""), Ok((None, false, Some(Duration::from_secs(30)))));
    let all = "{memoryThrottlingFactor: 0.9, memoryReservationPolicy: TieredReservation, memoryThrottlingDeadline: none}";
    assert_eq!(qos(all), Ok((Some(0.9), true, None)));
    for bad in [
        "memoryThrottlingFactor: 90",
        "memoryThrottlingFactor: 0",
        "memoryReservationPolicy: Hard",
        "finishedPodRetention: 5",
        "memoryTrialWindow: 2h",
        "memorySwap: {swapBehavior: LimitedSwap}",
        "maxPods: 0",
    ] {
        assert!(policy(bad).unwrap_err().0.starts_with("file: line 1: "), "{bad}");
    }
}

#[test]
fn the_root_is_limited_to_the_capacity_less_the_reserve() {
    for (file, limit) in [
        ("", Value::Number(63 * GI)),
        ("allocatable: {memory: 1Gi}", Value::Number(63 * GI)),
        ("allocatable: {memory: 1Ti}", Value::Max),
    ] {
        let config = read(file).unwrap();
        assert_eq!(
            config.root_memory_limit(&config.policy(Amounts { cpu: 1000, memory: 64 * GI }, 4096).unwrap()),
            limit
        );
    }
}

#[test]
fn the_shipped_config_sets_nothing_and_names_only_real_keys() {
    let shipped = include_str!("../../packaging/config.yaml");
    assert_eq!(read(shipped), read(""));
    let is_prose = |line: &&str| line.starts_with("# ") && !line.starts_with("#  ");
    let settings: Vec<&str> =
        shipped.lines().filter(|line| !is_prose(line)).map(|line| line.trim_start_matches('#')).collect();
    let all = settings
        .join("\n")
        .replace("Group: adm", "Group: 4")
        .replace("Group: operator", "Group: 37")
        .replace("Group: users", "Group: 100");
    assert!(read(&all).unwrap_err().0.starts_with("/etc/resizelet/ca.crt: cannot read it"));
}

#[test]
fn a_misspelt_key_is_refused_with_its_line() {
    let error = read("\nsystemReserve: {}\n").unwrap_err().0;
    assert_eq!(error, "file: line 2: systemReserve: unknown field; did you mean systemReserved?");
}

#[test]
fn a_mistake_in_the_run_group_or_its_namespaces_is_named() {
    for (access, cause) in [
        ("{runGroup: no-such-group}", "groupadd"),
        ("{runGroup: 7, runNamespaces: {team: {users: [no-such-user]}}}", "no-such-user"),
        ("{runGroup: 7, runNamespaces: {team: {user: [8]}}}", "did you mean users"),
        ("{runGroup: 7, runNamespaces: {Team: {users: [8]}}}", "Team"),
    ] {
        let error = read(&format!("access: {access}")).map(drop).unwrap_err().0;
        assert!(error.contains(cause), "{error}");
    }
}
