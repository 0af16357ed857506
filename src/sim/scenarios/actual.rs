//! The actual size is the kernel's, also after someone else has changed it.

use super::*;
use crate::model::Value;
use crate::node::Effect;
use crate::sim::owner::{adopting, limits};

const UNIT: &str = "db.service";

#[test]
fn a_resize_to_the_allocated_size_undoes_an_edit_and_says_so_even_before_the_next_poll() {
    for seconds in [0, 5] {
        let mut sim = Sim::new("");
        sim.host.owner.install(UNIT, limits(1000, 64 * MI));
        sim.create(adopting("db", "1 64Mi"));
        sim.host.owner.edit(UNIT, MemoryMax, Value::Number(20 * MI));
        sim.wait(seconds);
        if seconds > 0 {
            assert_eq!(sim.pod("db").actual().containers, [resources("1 20Mi")]);
        }

        let answer = sim.answer(sim.send_resize("db", "= 64Mi", None)).unwrap();
        assert_eq!(
            (answer.outcome, answer.effect, sim.file(UNIT, MemoryMax)),
            (Applied, Effect::Changed, mi(64))
        );
        let changes: Vec<_> = answer.changes.iter().map(|change| (change.from, change.to)).collect();
        assert_eq!(changes, [(Some(20 * MI), Some(64 * MI)); 2]);
        assert_eq!(answer.pod.actual().containers, [resources("1 64Mi")]);
        assert_eq!(sim.answer(sim.send_resize("db", "= 64Mi", None)).unwrap().effect, Effect::Unchanged);
    }
}

#[test]
fn a_raised_limit_is_the_actual_one_while_its_repair_is_held() {
    let mut sim = node_with("", &[("p", 0, "1 64Mi")]);
    sim.edit_externally("p/c0", MemoryMax, Value::Number(300 * MI));
    sim.kernel.state().cgroup("p/c0").anonymous = 200 * MI;
    sim.wait(5);
    assert_eq!(sim.pod("p").actual().containers, [resources("1 64Mi/300Mi")]);
    sim.kernel.state().cgroup("p/c0").anonymous = 0;
    sim.wait(10);
    assert_eq!(sim.pod("p").actual().containers, [resources("1 64Mi")]);
}
