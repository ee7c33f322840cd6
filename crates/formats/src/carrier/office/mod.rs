//! Word and Excel files, which are XML parts in a ZIP package.

pub mod docx;
mod docx_read;
mod package;
pub mod xlsx;
pub mod xlsx_host;
mod xml;

pub use self::package::Package;
