# Finds and loads libfastattn on first use, so that the package precompiles without it. Rust's
# `fastattn-sys/build/installed.rs` has the same places, in the same order.

using Base.Libc: Libdl

const SONAME = "libfastattn.so.1"

"Prints the package's folders without importing it, or anything from the working folder."
const PYTHON_QUERY = """
    import sys
    sys.path = [folder for folder in sys.path if folder]
    from importlib.util import find_spec
    print(*find_spec('fastattn').submodule_search_locations, sep='\\n')"""

"The folders that a command prints: none if it is missing, or fails."
function printed(command::Cmd)
    try
        return filter(!isempty, readlines(pipeline(command; stderr = devnull)))
    catch failure
        failure isa Union{Base.IOError,ProcessFailedException} || rethrow()
        return String[]
    end
end

"Each gives folders to look in, if the system's loader has no library."
const PLACES = (
    () -> printed(`pkg-config --variable=libdir fastattn`),
    () -> [joinpath(prefix, name) for prefix in (joinpath(homedir(), ".local"), "/usr/local")
           for name in ("lib", "lib64")],
    () -> printed(`python3 -c $PYTHON_QUERY`),
    () -> [normpath(pkgdir(@__MODULE__), "../../build/release")],
)

"Gives the library's full path, or adds to `reasons` why it is of no use and gives `nothing`."
function probe(path, reasons)
    function unusable(reason)
        push!(reasons, reason)
        return nothing
    end
    handle = try
        Libdl.dlopen(path)
    catch failure
        failure isa ErrorException || rethrow()
        return unusable(last(split(failure.msg, '\n')))
    end
    find(name) = Libdl.dlsym(handle, name; throw_error = false)
    file, version = abspath(Libdl.dlpath(handle)), find(:fastattn_version)
    isnothing(version) && return unusable("$file: it is not libfastattn")
    major, minor = divrem(ccall(version, Int32, ()) ÷ 100, 100)
    if major != FASTATTN_VERSION_MAJOR || minor < FASTATTN_VERSION_MINOR
        return unusable("$file: it is version $major.$minor, but must be $FASTATTN_VERSION_MAJOR." *
                        "$FASTATTN_VERSION_MINOR or a later $FASTATTN_VERSION_MAJOR.x")
    end
    for name in names(Raw; all = true)
        startswith(String(name), "fastattn_") && getglobal(Raw, name) isa Function || continue
        isnothing(find(name)) && return unusable("$file: it is too old to have $name")
    end
    return file
end

function search()
    reasons, chosen = String[], get(ENV, "FASTATTN_LIBRARY", "")
    found = probe(isempty(chosen) ? SONAME : chosen, reasons)
    isnothing(found) || return found
    isempty(chosen) || error("FASTATTN_LIBRARY is unusable: ", only(reasons))
    for place in PLACES, folder in place()
        file = joinpath(folder, SONAME)
        found = isfile(file) ? probe(file, reasons) : nothing
        isnothing(found) || return found
    end
    error("cannot load libfastattn (", join(reasons, "; "), "): install it with CMake or pip, ",
        "or set FASTATTN_LIBRARY to its path")
end

const LOAD_LOCK = ReentrantLock()
const IS_LOADED = Threads.Atomic{Bool}(false)
libfastattn::String = ""

# A system image must not keep the path of the machine that made it.
__init__() = IS_LOADED[] = false

"Sets `libfastattn` on the first call, and gives it. Later calls never yield."
function load()
    IS_LOADED[] || @lock LOAD_LOCK begin
        IS_LOADED[] || (global libfastattn = search())
        IS_LOADED[] = true
    end
    return libfastattn
end
