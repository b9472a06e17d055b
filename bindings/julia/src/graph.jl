"""
    Graph(calls, stream)

Captures, and does not run, the operations and copies that `calls()` gives to `stream`. `launch`
runs them with what their arrays then hold. The graph keeps those arrays alive.
"""
struct Graph <: Owner
    handle::Handle
    stream::Stream
    arrays::Vector{Any}
end

function Graph(calls, stream::Stream)
    check(Raw.fastattn_stream_begin_capture(stream))
    captured, pointer = [], Ref(C_NULL)
    stream.captured[] = captured
    try
        calls()
    catch
        Raw.fastattn_stream_end_capture(stream, pointer)
        Raw.fastattn_graph_destroy(pointer[])
        rethrow()
    finally
        stream.captured[] = nothing
    end
    check(Raw.fastattn_stream_end_capture(stream, pointer))
    arrays = Any[root for call in captured for root in call.roots]
    return Graph(Handle(pointer[], Raw.fastattn_graph_destroy), stream, arrays)
end

"Runs a graph's calls on the stream that captured them."
function launch(graph::Graph)
    call = Call("launch", graph.stream, [])
    foreach(array -> claim(call, "an array of the graph", array), graph.arrays)
    return GC.@preserve graph check(Raw.fastattn_graph_launch(graph))
end
