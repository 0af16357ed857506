fn main() -> std::process::ExitCode {
    resizelet::scheduler_main()
}
