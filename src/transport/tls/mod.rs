//! The client's side of TLS, which all network transports share.

mod connectors;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod keys;
mod pem;
mod refusal;
mod switch;
mod verifier;

pub use connectors::{Connectors, Issued};
pub use keys::{Tls, TlsKeys};
pub use refusal::refusal_in;
pub use switch::Switch;
