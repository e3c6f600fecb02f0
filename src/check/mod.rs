//! Pure functions from a history to verdicts, a file per property.
