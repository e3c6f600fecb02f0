//! What a sandboxed node has, and what it cannot reach.

use std::fs;
use std::os::unix::net::UnixListener;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{
    BEACON_PROBE, CommandOutput, DETHRONE, NOBODY, WorkDir, descendants, eventually, parent_if_alive,
};
use crate::machine::need;

const SURVEY: &str = r#"
echo "name $(cat /proc/sys/kernel/hostname), peer $(grep -w n2 /etc/hosts), init $(tr '\0' ' ' </proc/1/cmdline)"
echo "links $(ls /sys/class/net | tr '\n' ' ')default routes $(grep -c '^eth0.00000000' /proc/net/route)"
echo "devices $(ls /dev | tr '\n' ' ')"
echo "env $GREETING, ${LEAK:-no leak}, file $(cat conf/a.txt)"
for place in /tmp "$PWD" /etc "$1"; do touch "$place/mark" 2>/dev/null && echo "wrote $place"; done
test -w /proc/sys/kernel/core_pattern && echo "wrote the kernel's settings"
mount -o remount,rw,bind "$1" 2>/dev/null && echo "wrote after a remount"
test -S "$1/host.sock" && echo "sees the socket"
echo done
"#;

#[test]
fn a_node_has_its_own_name_network_and_dirs_and_cannot_change_the_host() {
    need!("sandbox");
    let workload = r#"
        nodes = 2
        failover = "1s"
        env = { GREETING = "hello {{ node.index }}" }
        files = { "conf/a.txt" = "I am {{ node.ip }}" }
        [process.main]
        command = ["sh", "{{ workload.dir }}/{{ 'survey.sh' if node.index == 1 else 'idle.sh' }}", "{{ workload.dir }}"]
    "#;
    for privileged in [true, false] {
        let work_dir = WorkDir::new();
        work_dir
            .write("survey.sh", SURVEY)
            .write("idle.sh", "sleep 60")
            .write("survey.toml", &format!("{workload}{BEACON_PROBE}"));
        let _socket = UnixListener::bind(work_dir.path("host.sock")).unwrap();
        let arguments = "run survey.toml";
        let mut command = if privileged {
            work_dir.command(DETHRONE, arguments)
        } else {
            work_dir.unprivileged(arguments, NOBODY)
        };
        CommandOutput::from(command.env("LEAK", "a leak").output().unwrap()).exits(4);
        let expected = [
            "name n1, peer 10.77.0.2 n2, init dethrone __sandbox-node ",
            "links eth0 lo default routes 0",
            "devices fd full log null random shm stderr stdin stdout urandom zero ",
            "env hello 1, no leak, file I am 10.77.0.1",
            "wrote /tmp",
            "wrote /run/node",
            "done",
        ];
        let mut lines = work_dir.log_lines("n1", "");
        // Some kernels give every namespace idle tunnel devices.
        lines[1] = lines[1]
            .split(' ')
            .filter(|word| !word.ends_with('0') || ["eth0", "0"].contains(word))
            .collect::<Vec<_>>()
            .join(" ");
        assert_eq!(lines, expected);
        assert!(!work_dir.path("mark").exists());
    }
}

#[test]
fn a_host_socket_that_was_bound_by_a_relative_path_is_hidden() {
    need!("sandbox", "python3");
    let look = "for name in here.sock inner/left.sock; do test -S \"$0/$name\" && echo sees $name; done; echo looked; sleep 600";
    let work_dir = WorkDir::with_beacon(&format!(
        "[process.look]\ncommand = ['sh', '-c', '{look}', '{{{{ workload.dir }}}}']"
    ));
    fs::create_dir(work_dir.path("inner")).unwrap();
    // The server leaves the directory of its first socket, as a daemon does. It ends when its input closes.
    let server = "import os, socket, sys
first, second = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
os.chdir('inner'); first.bind('left.sock'); os.chdir('..'); second.bind('here.sock'); sys.stdin.read()";
    let mut server =
        work_dir.command("python3", "-c").arg(server).stdin(std::process::Stdio::piped()).spawn().unwrap();
    eventually("the sockets are bound", || work_dir.path("here.sock").exists());
    let work_dir = crate::conformance::play(work_dir, "sandbox", "{ pause = 'n2' }");
    server.wait().unwrap();
    assert_eq!((work_dir.log_lines("n1", "looked").len(), work_dir.log_lines("n1", "sees")), (1, Vec::new()));
}

#[test]
fn killing_the_controller_leaves_no_process_mount_or_interface() {
    need!("sandbox");
    let work_dir = WorkDir::with_beacon("");
    work_dir.write("plan.toml", "step = [{ pause = 'n2' }, { sleep = '1h' }]");
    let run = work_dir.start_until("run beacon.toml --nemesis plan.toml", "pause");
    let family = descendants(run.id());
    assert_eq!(family.len(), 1 + 3 * 3, "a controller, and an agent, a beacon and a helper for each node");
    // Nothing was ever in the host's namespaces, so nothing can be left there.
    assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains("/run/node"));
    assert!(!fs::read_to_string("/proc/self/net/dev").unwrap().contains("port0"));
    kill(Pid::from_raw(family[0] as i32), Signal::SIGKILL).unwrap();
    CommandOutput::from(run.wait_with_output().unwrap()).exits(4).prints("the controller ended unexpectedly");
    eventually("every process is gone", || family.iter().all(|pid| parent_if_alive(*pid).is_none()));
}

/// A command that runs dethrone where no user namespace may be made.
pub fn without_user_namespaces(work_dir: &WorkDir, arguments: &str) -> Command {
    // The limit belongs to the namespace that `unshare` makes. The host's is untouched.
    work_dir.write("forbid.sh", "echo 0 >/proc/sys/user/max_user_namespaces && exec \"$@\"");
    let mut command = work_dir.command("unshare", "--user --map-root-user sh forbid.sh");
    command.arg(DETHRONE).args(arguments.split(' '));
    command
}

#[test]
fn where_user_namespaces_are_forbidden_the_message_gives_the_remedy() {
    need!("sandbox", "unshare");
    let work_dir = WorkDir::new();
    for arguments in ["run raft", "doctor"] {
        let output = CommandOutput::from(
            without_user_namespaces(&work_dir, arguments)
                .env("DOCKER_HOST", "unix://missing.sock")
                .output()
                .unwrap(),
        );
        let output = output
            .exits(4)
            .prints("cannot make a user namespace")
            .prints("sudo sysctl -w user.max_user_namespaces=");
        assert!(!format!("{output:?}").contains("--runtime docker"));
    }
}
