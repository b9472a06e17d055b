use crate::{Dtype, sys};

/// The bits of an IEEE half-precision number. [`crate::Stream::copy`] converts to and from `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F16(pub u16);

/// The bits of a bfloat16 number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Bf16(pub u16);

/// The bits of an E4M3 number, for paged caches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F8E4M3(pub u8);

/// A type that a slice may hold to be a tensor. Masks are `u8`.
///
/// # Safety
///
/// The type has `DTYPE`'s size and no padding, and every bit pattern is a valid value.
pub unsafe trait Element: Copy + Default {
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {
        $(unsafe impl Element for $type {
            const DTYPE: Dtype = Dtype::$dtype;
        })*
    };
}

elements!(F8E4M3 => FLOAT8_E4M3, F16 => FLOAT16, Bf16 => BFLOAT16, f32 => FLOAT32, f64 => FLOAT64);
elements!(i8 => INT8, i16 => INT16, i32 => INT32, i64 => INT64);
elements!(u8 => UINT8, u16 => UINT16, u32 => UINT32, u64 => UINT64);

impl Dtype {
    /// The bytes of one element, or 0 for an absent or unknown type.
    pub fn size(self) -> usize {
        unsafe { sys::fastattn_dtype_size(self.0) as usize }
    }
}
