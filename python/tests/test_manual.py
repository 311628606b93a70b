"""The manual: its examples run as they stand, and its links lead somewhere."""

from __future__ import annotations

import os
import re
from pathlib import Path

import pytest
from jobs import EXAMPLES, PROGRAM, run, script
from test_gpu import stand_in

ROOT = EXAMPLES.parent
PAGES = [ROOT / "README.md", EXAMPLES / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# What a page's examples take for granted.
GIVEN = {
    ("rust", "launchers.md", 0): "let (rank, size) = (0, 1);",
    ("rust", "launchers.md", 1): """
        struct Communicator(World);
        impl Communicator {
            fn all_gather(&self, own: &[u8], all: &mut [u8]) -> Result<()> {
                self.0.run(Collective::AllGather { counts: None }, own, all).map(drop)
            }
        }
        let communicator = Communicator(World::from_env()?);
        let (rank, size) = (communicator.0.rank(), communicator.0.size());
    """,
    ("rust", "streams.md", 0): """
        #[link(name = "libcuda.so.1", modifiers = "+verbatim")]
        unsafe extern "C" {
            safe fn cuInit(flags: u32) -> u32;
            safe fn cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) -> u32;
            safe fn cuCtxSetCurrent(context: usize) -> u32;
            safe fn cuMemAlloc_v2(address: &mut u64, len: usize) -> u32;
            safe fn cuStreamSynchronize(stream: usize) -> u32;
        }
        let (mut context, mut address, len, stream) = (0, 0, 4096, 0);
        assert_eq!(cuInit(0) + cuDevicePrimaryCtxRetain(&mut context, 0), 0);
        assert_eq!(cuCtxSetCurrent(context) + cuMemAlloc_v2(&mut address, 3 * len), 0);
        let [halo, ghost] = [4096, 8192].map(|at| unsafe { RawBuffer::gpu(address + at, len) });
        let world = World::from_env()?;
        let [next, last] = [1 - world.rank(); 2];
        let synchronise = |stream| assert_eq!(cuStreamSynchronize(stream), 0);
    """,
    ("python", "README.md", 0): "import torch",
    ("python", "python.md", 0): "import numpy; x = numpy.ones(5)",
    ("python", "rpc.md", 1): "x, y = 1, 2",
}


def examples(language: str) -> list[object]:
    """Those in testing.md are excerpts of tests."""
    return [
        pytest.param(f"{GIVEN.get((language, page.name, at), '')}\n{code}", id=f"{page.stem}-{at}")
        for page in PAGES
        for at, code in enumerate(
            re.findall(f"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        )
        if page.name != "testing.md"
    ]


@pytest.mark.parametrize("code", examples("rust"))
def test_a_rust_example_runs(code: str, tmp_path: Path) -> None:
    built, driver = os.environ["TESTBED_BUILT"], stand_in("gpus=1")
    (source := tmp_path / "example.rs").write_text(
        f"use byway::*;\nfn main() -> Result<()> {{\n{code}\nOk(())\n}}"
    )
    options = ["--edition=2024", f"--extern=byway={built}/libbyway.rlib", "-Cstrip=debuginfo"]
    options += [f"-Ldependency={built}/deps", f"-L{driver['LD_LIBRARY_PATH']}"]
    run(["rustc", *options, str(source), f"--out-dir={tmp_path}"]).check()
    assert run([*PROGRAM, "run", "-n2", str(tmp_path / "example")], driver).check().err == ""


@pytest.mark.usefixtures("agent")
@pytest.mark.parametrize("code", examples("python"))
def test_a_python_example_runs(code: str) -> None:
    assert "byway:" not in script(code).check().err


def anchors(page: Path) -> set[str]:
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_to_a_file_and_a_heading() -> None:
    links = [
        (page.name, (page.parent / file).resolve() if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    broken = [it for it in links if not it[1].exists() or (it[2] and it[2] not in anchors(it[1]))]
    assert not broken
    assert {target for _, target, _ in links} >= set(PAGES[1:])
