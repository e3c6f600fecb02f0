//! No command overwrites or removes a file that dethrone did not write.
