use std::ffi::CStr;
use std::fmt;

use crate::call::static_text;
use crate::{Status, sys};

/// A failed call. The message names the operation, the argument and the rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub status: Status,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl Status {
    /// The C name, such as `FASTATTN_ERROR_BAD_DATA`.
    pub fn name(self) -> &'static str {
        unsafe { static_text(sys::fastattn_status_name(self.0)) }
    }
}

/// Takes the status of the C call that this thread has just made.
pub(crate) fn check(status: sys::fastattn_status) -> Result<()> {
    if status == sys::FASTATTN_SUCCESS {
        return Ok(());
    }
    // SAFETY: the text lasts until this thread's next failure.
    let message = unsafe { CStr::from_ptr(sys::fastattn_last_error()) };
    Err(Error { status: Status(status), message: message.to_string_lossy().into_owned() })
}

pub(crate) fn refusal(message: String) -> Error {
    Error { status: Status::INVALID_ARGUMENT, message }
}
