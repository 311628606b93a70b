//! What the handles name.

pub mod annotations;
pub mod attributes;
pub mod codes;
pub mod comm;
pub mod datatype;
pub mod handler;
pub mod info;
pub mod op;
pub mod request;
pub mod table;
pub mod window;
