//! The harness's own failures never count against the system.
