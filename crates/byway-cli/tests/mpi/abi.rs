//! The header and the library agree with MPICH's, and programs that were built elsewhere load it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use byway_harness::nvshmem::{ROOT, built};
use tempfile::{TempDir, tempdir};

use crate::assert_says;
use crate::common::{byway, finish};

const HEADER: &str = include_str!("../../../byway-mpi/include/mpi.h");
const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-Werror", "-pedantic"];

/// The folder of another MPI. Without it the test is skipped, which CI does not accept.
fn installed(name: &str) -> Option<PathBuf> {
    let folder = env::var_os("TESTBED_LAUNCHERS").map(|it| Path::new(&it).join(name));
    if folder.is_none() {
        let reason = "TESTBED_LAUNCHERS is not set; scripts/install-launchers prints its value";
        assert!(env::var_os("CI").is_none(), "{reason}");
        byway_harness::skip(reason);
    }
    folder
}

fn own_include() -> PathBuf {
    Path::new(ROOT).join("crates/byway-mpi/include")
}

fn profiled() -> PathBuf {
    Path::new(ROOT).join("testbed/mpi/apart/profiled.c")
}

/// Ends a compiler's command, and gives the program.
fn compile(compiler: &mut Command, dir: &TempDir) -> PathBuf {
    let program = dir.path().join("program");
    finish(compiler.arg("-o").arg(&program), 0);
    program
}

fn link_to(mpi: &Path, compiler: &mut Command, dir: &TempDir) -> PathBuf {
    let mpi = mpi.display();
    let flags = [format!("-I{mpi}/include"), format!("-L{mpi}/lib"), "-lmpi".into()];
    compile(compiler.args(flags).arg(format!("-Wl,-rpath,{mpi}/lib")), dir)
}

/// Each function's line, and its name without `MPI_`.
fn prototypes() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = HEADER.lines().filter(|it| it.starts_with("BYWAY_MPI("));
    lines.map(|line| (line, line.split(", ").nth(1).unwrap()))
}

#[test]
fn constants_and_layouts_are_mpichs() {
    let Some(mpich) = installed("mpich5") else { return };
    // The first four are the header's own, and the others are no numbers.
    let differs = |name: &str| {
        ["MPI_VERSION", "MPI_SUBVERSION", "MPIX_CUDA_AWARE_SUPPORT", "MPI_INCLUDED"].contains(&name)
            || name.contains('(')
            || ["DUP_FN", "_c2f", "_f2c"].iter().any(|it| name.ends_with(it))
    };
    let defined = HEADER.lines().filter_map(|it| it.strip_prefix("#define ")?.split(' ').next());
    let mut values = Vec::from_iter(defined.filter(|it| !differs(it)).map(String::from));
    assert!(values.len() > 250, "{values:?}");
    let fields = "count_lo count_hi_and_cancelled MPI_SOURCE MPI_TAG MPI_ERROR".split(' ');
    values.extend(fields.map(|it| format!("offsetof(MPI_Status, {it})")));
    let types = "Status Aint Count Offset Fint Comm Datatype Errhandler File Group Info Message Op Request Win";
    values.extend(types.split(' ').map(|it| format!("sizeof(MPI_{it})")));
    let print = |it| format!("printf(\"{it} %lld %zu\\n\", (long long)({it}), sizeof({it}));\n");
    let body: String = values.iter().map(print).collect();

    let dir = tempdir().unwrap();
    let source = dir.path().join("values.c");
    let includes = "#include <mpi.h>\n#include <stddef.h>\n#include <stdio.h>";
    fs::write(&source, format!("{includes}\nint main(void) {{\n{body}}}\n")).unwrap();
    let [ours, theirs] = [own_include(), mpich.join("include")].map(|include| {
        let program = compile(Command::new("cc").arg(&source).arg("-I").arg(include), &dir);
        finish(&mut Command::new(program), 0).stdout
    });
    assert_eq!([ours.lines().count(), theirs.lines().count()], [values.len(); 2]);
    let unequal = Vec::from_iter(ours.lines().zip(theirs.lines()).filter(|(a, b)| a != b));
    assert_eq!(unequal, []);
}

/// C lets a function or a type be declared again only as it was.
#[test]
fn prototypes_are_mpichs() {
    let Some(mpich) = installed("mpich5") else { return };
    let declare = HEADER.lines().filter(|it| it.starts_with("#define BYWAY_MPI("));
    let is_shared = |it: &&str| it.starts_with("typedef") && it.ends_with(';');
    let lines = declare.chain(HEADER.lines().filter(is_shared)).chain(prototypes().map(|it| it.0));
    let source = format!("#include <mpi.h>\n{}\n", Vec::from_iter(lines).join("\n"));
    let dir = tempdir().unwrap();
    let file = dir.path().join("again.c");
    for (extra, status) in [("", 0), ("BYWAY_MPI(int, Barrier, (long))", 1)] {
        fs::write(&file, source.clone() + extra).unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["-std=c11", "-fsyntax-only", "-I"]).arg(mpich.join("include"));
        finish(compiler.arg(&file), status);
    }
}

#[test]
fn every_function_is_exported_under_both_names() {
    let mut list = Command::new("nm");
    list.args(["-D", "--defined-only"]).arg(built().join("libbyway_mpi.so"));
    let listed = finish(&mut list, 0).stdout;
    let exported = BTreeSet::from_iter(listed.lines().filter_map(|it| it.rsplit(' ').next()));
    let left_out = HEADER.lines().filter(|it| it.starts_with("BYWAY_MPI_LEFT_OUT("));
    let left_out =
        left_out.flat_map(|it| it.split('(').skip(1)).flat_map(|it| it.split(')').next());
    let names = Vec::from_iter(prototypes().map(|it| it.1).chain(left_out));
    assert!(names.len() > 500 && names.contains(&"File_open"), "{names:?}");
    let both = names.iter().flat_map(|it| [format!("MPI_{it}"), format!("PMPI_{it}")]);
    let others = "MPIX_Query_cuda_support MPIX_Query_hip_support MPIX_Query_ze_support MPIX_GPU_query_support \
                  MPIR_Dup_fn MPI_UNWEIGHTED MPI_WEIGHTS_EMPTY MPI_F_STATUS_IGNORE MPI_F_STATUSES_IGNORE";
    let all = both.chain(others.split(' ').map(String::from));
    assert_eq!(Vec::from_iter(all.filter(|it| !exported.contains(it.as_str()))), [""; 0]);
}

#[track_caller]
fn assert_runs_on_byway(run: &mut Command) {
    let output = finish(run, 0).stdout;
    assert_says(&output, "byway: rank 0 has 1 item 1 from 1 with tag 5, sum 3, after 1 send");
    assert_says(&output, "byway: rank 1 has 1 item 0 from 0 with tag 5, sum 3, after 1 send");
}

#[test]
fn a_profiler_wraps_a_send_in_c99_and_in_cpp() {
    let dir = tempdir().unwrap();
    let flags = finish(byway("mpi-flags").env("XDG_CACHE_HOME", dir.path()), 0).stdout;
    for (compiler, language) in [("cc", ["-std=c99", "-xc"]), ("c++", ["-std=c++11", "-xc++"])] {
        let mut compiler = Command::new(compiler);
        compiler.args(language).args(STRICT).arg(profiled()).args(flags.split_whitespace());
        assert_runs_on_byway(byway("run -n 2").arg(compile(&mut compiler, &dir)));
    }
}

#[test]
fn a_program_that_was_built_on_mpich_runs_unedited() {
    let Some(mpich) = installed("mpich5") else { return };
    let dir = tempdir().unwrap();
    let program = link_to(&mpich, Command::new("cc").arg(profiled()), &dir);
    assert_runs_on_byway(byway("run --replace mpi -n 2").arg(program));
}

#[test]
fn a_program_that_was_built_on_open_mpi_is_refused() {
    let Some(open_mpi) = installed("openmpi5") else { return };
    let dir = tempdir().unwrap();
    let program = link_to(&open_mpi, Command::new("cc").arg(profiled()), &dir);
    let output = finish(byway("run --replace mpi -n 1").arg(program), 15);
    output.assert_said("the program was built for Open MPI, whose ABI is not MPICH's");
}
