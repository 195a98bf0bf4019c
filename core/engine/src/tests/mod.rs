//! The engine with scripted sources and sinks, on a paused clock.

mod feeds;
mod harness;
mod journal;
mod refusals;
mod sharing;
mod simulation;
mod slot;
mod world;
