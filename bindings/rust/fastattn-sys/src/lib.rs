//! The C interface of libfastattn under its own names. The headers are its documentation.
//!
//! A struct's `Default` is all zeros, with `struct_size` filled in.
//!
//! The first call loads the library, and ends the process with a message if it cannot. Call
//! [`load()`] first to handle that failure.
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

/// Defines each C function as one that calls the loaded library's.
macro_rules! functions {
    ($(pub fn $name:ident($($parameter:ident: $type:ty),* $(,)?) -> $result:ty;)*) => {
        pub(crate) const NAMES: &[&str] = &[$(stringify!($name)),*];

        enum Index {
            $($name),*
        }

        $(
            /// # Safety
            ///
            /// The arguments keep the rules of the C header.
            #[inline]
            pub unsafe extern "C" fn $name($($parameter: $type),*) -> $result {
                let address = crate::load::address(Index::$name as usize);
                // SAFETY: the library is of this major version, so the function has this type.
                let function: unsafe extern "C" fn($($type),*) -> $result =
                    unsafe { core::mem::transmute(address) };
                unsafe { function($($parameter),*) }
            }
        )*
    };
}

#[rustfmt::skip]
mod generated;
mod library;
mod load;

pub use generated::*;
pub use load::load;
