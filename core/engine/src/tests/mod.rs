//! The engine with scripted sources and sinks, on a paused clock.

mod database;
mod feeds;
mod harness;
mod journal;
mod live;
mod mirror;
mod refusals;
mod sharing;
mod simulation;
mod slot;
mod world;
