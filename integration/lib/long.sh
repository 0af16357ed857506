# shellcheck shell=bash
# The checks that take too long for every change, and need no kernel.

SIMULATOR=sim::chaos::every_rule_holds_through_random_faults_and_crashes

simulate() {
  enter_checkout
  step "Simulating $1 seeds"
  RESIZELET_SEEDS=0..$1 cargo test --locked --release --lib -- --exact --nocapture "$SIMULATOR"
}

# break_rule RULE FILE SED_SCRIPT: in a copy of the source, the simulator must notice the fault.
break_rule() {
  local said
  step "Breaking \"$1\" in $2"
  sed "$3" "$2" >"$copy/$2"
  ! cmp --quiet "$2" "$copy/$2" || die "$3 no longer changes $2"
  said=$(RESIZELET_SEEDS=0..3000 RESIZELET_STOP_AT="breaks a rule: $1" \
    cargo test --quiet --manifest-path "$copy/Cargo.toml" --lib -- --exact "$SIMULATOR" 2>&1) &&
    die "the simulator did not notice"
  grep -m 1 -o "RESIZELET_SEEDS=.* breaks a rule: $1.\{0,100\}" <<<"$said" || die "it failed in another way: $said"
  cp "$2" "$copy/$2"
}

break_each_rule() {
  enter_checkout
  CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
  export CARGO_TARGET_DIR
  local copy=$CARGO_TARGET_DIR/broken
  rm -rf "$copy" && mkdir -p "$copy"
  # Tests include the docs and the packaging, so the copy has every tracked file.
  git ls-files -z | xargs -0 cp --parents --target-directory="$copy"
  # With the same version, Cargo would later take the broken build for that of the real source.
  sed --in-place 's/^version = ".*"/version = "0.0.0-broken"/' "$copy/Cargo.toml"
  # Frees a pod's room as soon as less is allocated.
  break_rule room src/model/pod/admission.rs 's/self.admission.charged\[resource\].max(due\[resource\])/due[resource]/'
  # Acts on an allocation before it is stored.
  break_rule 'allocated values' src/node/reconcile/task.rs 's/^ *Self::Prepare$/& | Self::Apply(_)/'
  # Takes the plan's word for what is a decrease.
  break_rule 'checked decreases: no fitting look' src/host/actuate/execution.rs 's/write.to < cgroup.read(write.file)?/write.lowers()/'
  # Skips the trial of a workload that has come near the limit.
  break_rule 'checked decreases: no trial' src/host/actuate/lowering.rs 's|self.limit / 2|self.limit|'
  # Skips the trial of a workload that may be climbing towards the limit.
  break_rule 'checked decreases: no trial' src/host/actuate/lowering.rs 's/!could_be_climbing(/true || &/'
  # Acknowledges a request before it is stored.
  break_rule 'acknowledged requests' src/node/mod.rs 's/self.unsaved().is_urgent() ||/self.unsaved().uids().count() > 1 ||/'
  # Takes the scheduler's word that each victim is needed.
  break_rule 'evictions: a victim could be spared' src/node/allocate/preemption.rs 's/freed.minus(victim.keeps()).covers(missing)/& \&\& false/'
  # Lets a pod of equal priority take reserved room.
  break_rule reservations src/node/allocate/fit.rs 's/other.precedence().binds(precedence)/other.spec.priority > precedence.priority/'
  # Never tries a deferred resize again.
  break_rule convergence src/node/overrides/desired.rs 's/if !state.take_room_freed()/if state.take_room_freed() || true/'
  # Keeps a request whose commit has failed.
  break_rule 'acknowledged requests' src/daemon/event_loop/mod.rs '/self.node.roll_back();/d'
  # Never tries a new pod that waits for room again before its deadline.
  break_rule answers src/daemon/event_loop/pending_creates.rs 's/then(|| node.next_in_queue())/then_some(None::<Uid>)/'
  # Sets no timer for a caller's deadline.
  break_rule 'waits: a deadline' src/daemon/event_loop/mod.rs '/self.waiters.next_deadline(),/d'
  # Lets callers wait for a store that cannot be written.
  break_rule 'waits: a caller waits' src/daemon/event_loop/mod.rs '/self.waiters.fail_those_without_deadline/d'
  # Stops an adopted workload when its pod is released.
  break_rule 'adopted workloads' src/node/reconcile/ending.rs 's/if keeps_running(pod) {/if false {/'
  # Leaves the new cgroup of an adopted workload with its owner's limits.
  break_rule 'adopted limits' src/node/reconcile/adopted.rs 's/(reading.is_new_incarnation || /(/'
  # Sets the memory protection of an adopted workload that asks for none.
  break_rule 'adopted files' src/node/owner_settings.rs 's/=> pod.policy().protection.is_some()/=> true/'
  # Sets the CPU weight of an adopted workload whose CPU nobody has named.
  break_rule 'owner settings: nobody has named' src/node/owner_settings.rs 's/ && !has_copied_cpu_request(adoption, sizing)//'
  # Leaves a container with a memory reservation above its limit.
  break_rule 'owner settings: the owner cannot start' src/model/pod/adoption.rs 's/capabilities.protection_within_limit/& \&\& false/'
  # Releases an adopted workload with its allocation in place of its original limits.
  break_rule 'restored limits' src/node/owner_settings.rs 's/if adoption.restoring/& \&\& false/'
  # Overlooks the limits above a container.
  break_rule 'effective limits' src/model/resources/effective.rs 's/!is_size_of_node(limit)/& \&\& false/'
  # Shows the limits that were written, after someone else has changed them.
  break_rule 'actual limits' src/node/reconcile/actual.rs 's/if is_shown/& \&\& false/'
  # Lets growth ahead of a pending request take room that is not there.
  break_rule room src/node/allocate/fit.rs 's/^ *check_room(state, pod.admission.charged, allocated.charge_when_actuated().*/Ok(())/'
  # Lets a limit grow past its ceiling.
  break_rule ceilings src/node/overrides/ceiling.rs 's/step.wanted.min(ceiling)/step.wanted/'
  # Never lifts a brake at its deadline.
  break_rule brakes src/node/reconcile/brake_wait.rs 's/if due > now.steady {/if true {/; s/return Some(due);/return None;/'
  # Leaves the brakes of a daemon that has died.
  break_rule brakes src/host/actuate/brake.rs 's/cgroup.write_memory_high(lifted)?;//'
  # Writes a file at each audit.
  break_rule quiet src/host/actuate/mod.rs 's/undo_trial(&\*\*cgroup)?;/& cgroup.write(File::MemoryLow, cgroup.read(File::MemoryLow)?)?;/'
  rm -r "$copy"
}

# Runs each target for $1 seconds. What it has found interesting stays in target/fuzz for the next run.
fuzz() {
  enter_checkout
  need c++=g++
  local target host work
  work=$(realpath -m "${CARGO_TARGET_DIR:-target}/fuzz")
  host=$(rustc --print host-tuple)
  local coverage=(--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
  step "Building the fuzzer"
  # The same versions as the programs have. Naming the target keeps the flags off build scripts.
  cp Cargo.lock integration/fuzz/
  RUSTFLAGS=${coverage[*]} cargo build --release --manifest-path integration/fuzz/Cargo.toml --target "$host" --target-dir "$work"
  for target in quantity manifest patch cgroup; do
    step "Fuzzing $target for $1 s"
    mkdir -p "$work/$target"
    FUZZ_TARGET=$target FUZZ_CORPUS=$work/$target "$work/$host/release/fuzz" "$work/$target" -max_total_time="$1" -timeout=10 \
      -rss_limit_mb=1024 -artifact_prefix="$work/$target-" 2>&1 | grep -vE '^#[0-9]+\s+(NEW|REDUCE|pulse)|NEW_FUNC|^"'
  done
}
