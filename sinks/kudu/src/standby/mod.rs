//! Protects the data of a primary and of its standby when one Kudu table mirrors another.

pub(crate) mod role;
pub(crate) mod watermark;
