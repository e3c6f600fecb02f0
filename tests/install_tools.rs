//! `scripts/install-test-tools` leaves the host's services alone. It runs here among stand-ins, which change nothing.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Output};

/// The commands that the script may run, other than those of `HARMLESS`. Each file named here describes the host.
const STAND_INS: [(&str, &str); 7] = [
    ("id", "echo 1000"),
    ("cargo", r#"case $1 in nextest) [ ! -e no-nextest ] ;; install) echo "cargo $*" ;; esac"#),
    // Nothing that asks for root is run, but the installation shows its effect.
    (
        "sudo",
        r#"echo "$*" >> as-root
        case "$*" in
          tee*) cat > /dev/null ;;
          *'apt-get install'*) cat new-units >> units; cat new-clusters >> clusters; [ ! -e fails ] ;;
        esac"#,
    ),
    ("apt-get", "cat plan"),
    ("dpkg-query", r#"echo "/lib/systemd/system/$2.service""#),
    ("pg_lsclusters", "cat clusters"),
    ("systemctl", r#"case $1 in list-unit-files) cat units ;; is-active) grep -qxF "$3" running ;; esac"#),
];

const HARMLESS: [&str; 9] = ["awk", "bash", "cat", "dirname", "grep", "ln", "mkdir", "rm", "sed"];

/// Runs the script on a host with PostgreSQL 14 and no metapackage. Returns its output, and the commands that it
/// asked to run as root.
fn install(arguments: &[&str], more_files: &[(&str, &str)]) -> (Output, String) {
    let host = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        let path = host.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text)
            .and_then(|()| fs::set_permissions(path, PermissionsExt::from_mode(0o755)))
            .unwrap();
    };
    for script in ["scripts/install-test-tools", "scripts/install-packages", "scripts/as-root.sh"] {
        write(script, &fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(script)).unwrap());
    }
    let tools =
        ["bin/ruff", "bin/mypy", "bin/actionlint", "bin/kube-controller-manager", "pysyncobj/pysyncobj/x"];
    tools.iter().for_each(|tool| write(&format!("target/tools/{tool}"), ""));
    write("target/tools/python/bin/pip", "#!/bin/sh\necho \"pip $*\"\n");
    STAND_INS
        .iter()
        .for_each(|(name, script)| write(&format!("bin/{name}"), &format!("#!/bin/sh\n{script}\n")));
    for name in HARMLESS {
        let real = ["/usr/bin", "/bin"].map(|dir| Path::new(dir).join(name));
        symlink(real.iter().find(|path| path.exists()).unwrap(), host.path().join("bin").join(name)).unwrap();
    }
    let files = [
        (
            "units",
            "postgresql.service enabled enabled\nredis-server.service enabled enabled\nssh.service enabled\n",
        ),
        ("running", "postgresql.service\nredis-server.service\n"),
        ("clusters", "14 main 5432 online\n"),
        ("plan", "Inst etcd-server (3.4 Debian)\nInst libssl3 [3.0.1] (3.0.2 Debian)\n"),
        (
            "new-units",
            "etcd.service enabled\nsysstat.timer enabled\nzookeeper.service generated\nx.service static\n",
        ),
        ("new-clusters", "15 main 5433 down\n"),
        ("as-root", ""),
    ];
    files.iter().chain(more_files).for_each(|(name, text)| write(name, text));
    let mut script = Command::new(host.path().join("bin/bash"));
    script
        .arg(host.path().join("scripts/install-test-tools"))
        .args(arguments)
        .env_clear()
        .env("PATH", host.path().join("bin"));
    (script.output().unwrap(), fs::read_to_string(host.path().join("as-root")).unwrap())
}

#[test]
fn only_what_the_installation_brought_is_disabled_even_if_it_fails() {
    for files in [&[][..], &[("fails", "")]] {
        let (output, as_root) = install(&[], files);
        assert_eq!(output.status.success(), files.is_empty(), "{output:?}");
        let changes = as_root.lines().filter(|line| line.starts_with("systemctl") || line.contains("/etc/"));
        let expected = [
            "systemctl disable etcd.service",
            "systemctl disable sysstat.timer",
            "systemctl disable zookeeper.service",
            "tee /etc/postgresql/15/main/start.conf",
        ];
        assert_eq!(Vec::from_iter(changes), expected);
    }
}

#[test]
fn an_existing_virtual_environment_gets_the_packages_that_it_lacks() {
    let stdout = String::from_utf8(install(&[], &[]).0.stdout).unwrap();
    assert!(stdout.contains(" pytest") && stdout.contains("--target target/tools/antithesis"), "{stdout}");
}

#[test]
fn nothing_is_installed_if_that_would_upgrade_a_running_service() {
    let (output, as_root) = install(&[], &[("plan", "Inst redis-server [7.0.1] (7.0.2 Debian)\n")]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("would upgrade redis-server"), "{output:?}");
    assert!(!output.status.success() && !as_root.contains("install"), "{as_root}");
}

#[test]
fn the_fast_tier_installs_only_nextest_and_compiles_it_only_if_conda_cannot_provide_it() {
    let installed = |files: &[(&str, &str)]| {
        let (output, as_root) = install(&["--fast"], files);
        assert!(output.status.success() && as_root.is_empty(), "{output:?}: {as_root}");
        String::from_utf8(output.stdout).unwrap()
    };
    let missing = ("no-nextest", "");
    let conda = ("bin/micromamba", "#!/bin/sh\necho \"conda $*\"\n");
    let broken_conda = ("bin/micromamba", "#!/bin/sh\nexit 1\n");
    assert_eq!(installed(&[conda]), "");
    assert!(installed(&[missing, conda]).ends_with("--channel conda-forge cargo-nextest\n"));
    for files in [&[missing][..], &[missing, broken_conda]] {
        assert!(
            installed(files).starts_with("cargo install --locked --force --root target/tools cargo-nextest")
        );
    }
}
