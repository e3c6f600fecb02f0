use serde_json::{Value, json};

use super::*;
use crate::workload::{Member, Workload};

const PROBE: &str = "failover = '1s'\nprobe = { http.url = 'http://{{ node.ip }}/', leads = 'json' }";

/// Loads a workload over what Compose would print for these services.
fn load(keys: &str, services: Value) -> Result<Workload, String> {
    let dotenv = [("REGION", "far-north"), ("PORT", "6379")].map(|(name, value)| (name.into(), value.into()));
    let project = Project::new(json!({"name": "shop", "services": services}), &dotenv.into())?;
    let source = Source {
        private_values: project.private_values.clone(),
        compose: Some(json!(project)),
        ..Source::from_text("test", format!("compose = 'compose.yml'\n{PROBE}\n{keys}"))
    };
    Workload::load(&source, &Choices::default()).map_err(|error| error.0)
}

fn names<'a>(members: impl IntoIterator<Item = &'a Member>) -> Vec<&'a str> {
    members.into_iter().map(|member| member.name.as_str()).collect()
}

#[test]
fn candidates_come_first_and_a_reply_may_name_one_by_any_name_that_it_alone_has() {
    let db =
        |host: &str| json!({"image": "db", "hostname": host, "networks": {"default": {"aliases": ["db"]}}});
    let services = json!({"db_2": db("two"), "db_1": db("one"), "app": {"image": "app", "scale": 2}});
    let workload = load("candidates = ['db_2', 'db_1']\nzones = ['a', 'b']", services).unwrap();
    assert_eq!(names(&workload.members), ["db_2", "db_1", "app-1", "app-2"]);
    assert_eq!(workload.members[1].zone, "b");
    assert_eq!(Vec::from_iter(workload.members[3].host_names()), ["app-2", "app", "shop-app-2"]);
    let identified = ["one:27017", "db_2", "db"].map(|id| workload.identify(id).map(|node| node.as_str()));
    assert_eq!(identified, [Some("db_1"), Some("db_2"), None]);
}

#[test]
fn a_service_that_is_named_like_a_role_keeps_its_host_name_and_leaves_the_role_to_plans() {
    let services = json!({"leader": {"image": "db"}, "follower": {"image": "db"}});
    let workload = load("candidates = ['leader', 'follower']", services).unwrap();
    assert_eq!(names(&workload.members), ["leader-service", "follower-service"]);
    assert!(workload.members[0].host_names().any(|name| name == "leader"));
}

#[test]
fn a_restart_policy_becomes_the_exits_that_are_by_design() {
    for (policy, exits) in [
        (json!({}), [false, false]),
        (json!({"restart": "unless-stopped"}), [true, true]),
        (json!({"restart": "on-failure:3"}), [false, true]),
        (json!({"restart": "always", "deploy": {"restart_policy": {"condition": "none"}}}), [false, false]),
    ] {
        let mut service = policy.clone();
        service["image"] = "app".into();
        let workload = load("candidates = ['app']", json!({"app": service})).unwrap();
        assert_eq!(
            [0, 137].map(|code| workload.members[0].programs[0].exits.contains(&code)),
            exits,
            "{policy}"
        );
    }
}

#[test]
fn one_shot_services_are_guessed_unless_the_workload_lists_them() {
    let after = |name: &str, condition: &str| json!({name: {"condition": condition}});
    let services = json!({
        "db": {"image": "db", "depends_on": after("keys", "service_completed_successfully")},
        "keys": {"image": "db"},
        "db-setup": {"image": "db", "depends_on": after("db", "service_started")},
        "sentinel": {"image": "db", "depends_on": after("db", "service_started")},
        "setup-page": {"image": "db", "ports": [{"target": 80}]},
    });
    for (keys, one_shots) in
        [("", &["db-setup", "keys"][..]), ("one-shot = ['sentinel']", &["keys", "sentinel"])]
    {
        let workload = load(&format!("candidates = ['db']\n{keys}"), services.clone()).unwrap();
        assert_eq!((names(&workload.one_shots), workload.members.len()), (one_shots.to_vec(), 3));
    }
}

#[test]
fn a_volume_is_a_nodes_disk_unless_another_container_may_write_to_it_meanwhile() {
    let mount = |name: &str, read_only| json!({"type": "volume", "source": name, "target": format!("/{name}"), "read_only": read_only});
    let volumes = ["prepared", "watched", "common", "late"].map(|name| mount(name, false));
    let services = json!({
        "db": {"image": "db", "volumes": volumes, "depends_on": {"first": {"condition": "service_completed_successfully"}}},
        "first": {"image": "db", "volumes": [mount("prepared", false)]},
        "init": {"image": "db", "volumes": [mount("late", false)]},
        "other": {"image": "db", "volumes": [mount("watched", true), mount("common", false)]},
    });
    let workload = load("candidates = ['db']", services).unwrap();
    let [db, other] = [0, 1].map(|position| &workload.members[position].container.mounts);
    assert_eq!(Vec::from_iter(db.iter().map(|it| it.is_shared)), [false, false, true, true]);
    assert!(other[1].is_shared);
    assert!(
        workload.notes.contains(&"`db` shares /common with others, so no disk fault reaches it".to_owned())
    );
}

#[test]
fn every_key_is_honoured_noted_or_refused_by_name() {
    let socket = json!([{"type": "bind", "source": "/var/run/docker.sock", "target": "/docker.sock"}]);
    let services = json!({
        "app": {"image": "app", "ports": [{"target": 80}], "privileged": false, "x-own": 1, "logging": {"driver": "none"}},
        "agent": {
            "image": "agent", "privileged": true, "cap_add": ["IPC_LOCK", "SYS_TIME"], "volumes": socket,
            "networks": {"back": {"ipv4_address": "10.0.0.2"}}, "key_of_the_future": 1,
        },
    });
    let error = load("candidates = ['app']", services.clone()).unwrap_err();
    let refused = [
        "`privileged`",
        "`cap_add: SYS_TIME`",
        "the mount at /docker.sock",
        "`networks.ipv4_address`",
        "`key_of_the_future`",
    ];
    refused.iter().for_each(|what| assert!(error.contains(&format!("In agent, {what}: ")), "{error}"));
    assert_eq!(error.matches("\n  In ").count(), refused.len(), "{error}");
    let workload =
        load("candidates = ['app']\nwithout = ['agent']\nsecrets.REGION = true", services).unwrap();
    assert_eq!(workload.notes, ["a run does without logging, ports"]);
}

#[test]
fn the_values_of_dotenv_and_of_secret_variables_are_hidden_unless_the_workload_says_otherwise() {
    let environment = json!({"DB_PASSWORD": "hunter2", "URL": "db://me:opensesame@db/", "ALLOW_EMPTY_PASSWORD": "yes", "MODE": "quick", "SHOP_KEY": "sk_4711", "DB": "host=db password=tiger"});
    let line = "north far-north 6379 hunter2 opensesame sk_4711 tiger yes quick";
    for (keys, hidden) in [
        ("", "north [hidden] 6379 [hidden] [hidden] [hidden] [hidden] yes quick"),
        (
            "secrets = { REGION = false, MODE = true }",
            "north far-north 6379 [hidden] [hidden] [hidden] [hidden] yes [hidden]",
        ),
    ] {
        let services = json!({"app": {"image": "app", "environment": environment}});
        assert_eq!(
            load(&format!("candidates = ['app']\n{keys}"), services).unwrap().secrets.hide(line),
            hidden
        );
    }
}

#[test]
fn a_workload_that_contradicts_its_compose_file_is_refused_with_the_next_step() {
    for (keys, message) in [
        ("", "add `candidates`, a list of the services that may lead, out of one, store, two"),
        ("candidates = ['onne']", "no service `onne`, or only in a profile that is off; did you mean `one`?"),
        ("candidates = ['one']\nwithout = ['one']", "list it once"),
        ("candidates = ['one', 'two']\nnodes = 5", "change their number in the Compose file"),
        ("candidates = ['one']\nprocess.main.command = ['a']", "the Compose file says what a service runs"),
        ("candidates = ['one']\npool.one.env.A = 'b'", "move these keys there"),
        ("candidates = ['one']\npool.store.role = 'candidate'", "list `store` under `candidates`"),
    ] {
        let services = json!({"one": {"image": "a"}, "two": {"image": "a"}, "store": {"image": "b"}});
        let error = load(keys, services).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_directory_within_one_that_another_mount_writes_to_is_shared_too() {
    let bind = |path: &str| json!({"type": "bind", "source": format!("/nonexistent/{path}"), "target": format!("/{path}")});
    let services = json!({
        "db": {"image": "db", "volumes": [bind("all/db"), bind("all-mine")]},
        "other": {"image": "db", "volumes": [bind("all")]},
    });
    let workload = load("candidates = ['db']", services).unwrap();
    let mounts = workload.members.iter().flat_map(|member| &member.container.mounts);
    assert_eq!(Vec::from_iter(mounts.map(|mount| mount.is_shared)), [true, false, true]);
}

#[test]
fn a_secrets_file_is_hidden_without_its_byte_order_mark_and_its_directory_is_bounded() {
    let dir = tempfile::tempdir().unwrap();
    let project = || Project::new(json!({"secrets": {"key": {"file": dir.path()}}}), &BTreeMap::new());
    std::fs::write(dir.path().join("key"), "\u{feff}hunter2\r\n").unwrap();
    assert_eq!(project().unwrap().private_values[0].value, "hunter2");
    (0..1000).for_each(|number| std::fs::write(dir.path().join(number.to_string()), "").unwrap());
    assert!(project().unwrap_err().contains("`key` has more than the limit of 1000 files"));
}
