"A failed call. The message names the operation, the argument and the rule, with axes in C's order."
struct FastAttnError <: Exception
    status::Status
    message::String
end

function Base.showerror(io::IO, failure::FastAttnError)
    print(io, unsafe_string(Raw.fastattn_status_name(failure.status)), ": ", failure.message)
end

# The message belongs to the thread, so nothing may yield between a C call and its check.
function check(status::Status)
    status == SUCCESS || throw(FastAttnError(status, unsafe_string(Raw.fastattn_last_error())))
    return nothing
end

refuse(parts...) = throw(FastAttnError(ERROR_INVALID_ARGUMENT, string(parts...)))

"Calls a C function that answers through its last parameter."
function query(T::Type, f, arguments...)
    answer = Ref{T}()
    check(f(arguments..., answer))
    return answer[]
end
