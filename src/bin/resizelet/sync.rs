//! Makes SQLite sync with `fdatasync`, however the program is built.
//!
//! SQLite calls `fsync` unless a C flag says otherwise, and `cargo install` takes no C flags from a package.
//! On ext4, `fsync` costs a journal commit besides the data, only to store the file's modification time.

use std::ffi::c_int;

/// The linker takes this in place of the C library's function. It is in the program and not in the library, so
/// that other programs keep theirs.
// SAFETY: it has the signature of `fsync`, and makes durable all that is needed to read a file or a folder back.
#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: c_int) -> c_int {
    // SAFETY: the call touches no memory, and fails with EBADF for a descriptor that is not open.
    unsafe { nix::libc::fdatasync(descriptor) }
}
