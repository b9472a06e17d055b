//! The C interface of libfastattn under its own names. The headers are its documentation.
//!
//! A struct's `Default` is all zeros, with `struct_size` filled in.
#![no_std]
#![allow(non_camel_case_types)]

macro_rules! zero_default {
    ($name:ident, $size:literal $(, $size_field:ident)?) => {
        const _: () = assert!(size_of::<$name>() == $size, "the layout differs from the header's");

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: the fields are numbers and raw pointers.
                Self { $($size_field: $size,)? ..unsafe { core::mem::zeroed() } }
            }
        }
    };
}

#[rustfmt::skip]
mod generated;

pub use generated::*;
