//! The log of a long-running program. One thread writes it, so that no other waits for a reader that has
//! stopped. Lines that do not fit the queue are dropped and counted.

use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::FmtContext;
use tracing_subscriber::fmt::format::{self, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

/// This holds a burst of events from several thousand pods.
const MAX_QUEUED_BYTES: usize = 2 << 20;
/// How long a program that is ending waits for its last lines to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
const JOURNAL_SOCKET: &str = "/run/systemd/journal/socket";

static QUEUED_BYTES: AtomicUsize = AtomicUsize::new(0);
static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);

pub fn dropped_lines() -> u64 {
    DROPPED_LINES.load(Ordering::Relaxed)
}

enum Entry {
    Line(Vec<u8>),
    /// This goes to standard error as it is, even if the log goes to the journal.
    Failure(String),
    /// The writer drops the sender once it has written all before it.
    Flush(mpsc::Sender<()>),
}

/// Dropping it waits until the queued lines are written.
pub struct ServiceLog(Arc<Queue>);

struct Queue(mpsc::Sender<Entry>);

impl ServiceLog {
    pub fn start(program: &'static str) -> io::Result<Self> {
        // The socket is left unconnected, so that it outlasts a restart of journald.
        let uses_journal = is_stderr_the_journal() && Path::new(JOURNAL_SOCKET).exists();
        let journal = uses_journal.then(UnixDatagram::unbound).transpose()?;
        let (sender, entries) = mpsc::channel();
        let queue = Arc::new(Queue(sender));
        let layer = tracing_subscriber::fmt::layer().with_writer(Arc::clone(&queue));
        let registry = tracing_subscriber::registry().with(LevelFilter::INFO);
        if journal.is_some() {
            registry.with(layer.event_format(JournalFormat { program })).init();
        } else {
            registry.with(layer.with_target(false).fmt_fields(format::debug_fn(write_text_field))).init();
        }
        std::thread::Builder::new()
            .name("log".into())
            .spawn(move || write_entries(&entries, journal.as_ref()))?;
        Ok(Self(queue))
    }

    /// Prints why the program ends, after all that it has logged.
    pub fn print_failure(&self, message: String) {
        self.0.push(Entry::Failure(message));
    }
}

impl Drop for ServiceLog {
    fn drop(&mut self) {
        let (sender, flushed) = mpsc::channel();
        self.0.push(Entry::Flush(sender));
        let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
    }
}

impl Queue {
    fn push(&self, entry: Entry) {
        // This fails only if the writer has panicked.
        let _ = self.0.send(entry);
    }
}

/// The formatter passes each event in one write.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let with_line = |queued| Some(queued + line.len()).filter(|&total| total <= MAX_QUEUED_BYTES);
        if QUEUED_BYTES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, with_line).is_ok() {
            self.push(Entry::Line(line.to_vec()));
        } else {
            DROPPED_LINES.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_entries(entries: &mpsc::Receiver<Entry>, journal: Option<&UnixDatagram>) {
    let mut reported_drops = 0;
    // This is false while the log cannot be written, as after the terminal has closed.
    let mut is_writable = true;
    while let Ok(first) = entries.recv() {
        for entry in std::iter::once(first).chain(entries.try_iter()) {
            if let Entry::Line(line) = &entry {
                QUEUED_BYTES.fetch_sub(line.len(), Ordering::Relaxed);
            }
            let written = match (entry, journal) {
                (Entry::Line(line), Some(journal)) => journal.send_to(&line, JOURNAL_SOCKET).map(drop),
                (Entry::Line(line), None) => io::stderr().write_all(&line),
                (Entry::Failure(message), _) => writeln!(io::stderr(), "{message}"),
                (Entry::Flush(sender), _) => {
                    drop(sender);
                    continue;
                }
            };
            is_writable = written.is_ok();
            if !is_writable {
                DROPPED_LINES.fetch_add(1, Ordering::Relaxed);
            }
        }
        let dropped = dropped_lines();
        if is_writable && dropped > reported_drops {
            tracing::warn!(
                "{} lines were dropped, because the log was not being read or could not be written",
                dropped - reported_drops
            );
            reported_drops = dropped;
        }
    }
}

/// The fields named `resizelet.*` are for the journal's filters, and repeat what the message says.
fn write_text_field(out: &mut format::Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    match field.name() {
        "message" => write!(out, "{value:?}"),
        name if name.starts_with("resizelet.") => Ok(()),
        name => write!(out, " {name}={value:?}"),
    }
}

/// The journal's native format, with a line for each field. tracing-journald cannot be used, because it sends
/// from the thread that logs, and blocks while journald does not read.
struct JournalFormat {
    program: &'static str,
}

impl<S, N> FormatEvent<S, N> for JournalFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut out: format::Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => nix::libc::LOG_ERR,
            Level::WARN => nix::libc::LOG_WARNING,
            _ => nix::libc::LOG_INFO,
        };
        let mut fields = format!("PRIORITY={priority}\nSYSLOG_IDENTIFIER={}\n", self.program);
        event.record(&mut JournalFields(&mut fields));
        out.write_str(&fields)
    }
}

struct JournalFields<'a>(&'a mut String);

impl tracing::field::Visit for JournalFields<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        // A line break would end the value, and make a field of the rest.
        let _ = writeln!(
            self.0,
            "{}={}",
            field.name().replace('.', "_").to_uppercase(),
            value.replace('\n', " ")
        );
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

/// The variable alone may be inherited from a service that has sent our output elsewhere.
fn is_stderr_the_journal() -> bool {
    let own = nix::sys::stat::fstat(io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    own.is_ok_and(|own| std::env::var("JOURNAL_STREAM").is_ok_and(|stream| stream == own))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    /// The log belongs to a whole process, so the test starts itself again as that process.
    #[test]
    fn lines_that_nobody_reads_are_dropped_and_counted() {
        const IS_CHILD: &str = "RESIZELET_TEST_LOGS";
        const LINES: usize = 2 * MAX_QUEUED_BYTES / 1000;
        if std::env::var_os(IS_CHILD).is_some() {
            let _log = ServiceLog::start("child").unwrap();
            for _ in 0..LINES {
                tracing::info!("{}", "x".repeat(1000));
            }
            writeln!(io::stdout(), "all are logged").unwrap();
            io::read_to_string(io::stdin()).unwrap();
            return;
        }
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "--nocapture", std::thread::current().name().unwrap()])
            .env(IS_CHILD, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        assert!(output.any(|line| line.unwrap().ends_with("all are logged")));

        let mut log = BufReader::new(child.stderr.as_mut().unwrap()).lines().map(Result::unwrap).enumerate();
        let (kept, report) = log.find(|(_, line)| !line.ends_with('x')).unwrap();
        let expected = format!(
            " {} lines were dropped, because the log was not being read or could not be written",
            LINES - kept
        );
        assert!(kept > LINES / 3 && report.ends_with(&expected), "{kept} were kept, and then: {report}");
        assert!(child.wait().unwrap().success());
    }
}
