//! Processes for the demo and the real-kernel tests to resize.

use std::hint::black_box;

use clap::Parser;
use signal_hook::consts::SIGUSR1;
use signal_hook::iterator::Signals;

#[derive(Parser)]
enum Workload {
    /// Use one whole CPU
    Spin,
    /// Fill anonymous memory, and free it on SIGUSR1
    Hold { mebibytes: usize },
}

fn main() -> std::io::Result<()> {
    match Workload::parse() {
        Workload::Spin => loop {
            black_box(());
        },
        Workload::Hold { mebibytes } => {
            let mut signals = Signals::new([SIGUSR1])?;
            let mut memory = black_box(vec![1_u8; mebibytes << 20]);
            for _ in signals.forever() {
                drop(black_box(std::mem::take(&mut memory)));
            }
            Ok(())
        }
    }
}
