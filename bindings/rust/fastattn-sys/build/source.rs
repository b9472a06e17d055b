//! Builds the library with CMake, from the source tree around this crate.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::library::SONAME;

const INPUTS: [&str; 4] = ["CMakeLists.txt", "cmake", "include", "src"];

/// Cargo shows the command's output if the build fails, or with `-vv`.
fn run(command: &mut Command, failure: &str) -> Result<(), String> {
    // On standard output, Cargo would take a line for an instruction.
    match command.stdout(std::io::stderr()).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(_) => Err(failure.into()),
        Err(error) => Err(format!("building {SONAME} needs CMake 3.25 or later: {error}")),
    }
}

/// Gives the library's path, in `folder`.
pub fn build(root: &Path, folder: &Path) -> Result<PathBuf, String> {
    if !root.join("include/fastattn/core.h").is_file() {
        return Err(format!(
            "{SONAME} cannot be built, since its source is not in {}: install it, or set \
             FASTATTN_LIBRARY to its path",
            root.display()
        ));
    }
    for input in INPUTS {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    println!("cargo::rerun-if-env-changed=CMAKE_ARGS");

    let with_cuda = cfg!(feature = "cuda");
    let mut configure = Command::new("cmake");
    // Without --fresh, an option would outlast its removal from CMAKE_ARGS.
    configure.arg("--fresh").arg("-S").arg(root).arg("-B").arg(folder);
    configure.args(["-DFASTATTN_BUILD_TESTS=OFF", "-DFASTATTN_BUILD_EXAMPLES=OFF"]);
    configure.args(["-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_SHARED_LINKER_FLAGS_RELEASE=-s"]);
    configure.arg(if with_cuda { "-DFASTATTN_CUDA=ON" } else { "-DFASTATTN_CUDA=OFF" });
    configure.args(env::var("CMAKE_ARGS").unwrap_or_default().split_whitespace());
    let mut failure = format!("CMake could not configure {SONAME}");
    if with_cuda {
        failure += "\nThe GPU kernels need the CUDA Toolkit. Without it, install a built library, \
                    or for the CPU alone give the dependency `default-features = false`";
    }
    run(&mut configure, &failure)?;

    let jobs = env::var("NUM_JOBS").expect("Cargo sets it");
    let mut compile = Command::new("cmake");
    compile.arg("--build").arg(folder).args(["--parallel", &jobs]);
    run(&mut compile, &format!("{SONAME} did not compile"))?;
    Ok(folder.join(SONAME))
}
