fn main() -> std::process::ExitCode {
    resizelet::kube_main()
}
