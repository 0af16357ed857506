//! Lets the thread that drives the event loop do some short work, which might get stuck, while a second one stands by.
//!
//! Handing the work to another thread and back would cost two wake-ups, which take longer than the work itself. The
//! standby is not woken for each piece of work: it checks at an interval, and sleeps when there has been none.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Stuck work delays the loop by at most this.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// Two threads share it, and the one that holds the `T` is the driver.
pub struct Standby<T> {
    state: Mutex<State<T>>,
    woken: Condvar,
}

struct State<T> {
    /// The driver leaves its value here while it works.
    left: Option<T>,
    is_ready: bool,
    is_asleep: bool,
    has_worked_since_check: bool,
    has_ended: bool,
}

impl<T> Standby<T> {
    pub fn new() -> Self {
        let state = State {
            left: None,
            is_ready: false,
            is_asleep: false,
            has_worked_since_check: false,
            has_ended: false,
        };
        Self { state: Mutex::new(state), woken: Condvar::new() }
    }

    /// Whether the other thread stands by. If so, it does until the driver calls [`Standby::leave_during`].
    pub fn is_ready(&self) -> bool {
        self.lock().is_ready
    }

    /// Returns `None` if the other thread has taken `value` meanwhile. The caller should then stand by.
    pub fn leave_during(&self, value: T, work: impl FnOnce()) -> Option<T> {
        let mut state = self.lock();
        state.left = Some(value);
        state.has_worked_since_check = true;
        let must_wake = std::mem::take(&mut state.is_asleep);
        drop(state);
        if must_wake {
            self.woken.notify_one();
        }
        work();
        self.lock().left.take()
    }

    /// Blocks until the driver is found at work, and takes its place. It returns `None` after [`Standby::end`].
    pub fn stand_by(&self) -> Option<T> {
        let mut state = self.lock();
        state.is_ready = true;
        while !state.has_ended {
            if !std::mem::take(&mut state.has_worked_since_check) {
                state.is_asleep = true;
                state = self.woken.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
            drop(state);
            std::thread::sleep(CHECK_INTERVAL);
            state = self.lock();
            if let Some(value) = state.left.take() {
                state.is_ready = false;
                return Some(value);
            }
        }
        None
    }

    pub fn end(&self) {
        self.lock().has_ended = true;
        self.woken.notify_one();
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
