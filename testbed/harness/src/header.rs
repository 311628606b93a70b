//! Has a C++ compiler confirm what Rust declares of a C header.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

fn complaints(prelude: &str, include: &Path, conditions: &[String]) -> Option<String> {
    let mut compiler = Command::new("c++")
        .args(["-std=c++17", "-fsyntax-only", "-x", "c++", "-", "-I"])
        .arg(include)
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("starting c++");
    let asserts: String = conditions.iter().map(|it| format!("static_assert({it});\n")).collect();
    compiler.stdin.take().unwrap().write_all((prelude.to_owned() + &asserts).as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

/// Asserts that each condition holds after `prelude`, and that the compiler would have objected otherwise.
pub fn assert_all(prelude: &str, include: &Path, conditions: &[String]) {
    if let Some(complaints) = complaints(prelude, include, conditions) {
        panic!("{complaints}");
    }
    let opposite = [format!("!({})", conditions[0])];
    assert!(complaints(prelude, include, &opposite).is_some(), "the compiler accepts anything");
}

/// Spells a Rust type's pointers as C does.
pub fn c_type(rust: &str) -> String {
    let pointee = |qualifier| rust.strip_prefix('*')?.trim_start().strip_prefix(qualifier);
    match (pointee("mut"), pointee("const")) {
        (Some(pointee), _) => format!("{}*", c_type(pointee.trim_start())),
        (_, Some(pointee)) => format!("{} const*", c_type(pointee.trim_start())),
        _ => rust.to_owned(),
    }
}
