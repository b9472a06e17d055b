//! Views of borrowed memory.

use std::ffi::c_void;
use std::marker::PhantomData;

use crate::error::{check, refusal};
use crate::{Device, DeviceKind, Dtype, Element, Result, Stream, library_path, sys};

/// A view that calls only read. The default is an absent tensor.
pub type Tensor<'a> = View<'a, false>;

/// A view that calls may write. The default is an absent tensor.
///
/// It holds the one mutable borrow of its memory, and is then shared as a `&Cell` is: it can be
/// copied, but it stays on its thread and never gives a reference. That is how a call works in
/// place, or writes interleaved outputs. The library refuses any other overlap.
pub type TensorMut<'a> = View<'a, true>;

/// A [`Tensor`] or a [`TensorMut`].
#[derive(Clone, Copy, Debug, Default)]
pub struct View<'a, const MUTABLE: bool> {
    // Its pointer also keeps a view from being Send or Sync.
    pub(crate) raw: sys::fastattn_tensor,
    // The elements that are borrowed, from raw.data on. Every index of the view is below this.
    capacity: usize,
    // The only stream that may use the memory, if it is a buffer's.
    pub(crate) stream: Option<&'a Stream>,
    borrow: PhantomData<&'a [u8]>,
}

/// A row-major tensor with no memory yet, and its count of elements.
pub(crate) fn contiguous(
    dtype: Dtype,
    device: Device,
    shape: &[usize],
) -> Result<(sys::fastattn_tensor, usize)> {
    library_path()?;
    let (extents, rank) = (axes("shape", shape)?, shape.len() as i32);
    let (kind, ordinal) = (device.kind.0, device.ordinal);
    let mut raw = sys::fastattn_tensor::default();
    let data = std::ptr::dangling_mut::<u64>().cast();
    check(unsafe {
        let shape = extents.as_ptr();
        sys::fastattn_tensor_contiguous(data, dtype.0, kind, ordinal, rank, shape, &mut raw)
    })?;
    Ok((raw, span(&raw)))
}

fn axes(name: &str, values: &[usize]) -> Result<[i64; sys::FASTATTN_MAX_RANK as usize]> {
    let mut result = sys::fastattn_tensor::default().shape;
    if values.len() > result.len() || values.iter().any(|&value| value > i64::MAX as usize) {
        return Err(refusal(format!(
            "{name} is {values:?}, but must have at most {} entries, each below 2^63",
            result.len()
        )));
    }
    for (entry, &value) in result.iter_mut().zip(values) {
        *entry = value as i64;
    }
    Ok(result)
}

/// The elements from the first to the last, saturating.
fn span(raw: &sys::fastattn_tensor) -> usize {
    let shape = &raw.shape[..raw.rank as usize];
    if shape.contains(&0) {
        return 0;
    }
    let reach = |(&extent, stride)| (extent as usize - 1).saturating_mul(stride as usize);
    let reaches = shape.iter().zip(raw.strides).map(reach);
    reaches.fold(1, usize::saturating_add)
}

impl<'a> Tensor<'a> {
    /// A row-major view of all of `data`.
    pub fn from_slice<T: Element>(data: &'a [T], shape: &[usize]) -> Result<Self> {
        Self::from_bits(data, T::DTYPE, shape)
    }

    /// A row-major view of all of `data`, which holds the bits of `dtype`'s elements: as numbers
    /// of their size, such as `u16` for `BFLOAT16`, or as aligned bytes.
    pub fn from_bits<T: Element>(data: &'a [T], dtype: Dtype, shape: &[usize]) -> Result<Self> {
        unsafe { Self::on_host(data.as_ptr().cast_mut(), data.len(), dtype, shape) }
    }
}

impl<'a> TensorMut<'a> {
    /// A row-major view of all of `data`.
    pub fn from_slice<T: Element>(data: &'a mut [T], shape: &[usize]) -> Result<Self> {
        Self::from_bits(data, T::DTYPE, shape)
    }

    /// As [`Tensor::from_bits`].
    pub fn from_bits<T: Element>(data: &'a mut [T], dtype: Dtype, shape: &[usize]) -> Result<Self> {
        unsafe { Self::on_host(data.as_mut_ptr(), data.len(), dtype, shape) }
    }

    /// The same view as an input.
    pub fn as_input(self) -> Tensor<'a> {
        unsafe { View::new(self.raw, self.capacity, self.stream) }
    }
}

impl<'a, const MUTABLE: bool> View<'a, MUTABLE> {
    /// The caller has borrowed `capacity` elements for `'a`, and they cover `raw`.
    pub(crate) unsafe fn new(
        raw: sys::fastattn_tensor,
        capacity: usize,
        stream: Option<&'a Stream>,
    ) -> Self {
        Self { raw, capacity, stream, borrow: PhantomData }
    }

    unsafe fn on_host<T: Element>(
        data: *mut T,
        length: usize,
        dtype: Dtype,
        shape: &[usize],
    ) -> Result<Self> {
        let (mut raw, count) = contiguous(dtype, Device::CPU, shape)?;
        let (size, given) = (dtype.size(), size_of::<T>());
        if given != size && given != 1 {
            return Err(refusal(format!(
                "data has elements of {given} bytes, but must have {dtype:?}'s {size}, or be bytes"
            )));
        }
        if count.checked_mul(size / given) != Some(length) {
            let unit = if given == size { String::new() } else { format!(" of {size} bytes") };
            return Err(refusal(format!(
                "shape {shape:?} has {count} elements{unit}, but data has {length}"
            )));
        }
        if count > 0 {
            raw.data = data.cast();
        }
        if raw.data.addr() % size != 0 {
            return Err(refusal(format!(
                "data is at {data:p}, but {dtype:?} must be aligned to {size} bytes"
            )));
        }
        Ok(unsafe { Self::new(raw, count, None) })
    }

    /// A row-major view of the memory at `address`, such as a `CUdeviceptr` of another library.
    ///
    /// # Safety
    ///
    /// The memory is on `device`, and is as [`Self::from_raw`] requires.
    pub unsafe fn from_address(
        device: Device,
        address: u64,
        dtype: Dtype,
        shape: &[usize],
    ) -> Result<Self> {
        let (mut raw, count) = contiguous(dtype, device, shape)?;
        raw.data = address as *mut c_void;
        Ok(unsafe { Self::new(raw, count, None) })
    }

    /// A view of memory from elsewhere, such as another CUDA library.
    ///
    /// # Safety
    ///
    /// `raw` keeps the rules of `core.h`. All memory from its first element to its last is
    /// initialised, and stays valid for `'a` and until the work that uses it has finished. Nothing
    /// else writes it meanwhile, nor reads it if the view is mutable.
    pub unsafe fn from_raw(raw: sys::fastattn_tensor) -> Self {
        unsafe { Self::new(raw, span(&raw), None) }
    }

    /// A view of a DLPack `DLTensor`.
    ///
    /// # Safety
    ///
    /// `dl_tensor` points to one, whose memory is as [`Self::from_raw`] requires.
    pub unsafe fn from_dlpack(dl_tensor: *const c_void) -> Result<Self> {
        library_path()?;
        let mut raw = sys::fastattn_tensor::default();
        check(unsafe { sys::fastattn_tensor_from_dlpack(dl_tensor, &mut raw) })?;
        Ok(unsafe { Self::from_raw(raw) })
    }

    /// Another view of the same memory, which starts `offset` elements after this one. Strides
    /// are in elements. A view that would leave the borrowed memory is refused.
    pub fn strided(self, offset: usize, shape: &[usize], strides: &[usize]) -> Result<Self> {
        if shape.len() != strides.len() {
            return Err(refusal(format!(
                "strides is {strides:?}, but must have an entry for each of shape {shape:?}"
            )));
        }
        let mut raw = sys::fastattn_tensor {
            shape: axes("shape", shape)?,
            strides: axes("strides", strides)?,
            rank: shape.len() as i32,
            ..self.raw
        };
        if offset.saturating_add(span(&raw)) > self.capacity {
            return Err(refusal(format!(
                "offset {offset}, shape {shape:?} and strides {strides:?} reach past the {} \
                 elements that are borrowed",
                self.capacity
            )));
        }
        raw.data = raw.data.wrapping_byte_add(offset * self.dtype().size());
        Ok(unsafe { Self::new(raw, self.capacity - offset, self.stream) })
    }

    pub fn dtype(&self) -> Dtype {
        Dtype(self.raw.dtype)
    }

    pub fn device(&self) -> Device {
        Device { kind: DeviceKind(self.raw.device_kind), ordinal: self.raw.device_ordinal }
    }

    pub fn shape(&self) -> Vec<usize> {
        let extents = &self.raw.shape[..self.raw.rank as usize];
        extents.iter().map(|&extent| extent as usize).collect()
    }

    pub fn as_raw(&self) -> sys::fastattn_tensor {
        self.raw
    }

    /// The size in bytes, if the view is row-major with no gaps.
    pub(crate) fn contiguous_bytes(&self) -> Option<usize> {
        let (packed, count) = contiguous(self.dtype(), self.device(), &self.shape()).ok()?;
        let agrees = |i: usize| packed.shape[i] <= 1 || packed.strides[i] == self.raw.strides[i];
        (count == 0 || (0..packed.rank as usize).all(agrees)).then(|| count * self.dtype().size())
    }
}
