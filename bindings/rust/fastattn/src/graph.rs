//! Calls that are captured once and launched many times.

use std::ptr::null_mut;

use crate::error::check;
use crate::handles::Handle;
use crate::{Result, Stream, sys};

/// Captured calls of one stream: a CUDA graph on a GPU, and a list of calls on the CPU.
#[derive(Debug)]
pub struct Graph {
    handle: Handle<sys::fastattn_graph_opaque>,
}

/// Ends a capture whose calls have failed or panicked.
struct Unfinished<'a>(&'a Stream);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        drop(Graph::end_capture(self.0));
    }
}

impl Graph {
    /// Captures, and does not run, the operations and copies that `calls` gives to `stream`.
    ///
    /// # Safety
    ///
    /// A graph outlives the borrows of its calls. So their memory lasts until the last launch, and
    /// each launch uses it as they would: nothing else holds a reference to host memory that they
    /// write, or writes what they read. During the capture no other thread uses the stream, and no
    /// buffer of it is made, read back or dropped.
    pub unsafe fn capture(stream: &Stream, calls: impl FnOnce() -> Result<()>) -> Result<Self> {
        check(unsafe { sys::fastattn_stream_begin_capture(stream.as_raw()) })?;
        let unfinished = Unfinished(stream);
        calls()?;
        std::mem::forget(unfinished);
        Self::end_capture(stream)
    }

    fn end_capture(stream: &Stream) -> Result<Self> {
        let mut raw = null_mut();
        check(unsafe { sys::fastattn_stream_end_capture(stream.as_raw(), &mut raw) })?;
        Ok(Self { handle: Handle { raw, destroy: sys::fastattn_graph_destroy } })
    }

    /// Runs the calls on their stream, with what their tensors now hold.
    pub fn launch(&self) -> Result<()> {
        check(unsafe { sys::fastattn_graph_launch(self.as_raw()) })
    }

    /// The C handle, which lives as long as `self`.
    pub fn as_raw(&self) -> sys::fastattn_graph {
        self.handle.raw
    }
}
