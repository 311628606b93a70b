//! Runs a test's ranks as processes, under real faults.
