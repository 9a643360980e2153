//! `weir demo` through the binary, and the components that the binary carries.

mod builtin_handlers;
mod builtin_policies;
mod command;
