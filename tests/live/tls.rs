//! Requests over TLS, and the certificates that a run issues.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};

use crate::conformance::on_every_runtime;
use crate::harness::{CommandOutput, DETHRONE, WorkDir, eventually};
use crate::machine::need;
use crate::transports::{LOG_PROBE, play, scripted, with_shell};

on_every_runtime!(a_node_keeps_its_private_key_through_a_power_loss_and_a_wipe);

fn a_node_keeps_its_private_key_through_a_power_loss_and_a_wipe(runtime: &str) {
    need!("disks");
    let Some(flags) = with_shell(runtime) else { return };
    let script =
        "echo key $(stat -c '%a %U' {{ tls.key }}) $(cksum < {{ tls.key }}); echo won 1; exec sleep 600";
    let work_dir = scripted(1, script, &format!("tls = true\nuser = 'nobody'\n{LOG_PROBE}"));
    let restart = "{ restart = 'n1' }, { await = 'log', matching = 'won' }";
    play(&work_dir, &format!("{{ power-loss = 'n1' }}, {restart}, {{ wipe = 'n1' }}, {restart}"), &flags);
    let keys = work_dir.log_lines("n1", "key ");
    assert!(keys.len() == 3 && keys[0].starts_with("key 600 nobody "), "{keys:?}");
    assert!(keys.iter().all(|key| *key == keys[0]), "{keys:?}");
}

#[test]
fn etcd_passes_with_mutual_tls_across_the_largest_clock_steps() {
    need!("sandbox", "clocks", "etcd");
    let work_dir = WorkDir::new();
    // Each restart makes new handshakes, on a clock that is far from the one that issued the certificates.
    for by in ["-50years", "50years"] {
        let step = format!("{{ step-clock = 'all', by = '{by}' }}");
        work_dir
            .write("plan.toml", &format!("step = [{step}, {{ restart = 'all' }}, {{ await = 'write' }}]"));
        let mut run = work_dir.command(DETHRONE, "run etcd --variant tls --nemesis plan.toml --duration 0s");
        let output = CommandOutput::from(run.env("RUST_LOG", "debug").output().unwrap());
        assert!(!output.exits(0).stderr.contains("PRIVATE KEY"));
        for node in ["n1", "n2", "n3"] {
            assert_eq!(work_dir.log_lines(node, "expired or is not yet valid"), [""; 0]);
        }
        assert!(work_dir.records("add", "ok")[0]["request"].as_str().unwrap().starts_with("POST https://"));
    }
    for file in walkdir::WalkDir::new(work_dir.path("results")).into_iter().flatten() {
        let text = fs::read_to_string(file.path()).unwrap_or_default();
        assert!(!text.contains("PRIVATE KEY"), "{file:?}");
    }
}

/// The command for a Redis that speaks only TLS, and asks for a client certificate.
fn redis(ca: &str, cert_and_key: &str) -> String {
    format!(
        "exec redis-server --protected-mode no --port 0 --tls-port 6379 --tls-ca-cert-file \"{ca}\" \
         --tls-cert-file \"{cert_and_key}\" --tls-key-file \"{cert_and_key}\""
    )
}

#[test]
fn redis_and_tcp_requests_use_the_issued_certificates() {
    need!("sandbox", "redis-server");
    let requests = r#"
tls.names = ["{{ node.name }}.example.com"]
ipv6 = true
setup = [
  { redis = { commands = ["PING"], tls.name = "10.77.0.101" } },
  { redis = { commands = ["PING"], tls.name = "{{ node.ip6 }}" } },
  { redis = { commands = ["PING"], tls = { name = "localhost", cert = "{{ tls.cert }}", key = "{{ tls.key }}" } } },
]
probe = { tcp = { port = 6379, send = "PING\r\nQUIT\r\n", tls = true }, leads = "'PONG' in text" }
write = { redis = { commands = ["SADD set {{ value }}", "CLIENT ID"], tls.name = "n1.example.com" }, ok = "error is none" }
read = { redis = { commands = ["SMEMBERS set"], tls.name = "n1.cluster.test" }, ok = "error is none", value = "reply" }
"#;
    let work_dir = scripted(1, &redis("{{ tls.ca }}", "{{ tls.cert_and_key }}"), requests);
    work_dir.dethrone("try .").exits(0);
    let mut connections =
        Vec::from_iter(work_dir.records("add", "ok").iter().map(|add| add["reply"].to_string()));
    let writes = connections.len();
    connections.sort();
    connections.dedup();
    assert!(connections.len() < writes, "no connection was used twice: {connections:?}");
}

#[test]
fn postgres_knows_the_user_by_the_issued_certificate() {
    const BIN: &str = "/usr/lib/postgresql/15/bin";
    need!("sandbox", &format!("{BIN}/postgres"));
    let script = format!(
        "{BIN}/initdb --no-sync -A trust -U admin data && echo hostssl all all all cert >> data/pg_hba.conf \
         && exec {BIN}/postgres -D data -h '*' -k /tmp -c ssl=on -c ssl_ca_file={{{{ tls.ca }}}} \
         -c ssl_cert_file={{{{ tls.cert }}}} -c ssl_key_file={{{{ tls.key }}}}"
    );
    let requests = r#"
user = "nobody"
tls.client = "admin"
ready.within = "1m"
[probe]
postgres = { query = "select client_dn from pg_stat_ssl where pid = pg_backend_pid()", user = "admin", database = "postgres", tls = true }
leads = "'CN=admin' in rows[0][0]"
"#;
    scripted(1, &script, requests).dethrone("try .").exits(0).prints("leads = true");
}

#[test]
fn zookeeper_takes_a_session_with_the_issued_certificates() {
    need!("sandbox", "java", "/usr/share/java/zookeeper.jar");
    let script = "exec java -Xmx128m -XX:TieredStopAtLevel=1 -Dzookeeper.admin.enableServer=false \
                  -cp '/usr/share/java/zookeeper.jar:/usr/share/java/netty-codec.jar:/usr/share/java/slf4j-simple.jar' \
                  org.apache.zookeeper.server.ZooKeeperServerMain zoo.cfg";
    let requests = r#"
tls = true
ready.within = "1m"
files."zoo.cfg" = """
dataDir={{ node.dir }}
secureClientPort=2181
serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory
ssl.keyStore.location={{ tls.cert_and_key }}
ssl.trustStore.location={{ tls.ca }}
"""
setup = [{ zookeeper = { create = "/set", tls = true }, ok = "code in [0, -110]" }]
probe = { zookeeper = { children = "/", tls = true }, leads = "'set' in children", timeout = "10s" }
write = { zookeeper = { create = "/set/{{ value }}", tls = true }, ok = "code == 0", timeout = "10s" }
"#;
    let work_dir = scripted(1, script, requests);
    work_dir.dethrone("try .").exits(0);
    assert!(!work_dir.records("add", "ok").is_empty());
}

/// Writes a user's own files: `ca.pem` and two other CAs, and the certificates `n1` and `old`, each with a key.
fn write_certificates(work_dir: &WorkDir) {
    let params = |name: &str, last_year| {
        let mut params = CertificateParams::new(["n1".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_after = date_time_ymd(last_year, 3, 4);
        params
    };
    let [ca, ..] = [("ca", 2200), ("other-ca", 2200), ("old-ca", 2020)].map(|(name, last_year)| {
        let mut params = params(name, last_year);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        work_dir.write(&format!("{name}.pem"), &ca.pem());
        work_dir.write(&format!("{name}.both"), &(ca.pem() + &ca.key().serialize_pem()));
        ca
    });
    for (name, last_year) in [("n1", 2200), ("old", 2021)] {
        let key = KeyPair::generate().unwrap();
        let (cert, key) = (params(name, last_year).signed_by(&key, &ca).unwrap().pem(), key.serialize_pem());
        work_dir.write(&format!("{name}.pem"), &cert).write(&format!("{name}.key"), &key);
        work_dir.write(&format!("{name}.both"), &(cert + &key));
    }
}

/// A Redis that presents the certificate `server`, and is probed with these keys under `tls`.
fn with_own_certificates(server: &str, tls: &str, more: &str) -> WorkDir {
    let script = redis("{{ workload.dir }}/ca.pem", &format!("{{{{ workload.dir }}}}/{server}.both"));
    let probe =
        format!("[probe]\nredis = {{ commands = ['PING'], tls = {{ {tls} }} }}\nleads = \"reply == 'PONG'\"");
    let work_dir = scripted(1, &script, &format!("{more}\n{probe}"));
    write_certificates(&work_dir);
    work_dir
}

#[test]
fn a_users_own_certificates_work_even_if_saved_on_windows_or_self_signed() {
    need!("sandbox", "redis-server");
    for (server, tls) in [
        ("n1", "ca = '{{ workload.dir }}/ca.txt', cert = 'n1.txt', name = '{{ node.name }}'"),
        ("other-ca", "ca = 'other-ca.pem', cert = 'n1.pem', key = 'n1.key', name = ''"),
        ("old", "cert = 'n1.both'"),
    ] {
        let work_dir = with_own_certificates(server, tls, "");
        for (from, to) in [("ca.pem", "ca.txt"), ("n1.both", "n1.txt")] {
            let text = fs::read_to_string(work_dir.path(from)).unwrap();
            work_dir.write(to, &format!("\u{feff}{}", text.replace('\n', "\r\n")));
        }
        work_dir.dethrone("try .").exits(0);
    }
}

#[test]
fn a_refused_certificate_is_explained_and_not_held_against_the_node() {
    need!("sandbox", "redis-server");
    // In TLS 1.3 a client has sent its request by the time that the server refuses its certificate.
    for (tls, phase, why) in [
        ("ca = 'other-ca.pem', cert = 'n1.both'", "fail", "is not signed by the CA; set `ca`"),
        ("ca = 'ca.pem', cert = 'n1.both'", "fail", "is not for `10.77.0.1`; set `name`"),
        ("ca = 'ca.pem', name = 'n1'", "info", "asks for a client certificate; give `tls` a `cert`"),
        ("cert = 'other-ca.both'", "info", "refused the client's certificate"),
    ] {
        let work_dir = with_own_certificates("n1", tls, "");
        let mut run = work_dir.command(DETHRONE, "try .").spawn().unwrap();
        let refusal =
            || work_dir.records("probe", phase).into_iter().find(|probe| probe["unreadable"] == true);
        eventually(why, || run.try_wait().unwrap().is_some() || refusal().is_some());
        run.kill().and_then(|()| run.wait()).unwrap();
        assert!(refusal().expect(why)["error"].as_str().unwrap().contains(why), "{:?}", refusal());
    }
}

#[test]
fn a_nodes_expired_certificate_ends_the_start_with_its_date() {
    need!("sandbox", "openssl");
    let script = "cd \"{{ workload.dir }}\"; exec openssl s_server -accept 8443 -www -cert old.both";
    let probe = "params.ca = 'ca.pem'\nready.within = '3s'\n\
                 probe = { http = { url = 'https://n1:8443/', tls.ca = '{{ params.ca }}' }, leads = 'status == 200' }";
    let work_dir = scripted(1, script, probe);
    write_certificates(&work_dir);
    work_dir
        .dethrone("run .")
        .exits(4)
        .prints("the node's certificate expired on 2021-03-04T00:00:00Z; renew it");
    work_dir.dethrone("try . --set ca=").exits(0);
}

#[test]
fn a_bad_file_or_key_is_refused_before_anything_starts() {
    for (tls, more, why) in [
        ("cert = 'old.both'", "", "the certificate in `old.both` expired on 2021-03-04T00:00:00Z; renew it"),
        (
            "ca = 'old-ca.pem'",
            "",
            "the certificate in `old-ca.pem` expired on 2020-03-04T00:00:00Z; renew it",
        ),
        ("ca = 'absent.pem'", "", "`absent.pem` cannot be read: No such file"),
        ("ca = '/dev/zero'", "", "`/dev/zero` cannot be read: it is larger than the limit of 4 MiB"),
        ("ca = 'n1.key'", "", "`n1.key` has no certificate; name a PEM file"),
        ("ca = 'cut.pem'", "", "`cut.pem` has a damaged certificate"),
        ("cert = 'n1.pem'", "", "`n1.pem` has no private key that can be read; set `key`"),
        ("cert = 'n1.pem', key = 'old.key'", "", "`old.key` is not the key of `n1.pem`"),
        ("key = 'n1.key'", "", "give `tls` a `cert` too"),
        ("name = 'a b'", "", "`a b` is no host name or address"),
        ("crt = 'n1.pem'", "", "unknown key `crt`; did you mean `cert`?"),
        ("", "tls = 'yes'", "expected true, false or a table"),
        ("", "tls.names = ['é']", "`é` is no host name or address"),
        ("", "ready.http = { url = 'http://n1/', tls = true }", "begin it with https://"),
    ] {
        let work_dir = with_own_certificates("n1", tls, more);
        work_dir.write("cut.pem", &fs::read_to_string(work_dir.path("ca.pem")).unwrap()[..200]);
        work_dir.dethrone("run .").exits(2).prints(why).prints("workload.toml:");
        assert!(!work_dir.path("results").exists(), "{why}");
    }
}
