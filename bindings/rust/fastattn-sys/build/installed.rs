//! The places of an installed library. Julia's `src/library.jl` has the same, in the same order.

use std::ffi::OsStr;
use std::iter::{once, once_with};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::library::SONAME;

/// Prints the package's folders without importing it, or anything from the working folder.
const PYTHON_QUERY: &str = "\
import sys
sys.path = [folder for folder in sys.path if folder]
from importlib.util import find_spec
print(*find_spec('fastattn').submodule_search_locations, sep='\\n')";

/// The folders that a command prints: none if it is missing, or fails.
fn printed(program: &str, arguments: [&str; 2]) -> Vec<PathBuf> {
    let answer = Command::new(program).args(arguments).output().ok();
    let text = answer.filter(|answer| answer.status.success()).map(|answer| answer.stdout);
    let lines = text.iter().flat_map(|text| text.split(|&byte| byte == b'\n'));
    lines.filter(|line| !line.is_empty()).map(|line| OsStr::from_bytes(line).into()).collect()
}

/// The bare name, which is for the system's loader, and then files that exist.
pub fn candidates(root: &Path) -> impl Iterator<Item = PathBuf> {
    let home = std::env::var_os("HOME").map(|home| Path::new(&home).join(".local"));
    let prefixes = home.into_iter().chain(["/usr/local".into()]);
    let folders = once_with(|| printed("pkg-config", ["--variable=libdir", "fastattn"]))
        .flatten()
        .chain(prefixes.flat_map(|prefix| [prefix.join("lib"), prefix.join("lib64")]))
        .chain(once_with(|| printed("python3", ["-c", PYTHON_QUERY])).flatten())
        .chain([root.join("build/release")]);
    let files = folders.map(|folder| folder.join(SONAME)).filter(|file| file.is_file());
    once(SONAME.into()).chain(files)
}
