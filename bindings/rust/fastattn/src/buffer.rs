//! Memory that is owned, on a GPU or on the host.

use crate::call::Call;
use crate::error::{check, refusal};
use crate::tensor::contiguous;
use crate::{Dtype, Element, Result, Stream, Tensor, TensorMut, View, sys};

/// A row-major tensor on a stream's device, which only that stream may use.
///
/// Dropping it waits for the device, so keep buffers across the calls of a loop.
#[derive(Debug)]
pub struct Buffer {
    raw: sys::fastattn_tensor,
    count: usize,
    stream: Stream,
}

// SAFETY: the buffer owns its memory, and lends it only through views that follow Rust's rules.
unsafe impl Send for Buffer {}
unsafe impl Sync for Buffer {}

impl Buffer {
    /// The caller writes every element before the buffer reaches a user.
    fn uninitialised(stream: &Stream, dtype: Dtype, shape: &[usize]) -> Result<Self> {
        let context = stream.context();
        let (mut raw, count) = contiguous(dtype, context.device(), shape)?;
        let bytes = count.saturating_mul(dtype.size()) as u64;
        check(unsafe { sys::fastattn_allocate(context.as_raw(), bytes, &mut raw.data) })?;
        let stream = stream.clone();
        Ok(Self { raw, count, stream })
    }

    pub fn zeros(stream: &Stream, dtype: Dtype, shape: &[usize]) -> Result<Self> {
        let mut buffer = Self::uninitialised(stream, dtype, shape)?;
        if let Some(others) = buffer.count.checked_sub(1) {
            // Only one element crosses to the device, which then repeats it.
            let mut zero = Tensor::from_slice(&[0u64], &[1])?;
            zero.raw.dtype = dtype.0;
            let all = buffer.view_mut();
            stream.copy(all.strided(0, &[1], &[1])?, zero)?;
            let repeated = all.as_input().strided(0, &[others], &[0])?;
            stream.copy(all.strided(1, &[others], &[1])?, repeated)?;
        }
        Ok(buffer)
    }

    /// A copy of `source`, converted to `dtype`.
    pub fn from_tensor(stream: &Stream, dtype: Dtype, source: Tensor) -> Result<Self> {
        let (mut raw, count) = contiguous(dtype, stream.context().device(), &source.shape())?;
        let from = Call::new("upload", Some(stream)).tensor("source", source)?;
        check(unsafe { sys::fastattn_upload(stream.as_raw(), &from, dtype.0, &mut raw) })?;
        let stream = stream.clone();
        Ok(Self { raw, count, stream })
    }

    /// A copy of the row-major `data`.
    pub fn from_slice<T: Element>(stream: &Stream, data: &[T], shape: &[usize]) -> Result<Self> {
        Self::from_tensor(stream, T::DTYPE, Tensor::from_slice(data, shape)?)
    }

    /// Waits for the stream, and gives the elements in row-major order, converted to `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let mut data = vec![T::default(); self.count];
        let host = TensorMut::from_slice(&mut data, &self.view().shape())?;
        self.stream.copy(host, self.view())?;
        Ok(data)
    }

    pub fn view(&self) -> Tensor<'_> {
        unsafe { View::new(self.raw, self.count, Some(&self.stream)) }
    }

    pub fn view_mut(&mut self) -> TensorMut<'_> {
        unsafe { View::new(self.raw, self.count, Some(&self.stream)) }
    }

    /// Waits for the buffer's stream, then hands the buffer to another of the same context.
    pub fn move_to(&mut self, stream: &Stream) -> Result<()> {
        if stream.context().as_raw() != self.stream.context().as_raw() {
            let message = "move_to: stream belongs to a context other than the buffer's";
            return Err(refusal(message.into()));
        }
        self.stream.synchronize()?;
        self.stream = stream.clone();
        Ok(())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        unsafe { sys::fastattn_free(self.stream.context().as_raw(), self.raw.data) };
    }
}
