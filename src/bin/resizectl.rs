fn main() -> std::process::ExitCode {
    resizelet::resizectl_main()
}
