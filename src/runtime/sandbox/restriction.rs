//! Why a machine refuses the sandbox, and exactly what to do about it.

use std::path::Path;

const REFUSAL: &str = "the sandbox cannot be made here";

/// Whether the reason for which a run failed came from [`explain`].
pub fn is_refusal(failure: &str) -> bool {
    failure.starts_with(REFUSAL)
}

/// Adds to an error its likely cause on this machine, and the fix.
pub fn explain(error: &str) -> String {
    let setting =
        |name: &str| Some(std::fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().to_owned());
    let in_container = ["/.dockerenv", "/run/.containerenv"].iter().any(|marker| Path::new(marker).exists())
        || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    format!("{REFUSAL}: {error}\n{}", hint(setting, in_container))
}

fn hint(setting: impl Fn(&str) -> Option<String>, in_container: bool) -> String {
    let is = |name, value: &str| setting(name).as_deref() == Some(value);
    let mut fixes = Vec::new();
    if in_container {
        fixes.push(
            "This is a container, which by default may not make namespaces or mount /proc. Start it with:\n  \
             --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined",
        );
    }
    if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        fixes.push(
            "AppArmor restricts user namespaces, as it does on Ubuntu 24.04. Allow them until the next boot with:\n  \
             sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0",
        );
    }
    if is("kernel/unprivileged_userns_clone", "0") {
        fixes.push(
            "Only root may make user namespaces. Allow everyone with:\n  sudo sysctl -w kernel.unprivileged_userns_clone=1",
        );
    }
    if is("user/max_user_namespaces", "0") {
        fixes.push("User namespaces are turned off. Turn them on with:\n  sudo sysctl -w user.max_user_namespaces=15000");
    }
    if fixes.is_empty() {
        fixes.push(
            "It needs Linux 5.12 or later with user namespaces and veth (`sudo modprobe veth`), and cannot run in a chroot.",
        );
    }
    fixes.join("\n")
}

#[cfg(test)]
mod tests {
    use super::hint;

    #[test]
    fn each_restriction_gets_its_own_command() {
        for (name, value, command) in [
            (
                "kernel/apparmor_restrict_unprivileged_userns",
                "1",
                "kernel.apparmor_restrict_unprivileged_userns=0",
            ),
            ("kernel/unprivileged_userns_clone", "0", "kernel.unprivileged_userns_clone=1"),
            ("user/max_user_namespaces", "0", "user.max_user_namespaces=15000"),
        ] {
            let hint = hint(|asked| (asked == name).then(|| value.to_owned()), false);
            assert!(hint.contains(command) && hint.matches("sudo").count() == 1, "{hint}");
        }
        assert!(hint(|_| None, true).contains("--security-opt seccomp=unconfined"));
    }
}
