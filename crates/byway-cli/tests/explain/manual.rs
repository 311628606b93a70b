//! `docs/causes.md` is made from the catalogue. `TESTBED_REWRITE=1` brings it up to date.

use std::fmt::Write;
use std::{env, fs};

use byway_causes::Cause;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/causes.md");
const INTRODUCTION: &str = "\
# Causes

The ids that routes, [`byway doctor` and `byway explain`](doctor.md) use. This page is generated from
`crates/byway-causes/src/catalogue.rs`. *Root* includes whoever controls the container, the firmware or the network.
Most fixes follow the libraries' documentation and public reports; [these](doctor.md#what-has-been-tested) have been run.
";

#[test]
fn the_page_of_causes_is_current() {
    let mut page = INTRODUCTION.to_owned();
    for cause in Cause::ALL {
        write!(
            page,
            "\n## `{}`\n\n{}\n\nTo confirm: {}\n\n",
            cause.id(),
            cause.summary(),
            cause.test()
        )
        .unwrap();
        for fix in cause.fixes() {
            let whose = fix.library.map(|it| it.name()).or(fix.needs_root.then_some("Root"));
            let whose = whose.map(|name| format!("**{name}:** ")).unwrap_or_default();
            writeln!(page, "- {whose}{}", fix.text).unwrap();
        }
    }
    if env::var_os("TESTBED_REWRITE").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    assert!(fs::read_to_string(PAGE).unwrap() == page, "run this test with TESTBED_REWRITE=1");
}
