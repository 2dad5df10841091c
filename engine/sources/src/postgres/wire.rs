//! Reads the parts of a message.

use super::error::{Error, Result};

/// The bytes of a message that have yet to be read.
pub(super) struct Wire<'a>(pub &'a [u8]);

impl<'a> Wire<'a> {
    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(Error::garbled)?;
        self.0 = rest;
        Ok(*bytes)
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.bytes().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.bytes().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_be_bytes)
    }

    /// Reads text that ends with a zero.
    pub fn name(&mut self) -> Result<String> {
        let name = std::ffi::CStr::from_bytes_until_nul(self.0).map_err(|_| Error::garbled())?;
        self.0 = &self.0[name.count_bytes() + 1..];
        Ok(name.to_string_lossy().into())
    }

    /// Reads text that follows its length. A negative length stands for a null.
    pub fn cell(&mut self) -> Result<Option<&'a str>> {
        let Ok(length) = usize::try_from(self.u32()?.cast_signed()) else { return Ok(None) };
        let bytes = self.0.split_off(..length).ok_or_else(Error::garbled)?;
        str::from_utf8(bytes).map(Some).map_err(|_| Error::garbled())
    }
}
