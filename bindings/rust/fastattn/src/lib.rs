//! Attention, softmax, transducer, delta-rule and RWKV kernels for NVIDIA GPUs and the CPU.
//!
//! [`attention()`] is the short way in. Each family's module has a `Plan` with a method for every
//! operation of its C header, which documents the shapes and rules.
//!
//! # Why this is safe, though GPU calls return before they run
//!
//! - A view borrows its memory, mutably if it may be written, and cannot reach outside it.
//! - Host memory is never in use once a call has returned: CPU operations have finished, GPU
//!   operations refuse it, and [`Stream::copy`] waits.
//! - GPU memory is only ever a [`Buffer`], which gives out no reference to its contents and waits
//!   for the device when it is dropped. Leaking one leaks the memory, and nothing worse.
//! - A buffer belongs to one stream, so the kernels that use it never race with each other.

// The generated comments hold shapes such as [B, H].
#![allow(rustdoc::broken_intra_doc_links)]

mod buffer;
mod call;
mod element;
mod error;
mod functions;
#[rustfmt::skip]
#[allow(unused_mut, unused_variables, clippy::field_reassign_with_default)]
mod generated;
mod graph;
mod handles;
mod tensor;

pub use buffer::Buffer;
pub use element::{Bf16, Element, F8E4M3, F16};
pub use error::{Error, Result};
pub use fastattn_sys as sys;
pub use functions::{AttentionOptions, attention};
pub use generated::*;
pub use graph::Graph;
pub use handles::{
    Context, ContextOptions, Device, Stream, cuda_device_count, library_path, version,
};
pub use tensor::{Tensor, TensorMut, View};

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/guide/rust.md")]
struct Manual;
