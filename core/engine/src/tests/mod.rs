//! The engine with scripted sources and sinks, on a paused clock.

mod sharing;
mod simulation;
mod world;
