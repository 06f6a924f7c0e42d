//! salt-rs against real servers, real processes and Python Salt.
//!
//! A test that needs a server or Python Salt is marked `ignore`. `scripts/test` installs them and
//! runs everything.
#![allow(clippy::unwrap_used, reason = "these are tests")]

#[macro_use]
mod support;

mod clients;
mod command_line;
mod conformance;
mod consul;
mod daemon;
mod everyday;
mod faults;
mod files;
mod git;
mod group;
mod insight;
mod migrate;
mod minion;
mod mysql;
mod peers;
mod pillar;
mod postgres;
mod python_salt;
mod redis;
mod reference;
mod runners;
mod scale;
mod sealing;
mod selection;
mod settings;
mod site_python;
