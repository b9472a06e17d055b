//! Loads the library on first use.
//!
//! Cargo lets a dependency give a program no run path, so a library that was linked would be found
//! only in the system's folders or through LD_LIBRARY_PATH.

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::generated::NAMES;
use crate::library::{Library, SONAME};

// The build script fills at most one of these.
static INSTALLED_PATH: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/installed_path"));
static BUILT_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/built_library"));

const MFD_CLOEXEC: c_uint = 1;

unsafe extern "C" {
    fn memfd_create(name: *const c_char, flags: c_uint) -> c_int;
    fn secure_getenv(name: *const c_char) -> *const c_char;
}

/// As for the system's loader, a set-user-ID program has no variables.
fn variable(name: &CStr) -> Option<PathBuf> {
    if unsafe { secure_getenv(name.as_ptr()) }.is_null() {
        return None;
    }
    let value = std::env::var_os(OsStr::from_bytes(name.to_bytes()));
    value.filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// A file in memory with the library that the program carries.
fn unpack() -> io::Result<PathBuf> {
    let descriptor = unsafe { memfd_create(c"libfastattn".as_ptr(), MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    file.write_all(BUILT_LIBRARY)?;
    // It stays open: the loader would take another file of the same number for this one.
    Ok(format!("/proc/self/fd/{}", file.into_raw_fd()).into())
}

fn search() -> Result<Library, String> {
    if let Some(path) = variable(c"FASTATTN_LIBRARY") {
        let library = Library::open(&path, NAMES);
        return library.map_err(|reason| format!("FASTATTN_LIBRARY is unusable: {reason}"));
    }
    let mut reasons = Vec::new();
    let mut attempt = |path: Result<PathBuf, String>| {
        let library = path.and_then(|path| Library::open(&path, NAMES));
        library.map_err(|reason| reasons.push(reason)).ok()
    };

    // Handles pass only between users of one copy.
    let resident = Library::is_resident().then(|| SONAME.into());
    let listed = variable(c"LD_LIBRARY_PATH").unwrap_or_default();
    let listed = std::env::split_paths(&listed).filter(|folder| folder != Path::new(""));
    let beside = std::env::current_exe().map(|program| program.with_file_name(SONAME));
    let overrides = listed.map(|folder| folder.join(SONAME)).chain(beside);
    let installed = (!INSTALLED_PATH.is_empty()).then(|| OsStr::from_bytes(INSTALLED_PATH).into());
    let built = (!BUILT_LIBRARY.is_empty()).then_some(unpack).into_iter().map(|unpack| {
        unpack().map_err(|error| format!("the program's own copy cannot be unpacked: {error}"))
    });

    let paths = resident.into_iter().chain(overrides.filter(|file| file.is_file()));
    let mut paths = paths.chain(installed).map(Ok).chain(built).chain([Ok(SONAME.into())]);
    paths.find_map(&mut attempt).ok_or_else(|| {
        format!(
            "cannot load libfastattn ({}): put {SONAME} beside the program, or set \
             FASTATTN_LIBRARY to its path",
            reasons.join("; ")
        )
    })
}

fn library() -> Result<&'static Library, &'static str> {
    static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
    LIBRARY.get_or_init(search).as_ref().map_err(String::as_str)
}

/// Loads the library if this is its first use, and gives its path or why it cannot be loaded.
pub fn load() -> Result<&'static Path, &'static str> {
    library().map(|library| library.path.as_path())
}

/// The address of `NAMES[index]`. Without a library the process ends, as a linked one would.
pub(crate) fn address(index: usize) -> usize {
    match library() {
        Ok(library) => library.addresses[index],
        Err(message) => {
            eprintln!("{message}");
            std::process::exit(127)
        }
    }
}
