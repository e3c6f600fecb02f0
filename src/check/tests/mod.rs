//! The checks against their naive twins, and against cases whose verdict is known.

mod liveness;
mod measures;
mod naive;
mod safety;
mod script;
mod twins;
