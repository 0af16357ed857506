//! Starts one process, inside its cgroup and with nothing inherited.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::fcntl::{OFlag, open};
use nix::libc;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, chdir, setgid, setgroups, setsid, setuid};

use crate::host::runtime::Program;

/// `procs_file` is the `cgroup.procs` of the cgroup to enter. Blocks until `exec`, which is slow under
/// a small CPU limit.
pub fn spawn(
    program: &Program,
    oom_score_adj: i32,
    procs_file: Option<File>,
    [stdout, stderr]: [Stdio; 2],
    (soft, hard): (u64, u64),
) -> Result<Child, String> {
    let mut command = Command::new(program.locate().map_err(|why| why.0)?);
    let (name, args) = program.argv.split_first().ok_or("the command is empty")?;
    command.arg0(name).args(args).env_clear().envs(program.env.iter().cloned());
    command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);

    let score = oom_score_adj.to_string();
    let dir = std::ffi::CString::new(program.dir.as_os_str().as_encoded_bytes())
        .map_err(|cause| cause.to_string())?;
    let identity = (program.identity.as_ref())
        .map(|who| (who.uid, who.gid, who.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>()));
    let prepare = move || {
        detach()?;
        umask(Mode::from_bits_truncate(0o022));
        // Raising the score always works. Lowering it needs CAP_SYS_RESOURCE, which the keeper may lack.
        let score_file =
            open(c"/proc/self/oom_score_adj", OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty())?;
        let _ = File::from(score_file).write(score.as_bytes());
        setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
        if let Some(mut file) = procs_file.as_ref() {
            file.write_all(b"0")?;
        }
        if let Some((uid, gid, groups)) = &identity {
            setgroups(groups)?;
            setgid((*gid).into())?;
            setuid((*uid).into())?;
        }
        // This comes last, so that the user's own permissions apply.
        Ok(chdir(dir.as_c_str())?)
    };
    // SAFETY: `prepare` makes only system calls, on values built above. It neither allocates nor
    // locks, which a forked child may not do.
    unsafe { command.pre_exec(prepare) }.spawn().map_err(|cause| {
        let user = program.identity.as_ref().map(|who| format!(" as user {}", who.uid)).unwrap_or_default();
        let hint = match cause.kind() {
            io::ErrorKind::NotFound => "; the interpreter or loader that it names is missing",
            _ => "",
        };
        format!("cannot run {name:?} in {:?}{user}: {cause}{hint}", program.dir)
    })
}

/// Detaches a forked child from its parent's session, signal settings and descriptors.
pub fn detach() -> io::Result<()> {
    setsid()?;
    // glibc's `posix_spawn` leaves its two internal signals ignored, and only the system call can reset those.
    let default_action = [0_u64; 4];
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the kernel reads at most those 32 bytes, in which zeros mean the default action. It fails,
        // harmlessly, for SIGKILL and SIGSTOP.
        unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, default_action.as_ptr(), 0_usize, size_of::<u64>())
        };
    }
    // SAFETY: with this flag nothing is closed before `exec`, so no owner loses its descriptor.
    let result = unsafe { libc::syscall(libc::SYS_close_range, 3_u32, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
