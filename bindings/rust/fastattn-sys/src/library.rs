//! Opens one file as libfastattn. The build script tests its candidates with this too.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const SONAME: &str = "libfastattn.so.1";

const RTLD_NOW: c_int = 2;
const RTLD_NOLOAD: c_int = 4;

#[repr(C)]
struct DlInfo {
    file_name: *const c_char,
    others: [usize; 3],
}

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dladdr(address: *const c_void, info: *mut DlInfo) -> c_int;
    fn dlerror() -> *const c_char;
}

/// A library that stays loaded to the end of the process.
pub struct Library {
    pub path: PathBuf,
    /// The functions' addresses, in the order of their names.
    pub addresses: Vec<usize>,
}

fn c_string(text: impl AsRef<OsStr>) -> CString {
    CString::new(text.as_ref().as_bytes()).expect("paths and names hold no zero byte")
}

impl Library {
    /// Whether other code of this process has loaded one.
    pub fn is_resident() -> bool {
        !unsafe { dlopen(c_string(SONAME).as_ptr(), RTLD_NOW | RTLD_NOLOAD) }.is_null()
    }

    /// Refuses a library that is older than this crate, or lacks one of `names`.
    pub fn open(path: &Path, names: &[&str]) -> Result<Self, String> {
        let handle = unsafe { dlopen(c_string(path).as_ptr(), RTLD_NOW) };
        if handle.is_null() {
            // SAFETY: after a failure there is a text, which lasts until this thread's next one.
            return Err(unsafe { CStr::from_ptr(dlerror()) }.to_string_lossy().into_owned());
        }
        let find = |name: &str| unsafe { dlsym(handle, c_string(name).as_ptr()) };
        let version = find("fastattn_version");
        let mut info = DlInfo { file_name: std::ptr::null(), others: [0; 3] };
        if version.is_null() || unsafe { dladdr(version, &mut info) } == 0 {
            return Err(format!("{}: it is not libfastattn", path.display()));
        }
        let file = OsStr::from_bytes(unsafe { CStr::from_ptr(info.file_name) }.to_bytes());
        let path = std::path::absolute(file).unwrap_or_else(|_| file.into());

        // SAFETY: this is the function's type in every release.
        let version: extern "C" fn() -> i32 = unsafe { std::mem::transmute(version) };
        let (major, minor) = (version() / 10000, version() / 100 % 100);
        let (our_major, our_minor) =
            (env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"));
        if our_major.parse() != Ok(major) || our_minor.parse().is_ok_and(|ours: i32| minor < ours) {
            return Err(format!(
                "{}: it is version {major}.{minor}, but must be {our_major}.{our_minor} or a \
                 later {our_major}.x",
                path.display()
            ));
        }
        let addresses: Vec<_> = names.iter().map(|name| find(name) as usize).collect();
        match addresses.iter().position(|&address| address == 0) {
            Some(i) => Err(format!("{}: it is too old to have {}", path.display(), names[i])),
            None => Ok(Self { path, addresses }),
        }
    }
}
