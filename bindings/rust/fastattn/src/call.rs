//! What the generated code needs to turn its structs into C's, with the checks that C cannot make.

use std::any::Any;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};
use std::rc::Rc;

use crate::error::refusal;
use crate::{Dtype, Error, Result, Stream, Tensor, TensorMut, View, sys};

pub(crate) trait Lower {
    type Raw: 'static;

    /// The result may point into `call`, and into the memory that `self` borrows.
    fn lower(&self, call: &mut Call) -> Result<Self::Raw>;
}

/// One C call in the making. Without a stream it is a query, or works on the host alone.
pub(crate) struct Call<'a> {
    name: &'static str,
    stream: Option<&'a Stream>,
    // Moving a Box would invalidate the pointers into it; moving an Rc does not.
    nested: Vec<Rc<dyn Any>>,
}

impl<'a> Call<'a> {
    pub fn new(name: &'static str, stream: Option<&'a Stream>) -> Self {
        Self { name, stream, nested: Vec::new() }
    }

    fn refuse(&self, field: &str, rule: &str) -> Error {
        refusal(format!("{}: {field} {rule}", self.name))
    }

    pub fn tensor<const MUTABLE: bool>(
        &self,
        field: &str,
        view: View<MUTABLE>,
    ) -> Result<sys::fastattn_tensor> {
        match (view.stream, self.stream) {
            (Some(home), Some(stream)) if home.as_raw() != stream.as_raw() => {
                Err(self.refuse(field, "is a buffer of another stream: see Buffer::move_to"))
            }
            _ => Ok(view.raw),
        }
    }

    /// A view that C takes as a bare address, and so cannot check.
    fn address<const MUTABLE: bool>(
        &self,
        field: &str,
        view: View<MUTABLE>,
    ) -> Result<(*mut c_void, u64)> {
        let raw = self.tensor(field, view)?;
        let (given, wanted) = (view.device(), self.stream.map(|s| s.context().device()));
        if let Some(wanted) = wanted.filter(|&wanted| wanted != given) {
            let rule = format!("is on {given:?}, but the stream is on {wanted:?}");
            return Err(self.refuse(field, &rule));
        }
        match view.contiguous_bytes() {
            Some(bytes) => Ok((raw.data, bytes as u64)),
            None => Err(self.refuse(field, "must be contiguous and row-major")),
        }
    }

    /// A workspace or a saved buffer, and its bytes.
    pub fn memory(&self, field: &str, view: TensorMut) -> Result<(*mut c_void, u64)> {
        match view.dtype() {
            Dtype::ABSENT => Ok((null_mut(), 0)),
            _ => self.address(field, view),
        }
    }

    pub fn number(&self, field: &str, view: Tensor) -> Result<*const u64> {
        match (view.dtype(), view.contiguous_bytes()) {
            (Dtype::ABSENT, _) => Ok(null()),
            (Dtype::UINT64 | Dtype::INT64, Some(8)) => Ok(self.address(field, view)?.0.cast()),
            (dtype, _) => {
                let shape = view.shape();
                let rule = format!("is {dtype:?} {shape:?}, but must be one 64-bit integer");
                Err(self.refuse(field, &rule))
            }
        }
    }

    pub fn pointer<T: Lower>(&mut self, given: Option<&T>) -> Result<*const T::Raw> {
        let Some(given) = given else {
            return Ok(null());
        };
        let raw = Rc::new(given.lower(self)?);
        self.nested.push(raw.clone());
        Ok(Rc::as_ptr(&raw))
    }
}

/// `text` is a C string that the library never frees.
pub(crate) unsafe fn static_text(text: *const c_char) -> &'static str {
    unsafe { CStr::from_ptr(text) }.to_str().unwrap_or_default()
}

/// A later library may give values that this crate does not know, which a Rust enum cannot hold.
macro_rules! open_enum {
    ($name:ident($raw:ident) { $($variant:ident = $constant:ident,)* }) => {
        #[doc = concat!("`", stringify!($raw), "`.")]
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct $name(pub sys::$raw);

        impl $name {
            $(pub const $variant: Self = Self(sys::$constant);)*
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                match *self {
                    $(Self::$variant => formatter.write_str(stringify!($variant)),)*
                    Self(other) => write!(formatter, "{}({other})", stringify!($name)),
                }
            }
        }
    };
}
pub(crate) use open_enum;
