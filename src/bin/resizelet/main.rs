mod sync;

fn main() -> std::process::ExitCode {
    resizelet::resizelet_main()
}
