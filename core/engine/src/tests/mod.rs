//! The engine with scripted sources and sinks, on a paused clock.

mod feeds;
mod sharing;
mod simulation;
mod world;
