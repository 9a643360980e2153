//! `weir demo` through the binary, and the components that it carries.

mod command;
mod prebuilt;
mod prebuilt_shed;
