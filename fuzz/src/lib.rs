//! Checks that several fuzz targets share. Each panics when its property does not hold.

pub mod link;
pub mod writers;
