//! Finds libfastattn or builds it, and tells `src/load.rs` the outcome: the path of an installed
//! library, or the bytes of a built one.

mod installed;
#[allow(dead_code)]
#[path = "../src/library.rs"]
mod library;
mod source;

use std::path::{Path, PathBuf};
use std::{env, fs};

use library::{Library, SONAME};

enum Choice {
    Installed(PathBuf),
    Built(PathBuf),
    /// The program will look for itself.
    Deferred,
}

fn watched(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Where the library is, if the program could use it.
fn probe(path: &Path) -> Result<PathBuf, String> {
    let declarations = include_str!("../src/generated.rs").split("pub fn ").skip(1);
    let names: Vec<_> = declarations.filter_map(|text| text.split('(').next()).collect();
    Library::open(path, &names).map(|library| library.path)
}

fn choose(out: &Path) -> Result<Choice, String> {
    let is_native = env::var_os("HOST") == env::var_os("TARGET");
    if let Some(path) = watched("FASTATTN_LIBRARY") {
        // Cargo runs this script in a folder other than the user's.
        if !path.is_absolute() {
            return Err(format!("FASTATTN_LIBRARY is {path:?}, but must be an absolute path"));
        }
        if is_native {
            probe(&path).map_err(|reason| format!("FASTATTN_LIBRARY is unusable: {reason}"))?;
        }
        return Ok(Choice::Installed(path));
    }
    if watched("DOCS_RS").is_some() {
        return Ok(Choice::Deferred);
    }
    let is_vendored = cfg!(feature = "vendored");
    if !is_native && !is_vendored {
        println!("cargo::warning=cross-compiling: put the target's {SONAME} beside the program");
        return Ok(Choice::Deferred);
    }
    if !is_native {
        return Err("the feature `vendored` cannot cross-compile: set FASTATTN_LIBRARY".into());
    }

    let manifest = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("Cargo sets it"));
    let root = manifest.ancestors().nth(3).unwrap_or(&manifest);
    if !is_vendored {
        println!("cargo::rerun-if-env-changed=PKG_CONFIG_PATH");
        for path in installed::candidates(root) {
            match probe(&path) {
                Ok(found) => return Ok(Choice::Installed(found)),
                // The loader's failure to find the bare name is no news.
                Err(reason) if reason.starts_with(SONAME) => {}
                Err(reason) => println!("cargo::warning=passed over {reason}"),
            }
        }
    }
    let built = source::build(root, &out.join("cmake"))?;
    probe(&built).map(Choice::Built)
}

fn main() -> std::io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    let (mut path, mut bytes) = (Vec::new(), Vec::new());
    match choose(&out) {
        Ok(Choice::Installed(found)) => {
            // Once that file has gone, the next build chooses again.
            println!("cargo::rerun-if-changed={}", found.display());
            path = found.into_os_string().into_encoded_bytes();
        }
        Ok(Choice::Built(built)) => bytes = fs::read(built)?,
        Ok(Choice::Deferred) => {}
        Err(message) => {
            eprintln!("error: {message}");
            std::process::exit(1)
        }
    }
    fs::write(out.join("installed_path"), path)?;
    fs::write(out.join("built_library"), bytes)
}
