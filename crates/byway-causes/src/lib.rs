//! The catalogue of reasons why a path fails.
