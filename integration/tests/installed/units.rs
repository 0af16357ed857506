//! Restarts of the package's units, as an operator or an unattended upgrade makes them.

use super::*;

#[test]
fn restarting_every_unit_disturbs_no_pod() {
    let ctl = ctl();
    let _pod = Cleanup("resizectl delete pod kept".into());
    let kept = ctl.run("kept -- sleep infinity");
    let daemon = show("resizelet", "MainPID");
    shell("systemctl restart 'resizelet*' || true");
    assert!(is_alive(kept.pid()));
    assert_ne!(show("resizelet", "MainPID"), daemon);

    // needrestart asks for this property, and leaves a unit alone that has it.
    for unit in ["resizelet-workloads", "resizelet-keeper"] {
        assert_eq!(show(unit, "RefuseManualStop"), "yes");
    }
    signal(kept.pid(), nix::sys::signal::SIGTERM);
    assert_eq!(ctl.ended("kept").exit(), (143, "Error"));
}
