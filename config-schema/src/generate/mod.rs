//! What is made from a [`Catalog`](crate::Catalog) alone.

mod json_schema;
pub mod reference;
mod starter;
mod yaml;

pub use self::{
    json_schema::{Extent, json_schema},
    starter::starter_config,
    yaml::yaml_value,
};
