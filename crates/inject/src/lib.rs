//! What is sent: material, objectives, candidates and their rendering. Pure and seeded.

pub mod candidate;
pub mod form;
pub mod material;
pub mod objective;
pub mod profile;
pub mod safety;
pub mod shard;
pub mod trial;
