//! A secret parameter appears in nothing that is saved or printed.
