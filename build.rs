//! Compiles the protos with protox, so that no `protoc` is needed.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    // The first imports all other files of its package.
    let protos = ["resizelet/v1/host.proto", "resizelet/scheduler/v1/scheduler.proto"];
    let descriptors = protox::compile(protos, ["proto"])?;
    // For gRPC reflection, which lists every service that it is given. `compile_fds` writes none.
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for (proto, file) in protos.into_iter().zip(["descriptors.bin", "scheduler-descriptors.bin"]) {
        fs::write(out.join(file), protox::compile([proto], ["proto"])?.encode_to_vec())?;
    }
    tonic_prost_build::configure().btree_map(".").build_transport(false).compile_fds(descriptors)?;
    Ok(())
}
