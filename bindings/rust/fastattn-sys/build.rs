//! Finds libfastattn through FASTATTN_LIBRARY, then pkg-config, then the linker's own folders.

use std::path::PathBuf;
use std::process::Command;

// A wheel holds the library under this name only.
const SONAME: &str = "libfastattn.so.1";

fn chosen_folder() -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os("FASTATTN_LIBRARY").filter(|p| !p.is_empty())?);
    // Cargo runs this script, and the linker, in folders other than the user's.
    assert!(
        path.is_absolute() && path.with_file_name(SONAME).is_file(),
        "FASTATTN_LIBRARY is {path:?}, but must be the absolute path of {SONAME}"
    );
    path.parent().map(PathBuf::from)
}

fn installed_folder() -> Option<PathBuf> {
    let mut query = Command::new("pkg-config");
    let answer = query.args(["--variable=libdir", "fastattn"]).output().ok();
    let folder = String::from_utf8(answer.filter(|a| a.status.success())?.stdout).ok()?;
    Some(folder.trim_end().into())
}

fn main() {
    println!("cargo::rerun-if-env-changed=FASTATTN_LIBRARY");
    println!("cargo::rerun-if-env-changed=PKG_CONFIG_PATH");
    if let Some(folder) = chosen_folder().or_else(installed_folder) {
        println!("cargo::rustc-link-search=native={}", folder.display());
    }
    println!("cargo::rustc-link-lib=dylib:+verbatim={SONAME}");
}
