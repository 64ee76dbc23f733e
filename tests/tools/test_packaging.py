"""What users install: the install tree, the Debian package and the wheel, each used outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
from harness import BUILD, ROOT
from mpi_harness import mpirun
from python_harness import output_of, thorough, unsanitized

pytestmark = unsanitized

TEXT = """\
%x = input : f32[2, 4]
%w = param {std = 1} : f32[4, 4]
%h = linear(%x, %w)
%y = mul(%h, %h) {stage = 1}
%loss = mean(%y)
minimize(%loss) {optimizer = "sgd", lr = 0.1}
"""
TRAIN = ["run", "p.pir", "--pp", 2, "--micro-batches", 2, "--data", "random", "--steps", 3, "--json"]
MATCHED = "13 losses, weights and outputs equal the unsplit ones; 0 differ"
EXAMPLE = ROOT / "examples" / "host_compiler"
HEADERS = sorted((ROOT / "include" / "pipesplit").glob("*.h"))


@pytest.fixture(autouse=True)
def outside(tmp_path, monkeypatch):
    """Nothing in the environment leads back to the checkout."""
    for name in ("PYTHONPATH", "PIPESPLIT_BUILD", "PIPESPLIT_MODULE_PATH", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIPESPLIT_CUDA", "OFF")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.pir").write_text(TEXT)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it was installed, since no file may depend on where it is."""
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "déjà moved")


def losses_of(*command):
    return [json.loads(line)["loss"] for line in output_of(*command, *TRAIN).splitlines()]


def check_program(program):
    expected = losses_of(BUILD / "pipesplit")
    assert len(expected) == 3 and losses_of(program) == expected
    if (BUILD / "pipesplit-mpi.so").exists() and shutil.which("mpirun"):
        lines = output_of(*mpirun(2), program, *TRAIN, "--transport", "mpi").splitlines()
        assert [json.loads(line)["loss"] for line in lines] == expected


def test_the_installed_program_trains(prefix):
    check_program(prefix / "bin" / "pipesplit")


@pytest.mark.parametrize(("ending", "flags"), [(".so", ["--dynamic"]), (".a", [])])
def test_the_libraries_export_the_headers_functions_and_nothing_else(prefix, ending, flags):
    declared = re.findall(r"PS_API [^(;]*?(ps_\w+)\(", "".join(header.read_text() for header in HEADERS))
    files = [prefix / "lib" / f"lib{name}{ending}" for name in ("pipesplit", "pipesplit-runtime")]
    exported = re.findall(r"^\w+ \w (\S+)$", output_of("nm", "-g", "--defined-only", *flags, *files), re.M)
    assert sorted(exported) == sorted(declared)


def test_the_compiler_needs_only_libc_and_cjson(prefix):
    needed = re.findall(r"NEEDED +lib(\w+)", output_of("objdump", "-p", prefix / "lib" / "libpipesplit.so"))
    assert set(needed) == {"c", "m", "cjson"}


def test_no_code_compares_the_address_of_a_dialect():
    """The runtime library has its own copy of each, so the addresses differ once it is installed."""
    sources = [
        path for folder in ("ir", "grammar", "passes", "runtime") for path in (ROOT / folder).rglob("*.[ch]")
    ]
    assert sources and not [path for path in sources if re.search(r"[=!]= *&\w+_dialect", path.read_text())]


def build_example(*settings):
    output_of("cmake", "-S", shutil.copytree(EXAMPLE, "host"), "-B", "built", "-G", "Ninja", *settings)
    output_of("cmake", "--build", "built", "--target", "host_compiler")
    assert MATCHED in output_of("built/host_compiler")


def test_find_package(prefix):
    build_example(f"-DCMAKE_PREFIX_PATH={prefix}")


@thorough
def test_fetch_content():
    build_example(f"-DPIPESPLIT_REPOSITORY=file://{ROOT}")


def flags_of(prefix, *arguments):
    environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    escaped = subprocess.check_output(["pkg-config", "--cflags", "--libs", *arguments], env=environment)
    return [os.fsdecode(word.encode("latin-1")) for word in shlex.split(escaped.decode("latin-1"))]


def test_pkg_config_links_statically(prefix):
    flags = [
        re.sub("^-l(pipesplit.*)", r"-l:lib\1.a", flag)
        for flag in flags_of(prefix, "--static", "pipesplit-runtime")
    ]
    output_of("cc", "-ffp-contract=off", *EXAMPLE.glob("*.c"), *flags, "-o", "host")
    assert MATCHED in output_of("./host") and "pipesplit" not in output_of("ldd", "host")


@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_cpp_can_call_every_function(prefix, tmp_path):
    functions = re.findall(r"PS_API [^(;]*?(ps_\w+)\(", "".join(header.read_text() for header in HEADERS))
    text = "".join(f"#include <pipesplit/{header.name}>\n" for header in HEADERS)
    text += "".join(f"auto *address_of_{name} = &{name};\n" for name in functions)
    (tmp_path / "all.cpp").write_text(text + "int main() { return *address_of_ps_version() == 0; }\n")
    flags = [*flags_of(prefix, "pipesplit-runtime"), f"-Wl,-rpath,{prefix}/lib"]
    output_of("c++", "-std=c++11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "all.cpp", *flags)
    output_of("./a.out")


def test_the_c_example_of_the_manual(prefix, tmp_path):
    page = (ROOT / "docs" / "embedding.md").read_text()
    (tmp_path / "example.c").write_text("\n".join(re.findall(r"```c\n(.*?)```", page, re.S)))
    flags = [*flags_of(prefix, "pipesplit"), f"-Wl,-rpath,{prefix}/lib"]
    output_of("cc", "-std=c11", "-Wall", "-Werror", "example.c", *flags)
    assert f"```text\n{output_of('./a.out')}```" in page


def test_the_man_page_has_every_command_and_flag(prefix):
    page = (prefix / "share" / "man" / "man1" / "pipesplit.1").read_text().replace("\\-", "-")
    commands = re.findall(r"^  ([a-z]+)  ", output_of(BUILD / "pipesplit", "--help"), re.M)
    flags = {
        flag
        for name in commands
        for flag in re.findall(r"^  (-[-\w]+)", output_of(BUILD / "pipesplit", name, "--help"), re.M)
    }
    assert len(commands) >= 8 and len(flags) > 20
    assert [name for name in commands if not re.search(rf'^\.BI? "?{name}\b', page, re.M)] == []
    assert sorted(flags - set(re.findall(r"-[-\w]+", page))) == []


@thorough
def test_the_debian_package(tmp_path):
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("*.deb")
    for needed in output_of("dpkg-deb", "--field", package, "Depends").split(","):
        assert "ok installed" in output_of("dpkg-query", "-W", "-f", "${Status}", needed.split()[0])
    output_of("dpkg-deb", "--extract", package, "root")
    check_program(tmp_path / "root" / "usr" / "bin" / "pipesplit")
    build_example(f"-DCMAKE_PREFIX_PATH={tmp_path}/root/usr")


def check_pip_install(folder, what):
    output_of(sys.executable, "-m", "venv", folder)
    output_of(folder / "bin" / "pip", "install", "-q", what)
    check_program(folder / "bin" / "pipesplit")
    script = "import pipesplit as p; print(p.run(p.split('p.pir', 2, 2), 'random', steps=3).losses)"
    losses = json.loads(output_of(folder / "bin" / "python", "-c", script))
    assert losses == pytest.approx(losses_of(BUILD / "pipesplit"), rel=1e-8)


@thorough
def test_the_wheel(tmp_path):
    output_of(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"pipesplit/py.typed", "pipesplit/native/share/pipesplit/plan.schema.json"} <= set(
            archive.namelist()
        )
    check_pip_install(tmp_path / "venv", wheel)


@thorough
def test_pip_installs_from_git(tmp_path):
    check_pip_install(tmp_path / "venv", f"git+file://{ROOT}")
