//! For each fault of a machine, a planted flaw that it reveals and that the nearest other fault does not.

use crate::end_to_end::MAX_CLUSTERS;
use crate::harness::{CommandOutput, PROJECT, WorkDir};
use crate::machine::need;

/// Ends each plan of the election, so that a run which finds nothing has the evidence to pass.
const FAILOVER: &str =
    "{ heal = 'all' }, { await = 'converged' }, { crash = 'leader' }, { await = 'write-by-new-leader' }";

fn work_dir(steps: &str) -> WorkDir {
    let work_dir = WorkDir::new();
    for name in ["elector.py", "workload.toml"] {
        std::fs::copy(format!("{PROJECT}/tests/fixtures/flaws/{name}"), work_dir.path(name)).unwrap();
    }
    work_dir.write("plan.toml", &format!("step = [{steps}]"));
    work_dir
}

fn run(options: &str, flaw: &str, steps: &str, seed: u64) -> CommandOutput {
    let command =
        format!("run . --nemesis plan.toml --duration 0s --seed {seed} --set flaw={flaw} {options}");
    work_dir(steps).dethrone(&command)
}

/// `steps` make the `flaw` violate a `property`, and the correct program survives them. The flawed one survives them too
/// once the first text of `control` is replaced by the second.
fn reveals(options: &str, flaw: &str, property: &str, steps: &str, (from, to): (&str, &str)) {
    need!("sandbox", "/usr/bin/python3", "clocks", "disks");
    assert!(steps.contains(from));
    let ending = if options.contains("store") { "{ heal = 'all' }, { await = 'write' }" } else { FAILOVER };
    let with_ending = format!("{steps}, {ending}");
    std::thread::scope(|scope| {
        scope.spawn(|| run(options, "none", &with_ending, 1).exits(0));
        scope.spawn(|| run(options, flaw, &with_ending.replace(from, to), 1).exits(0));
        let options = format!("{options} --expect {property}");
        let (mut runs, mut last) = ((1..=MAX_CLUSTERS).map(|seed| run(&options, flaw, steps, seed)), None);
        assert!(runs.any(|output| last.insert(output).code == Some(0)), "{last:#?}");
    });
}

#[test]
fn a_reboot_reveals_a_saved_monotonic_time() {
    let steps = "{ reboot = 'all' }";
    reveals("", "saves-monotonic-time", "recovers", steps, ("reboot", "restart"));
}

#[test]
fn a_torn_power_loss_reveals_a_log_that_trusts_its_tail() {
    let once = "{ power-loss = 'all', torn = true }, { heal = 'all' }, { await = 'write', within = '4s' }";
    reveals("--variant store", "trusts-the-tail", "recovers", &[once; 3].join(", "), (", torn = true", ""));
}

#[test]
fn a_full_disk_reveals_an_ignored_error_of_a_write() {
    let steps = "{ fill-disk = 'all' }, { sleep = '500ms' }, { heal = 'all' }, { restart = 'all' }";
    reveals("--variant store", "ignores-write-errors", "no-lost-writes", steps, ("fill-disk", "stall-disk"));
}

/// The correct program stops on the damage, is not accused, and runs again once the heal has repaired its log.
#[test]
fn a_flipped_bit_reveals_a_log_that_skips_bad_records() {
    let steps = "{ sleep = '1s' }, { corrupt-file = 'all' }, { sleep = '2s' }";
    reveals("--variant store", "skips-bad-records", "no-lost-writes", steps, ("corrupt-file", "power-loss"));
}

#[test]
fn a_throttle_reveals_a_lease_that_is_counted_in_ticks() {
    let throttle = "{ throttle-cpu = 'old', share = 0.1 }";
    let steps = format!("{{ isolate = 'leader', name = 'old' }}, {throttle}, {{ sleep = '3s' }}");
    let pause = "{ pause = 'old' }, { sleep = '2s' }, { resume = 'old' }";
    reveals("", "counts-ticks", "one-leader-at-a-time", &steps, (throttle, pause));
}

#[test]
fn a_narrow_link_reveals_a_message_that_is_taken_before_it_is_whole() {
    let steps = "{ slow = 'all', bandwidth = '4kB/s' }, { sleep = '2s' }";
    reveals(
        "",
        "takes-half-a-message",
        "no-unplanned-exits",
        steps,
        ("bandwidth = '4kB/s'", "delay = '50ms'"),
    );
}

#[test]
fn dropped_connections_reveal_a_read_with_no_timeout() {
    let steps = "{ drop-connections = 'all' }, { sleep = '1s' }, { await = 'write' }";
    reveals("", "waits-for-ever", "elects-within", steps, ("drop-connections = 'all'", "isolate = 'leader'"));
}

#[test]
fn a_lost_carrier_reveals_a_node_that_gives_up_for_good() {
    let steps = "{ link-down = 'follower' }, { sleep = '500ms' }, { heal = 'all' }, { sleep = '100ms' }";
    // No probe reaches a node without a carrier, so nothing shows that it does not lead.
    let options = "--promise one-leader-at-a-time=false";
    reveals(options, "gives-up-without-carrier", "recovers", steps, ("link-down", "isolate"));
}

#[test]
fn failing_dns_reveals_an_error_that_is_not_handled() {
    let steps = "{ crash = 'follower' }, { fail-dns = 'leader' }, { sleep = '500ms' }";
    reveals("", "trusts-dns", "no-unplanned-exits", steps, ("fail-dns", "isolate"));
}

#[test]
fn a_new_address_reveals_a_lookup_that_is_never_repeated() {
    let steps = "{ change-address = 'n2' }, { crash = 'n1' }, { sleep = '1s' }, { await = 'write' }";
    reveals("", "caches-addresses", "elects-within", steps, ("change-address", "restart"));
}

#[test]
fn a_removal_reveals_a_quorum_that_stays_as_it_was() {
    let steps = "{ remove-member = 'follower', name = 'out' }, { crash = 'out' }, { crash = 'leader' }, { await = 'write' }";
    reveals("--nodes 4", "keeps-quorum", "elects-within", steps, ("remove-member", "pause"));
}

#[test]
fn an_addition_reveals_a_quorum_that_never_grows_again() {
    // The heal would add a removed member too, so the control has neither change.
    let changes =
        "{ remove-member = 'follower', name = 'new' }, { sleep = '500ms' }, { add-member = 'new' },";
    let steps = format!(
        "{changes} {{ await = 'converged' }}, {{ partition = ['leader', 'follower'] }}, {{ sleep = '3s' }}"
    );
    reveals("--nodes 4", "never-raises-quorum", "one-leader-at-a-time", &steps, (changes, ""));
}

#[test]
fn no_leader_is_required_of_one_member_out_of_two() {
    need!("sandbox", "/usr/bin/python3");
    let steps =
        format!("{{ remove-member = 'follower' }}, {{ crash = 'leader' }}, {{ sleep = '9s' }}, {FAILOVER}");
    run("", "none", &steps, 1).exits(0);
}

#[test]
fn an_upgrade_reveals_a_lock_that_has_another_name() {
    let steps = "{ upgrade = 'follower' }, { sleep = '3s' }";
    reveals("", "renames-the-lock", "one-leader-at-a-time", steps, ("upgrade", "restart"));
}

#[test]
fn a_hunt_plays_the_rounds_of_a_tolerated_kind() {
    need!("sandbox", "/usr/bin/python3");
    let work_dir = work_dir("");
    let workload = std::fs::read_to_string(work_dir.path("workload.toml")).unwrap();
    work_dir.write("workload.toml", &format!("tolerates = ['crash', 'dns']\n{workload}"));
    let output =
        work_dir.dethrone("hunt . --set flaw=trusts-dns --speed 1 --jobs 4 --nodes 3 --no-shrink").exits(1);
    output.prints("no-unplanned-exits").prints("cannot resolve");
}
