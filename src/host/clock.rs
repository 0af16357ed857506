//! Notices when the system clock jumps.

use std::io;

use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

/// A thread calls `on_set` each time that the clock is set, or the machine resumes from suspend.
pub fn watch(on_set: impl Fn() + Send + 'static) -> io::Result<()> {
    // The timer is never due. Its only use is that the kernel cancels a read of it when the clock jumps.
    let timer = TimerFd::new(ClockId::CLOCK_REALTIME, TimerFlags::TFD_CLOEXEC)?;
    let never = Expiration::OneShot(TimeSpec::new(1 << 33, 0));
    timer.set(never, TimerSetTimeFlags::TFD_TIMER_ABSTIME | TimerSetTimeFlags::TFD_TIMER_CANCEL_ON_SET)?;
    std::thread::Builder::new().name("clock".into()).spawn(move || {
        while timer.wait().is_ok() {
            on_set();
        }
    })?;
    Ok(())
}
