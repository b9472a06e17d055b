//! Contexts and streams. The C handles are thread-safe, and clones share one.

use std::ffi::{CStr, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use crate::call::Call;
use crate::error::check;
use crate::{Backend, DeviceKind, Error, Result, Status, Tensor, TensorMut, sys};

/// The file that the library was loaded from.
///
/// If there is none to load, this fails, and so does making a context or a view. A function that
/// cannot fail, such as [`version()`], then ends the process.
pub fn library_path() -> Result<&'static Path> {
    sys::load().map_err(|message| Error { status: Status::UNSUPPORTED, message: message.into() })
}

/// The loaded library's major, minor and patch numbers.
pub fn version() -> (i32, i32, i32) {
    let number = unsafe { sys::fastattn_version() };
    (number / 10000, number / 100 % 100, number % 100)
}

/// 0 without a driver, or in a build without CUDA.
pub fn cuda_device_count() -> Result<i32> {
    library_path()?;
    let mut count = 0;
    check(unsafe { sys::fastattn_cuda_device_count(&mut count) })?;
    Ok(count)
}

/// The default is a GPU if one is usable, and otherwise the CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Device {
    pub kind: DeviceKind,
    pub ordinal: i32,
}

impl Device {
    pub const CPU: Self = Self { kind: DeviceKind::CPU, ordinal: 0 };

    pub const fn cuda(ordinal: i32) -> Self {
        let kind = DeviceKind::CUDA;
        Self { kind, ordinal }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ContextOptions {
    pub device: Device,
    /// No higher backend is used.
    pub max_backend: Backend,
    /// 0: one for each core that the process may use.
    pub cpu_threads: i32,
}

/// Destroys a C handle when it is dropped.
#[derive(Debug)]
pub(crate) struct Handle<T> {
    pub raw: *mut T,
    pub destroy: unsafe extern "C" fn(*mut T) -> sys::fastattn_status,
}

// SAFETY: every C function is thread-safe.
unsafe impl<T> Send for Handle<T> {}
unsafe impl<T> Sync for Handle<T> {}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        unsafe { (self.destroy)(self.raw) };
    }
}

/// One device.
#[derive(Clone, Debug)]
pub struct Context {
    handle: Arc<Handle<sys::fastattn_context_opaque>>,
    device: Device,
}

impl Context {
    pub fn new(device: Device) -> Result<Self> {
        Self::with_options(&ContextOptions { device, ..Default::default() })
    }

    pub fn with_options(options: &ContextOptions) -> Result<Self> {
        library_path()?;
        let desc = sys::fastattn_context_desc {
            device_kind: options.device.kind.0,
            device_ordinal: options.device.ordinal,
            max_backend: options.max_backend.0,
            cpu_threads: options.cpu_threads,
            ..Default::default()
        };
        let mut raw = null_mut();
        check(unsafe { sys::fastattn_context_create(&desc, &mut raw) })?;
        let destroy = sys::fastattn_context_destroy;
        let handle = Arc::new(Handle { raw, destroy });
        let mut device = Device::default();
        let (kind, ordinal) = (&mut device.kind.0, &mut device.ordinal);
        check(unsafe { sys::fastattn_context_device(raw, kind, ordinal) })?;
        Ok(Self { handle, device })
    }

    /// The device that was chosen.
    pub fn device(&self) -> Device {
        self.device
    }

    /// A name such as "NVIDIA H100 80GB HBM3" or "CPU".
    pub fn device_name(&self) -> Result<String> {
        let mut name = null();
        check(unsafe { sys::fastattn_context_device_name(self.as_raw(), &mut name) })?;
        // SAFETY: the text lasts as long as the context.
        let name = unsafe { CStr::from_ptr(name) };
        Ok(name.to_string_lossy().into_owned())
    }

    /// The highest backend that the context uses.
    pub fn backend(&self) -> Result<Backend> {
        let mut backend = Backend::default();
        check(unsafe { sys::fastattn_context_backend(self.as_raw(), &mut backend.0) })?;
        Ok(backend)
    }

    /// The C handle, which lives as long as `self`.
    pub fn as_raw(&self) -> sys::fastattn_context {
        self.handle.raw
    }
}

/// An order of work on a context.
#[derive(Clone, Debug)]
pub struct Stream {
    handle: Arc<Handle<sys::fastattn_stream_opaque>>,
    context: Context,
}

impl Stream {
    pub fn new(context: &Context) -> Result<Self> {
        let mut raw = null_mut();
        check(unsafe { sys::fastattn_stream_create(context.as_raw(), &mut raw) })?;
        Ok(Self::adopt(context, raw))
    }

    /// Wraps a `cudaStream_t`. Null is the legacy default stream.
    ///
    /// # Safety
    ///
    /// `native` outlives the result, its clones and its buffers, and so do they any graph captured
    /// with them. With `cudaStreamPerThread`, they all stay on one thread.
    pub unsafe fn wrap(context: &Context, native: *mut c_void) -> Result<Self> {
        let mut raw = null_mut();
        check(unsafe { sys::fastattn_stream_wrap(context.as_raw(), native, &mut raw) })?;
        Ok(Self::adopt(context, raw))
    }

    fn adopt(context: &Context, raw: sys::fastattn_stream) -> Self {
        let destroy = sys::fastattn_stream_destroy;
        Self { handle: Arc::new(Handle { raw, destroy }), context: context.clone() }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The `cudaStream_t`; null on the CPU.
    pub fn native(&self) -> Result<*mut c_void> {
        let mut native = null_mut();
        check(unsafe { sys::fastattn_stream_native(self.as_raw(), &mut native) })?;
        Ok(native)
    }

    /// Waits for the stream's work, then does what [`Self::check`] does.
    pub fn synchronize(&self) -> Result<()> {
        check(unsafe { sys::fastattn_stream_synchronize(self.as_raw()) })
    }

    /// Returns the fault that a kernel has recorded, if any, without waiting.
    pub fn check(&self) -> Result<()> {
        check(unsafe { sys::fastattn_stream_check(self.as_raw()) })
    }

    /// Copies between tensors of one shape, converting between floating types or between integer
    /// ones. A copy to the host synchronises, so it may also return an earlier operation's fault.
    pub fn copy(&self, destination: TensorMut, source: Tensor) -> Result<()> {
        let call = Call::new("copy", Some(self));
        let to = call.tensor("destination", destination)?;
        let from = call.tensor("source", source)?;
        let copied = check(unsafe { sys::fastattn_copy(self.as_raw(), &to, &from) });
        // The borrow of a host destination ends here, even if the copy failed half way.
        match (self.context.device().kind, destination.device().kind) {
            (DeviceKind::CUDA, DeviceKind::CPU) => copied.and(self.synchronize()),
            _ => copied,
        }
    }

    /// The C handle, which lives as long as `self`.
    pub fn as_raw(&self) -> sys::fastattn_stream {
        self.handle.raw
    }
}
