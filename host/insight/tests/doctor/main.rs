//! The monitor and the doctor, on real engines in simulated time.

mod causes;
mod figures;
mod ward;
