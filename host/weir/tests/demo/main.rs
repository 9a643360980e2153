//! `weir demo` through the binary, and the component that it carries.

mod command;
mod prebuilt;
