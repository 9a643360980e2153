//! The monitor and the doctor, on real engines in simulated time.

mod advice;
mod causes;
mod figures;
mod incidents;
mod score;
mod ward;
