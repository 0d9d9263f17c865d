"""Real Windows Python, triton-windows and ptxas.exe under Wine. Only the driver is a stand-in."""

import json
import os
import re
import shutil
import subprocess

import lab
import pytest
import wine
from machine import BUILD, codes, cured, finding
from wine import as_windows

from tcprov.cli import shells

pytestmark = pytest.mark.windows
slow = pytest.mark.slow
TRITONS = pytest.mark.parametrize(
    "triton", [pytest.param("3.2", marks=slow), "3.5", pytest.param("3.8", marks=slow)]
)
COMPILE = "import witness; print(witness.check({}))"
AWKWARD = "a \"b\" 'c' %PATH% ^&|<>(x) $env:PATH `n é;{}"


@pytest.fixture
def pc(tmp_path, index):
    yield wine.Windows(tmp_path, index)
    shutil.rmtree(tmp_path, ignore_errors=True)


@TRITONS
def test_an_embedded_python_gets_its_headers(pc, triton):
    pc.install(triton, is_embedded=True)
    pc.add_gpus(86)
    report = cured(pc, "python-headers-missing", "'Python.h' not found")
    assert report["env"]["CPATH"].startswith(as_windows(pc.cache)) and not report["is_cold"]
    assert not [path for path in pc.cache.rglob("*") if path.is_symlink()]


@slow
@pytest.mark.parametrize("triton", list(wine.TRITONS))
def test_a_healthy_pc_is_left_alone_and_a_stale_cc_is_replaced(pc, triton):
    pc.install(triton)
    pc.add_gpus(86)
    report = pc.ensure()
    assert (report["status"], report["env"], codes(report)) == ("ready", {}, [])
    pc.env["CC"] = r"C:\Program Files\Microsoft Visual Studio\2019\cl.exe"
    assert cured(pc, "compiler-missing", "FileNotFoundError")["env"]["CC"].endswith("tcc.exe")


@slow
def test_a_stale_cuda_path_is_passed_over_and_left_as_it_is(pc):
    """The toolkit is a stand-in, whose import library lacks the driver's functions."""
    pc.install("3.5")
    pc.add_gpus(86)
    for name in ("bin/ptxas.exe", "include/cuda.h", "lib/x64/cuda.lib", "lib/x64/cuda.def"):
        (pc.folder / "v10" / name).parent.mkdir(parents=True, exist_ok=True)
        (pc.folder / "v10" / name).write_text("LIBRARY nvcuda.dll\nEXPORTS\ncuInit\n")
    pc.env["CUDA_PATH"] = as_windows(pc.folder / "v10")
    assert "CUDA_PATH" not in cured(pc, "cuda-path-stale", "undefined symbol")["env"]


@pytest.mark.parametrize(
    ("triton", "gpu", "variable", "error"),
    [
        ("3.5", 103, "TRITON_PTXAS.EXE_PATH", "sm_103a"),
        pytest.param("3.8", 110, "TRITON_PTXAS.EXE_PATH", "sm_110a", marks=slow),
        pytest.param("3.2", 90, "TRITON_PTXAS_PATH", "sm_90a", marks=slow),
    ],
)
def test_a_ptxas_that_fits_by_every_way_in(pc, triton, gpu, variable, error):
    pc.install(triton)
    pc.add_gpus(gpu)
    if triton == "3.2":
        pc.env[variable] = pc.tcprov("install", "ptxas==11.7").stdout.strip()
    failure = pc.program(COMPILE.format(gpu), code=None)
    assert failure.returncode and error in failure.stdout + failure.stderr
    plan = pc.ensure(command="doctor", code=1)
    assert "ptxas-too-old-for-gpu" in codes(plan, "error")
    used = pc.tcprov("run", "--", as_windows(pc.python), "program.py").stdout.strip()
    assert used.endswith("ptxas.exe") and pc.ensure()["env"][variable] == used

    script = pc.start(pc.python, "-m", "tcprov", "env", "--shell", "cmd").stdout.buffer.read()
    (pc.folder / "launch.bat").write_bytes(script + b"@python\\python.exe program.py\r\n")
    assert pc.run("cmd", "/c", "launch.bat").stdout.strip() == used
    pc.tcprov("hook", "install")
    assert pc.program(COMPILE.format(gpu)).stdout.strip() == used


@slow
def test_the_hook_the_air_gap_and_the_cache_on_an_embedded_python(pc, machine):
    pc.install("3.5", is_embedded=True)
    pc.add_gpus(103)
    machine.env["TCPROV_CONDA_CHANNEL"] = machine.index.channel
    headers = f"python-headers=={wine.PYTHON}"
    machine.tcprov("download", "--platform", "windows", "--dest", pc.folder / "usb", headers)
    pc.tcprov("download", "--dest", "usb", "ptxas==12.9")
    pc.env.update(TCPROV_OFFLINE="1", TCPROV_FIND_LINKS="usb")
    pc.tcprov("hook", "install")
    assert "It works." in pc.tcprov("hook", "status").stdout
    assert "ptxas-12.9" in pc.program(f"{COMPILE.format(103)}; {BUILD}").stdout
    assert pc.tcprov("run", "--", "cmd", "/c", "exit 7", code=7)
    pc.tcprov("cache", "prune")
    assert "ptxas-12.9" in pc.tcprov("cache", "list").stdout
    pc.tcprov("cache", "clean")
    assert not list(pc.cache.rglob("*.exe"))


@slow
@pytest.mark.parametrize("fault", ["too long", "no folder", "not ASCII"])
def test_a_cache_folder_that_cannot_serve_is_left(pc, fault):
    """Wine has no limit on paths, so the program itself holds to that of Windows."""
    pc.install("3.5")
    pc.add_gpus(86)
    source = """
import sys
def limit(event, arguments):
    if event in ("open", "os.mkdir") and len(str(arguments[0])) > 259:
        raise FileNotFoundError("the path is too long")
sys.addaudithook(limit)
import os, witness
witness.check(86, cache=os.environ["TRITON_CACHE_DIR"])"""
    pc.env["TRITON_CACHE_DIR"], error = {
        "too long": ("C:\\" + "long\\" * 35, "too long"),
        "no folder": (r"C:\windows\win.ini\cache", "WinError"),
        "not ASCII": ("C:\\José", "UnicodeDecodeError"),
    }[fault]
    report = cured(
        pc, "folder-unusable", error, source, cause=False if fault == "too long" else None
    )
    assert report["env"]["TRITON_CACHE_DIR"].endswith("\\.tcprov\\triton")


@slow
def test_what_is_linuxs_alone_says_so(pc):
    pc.install("3.2")
    pc.add_gpus(120)
    report = pc.ensure("--nvcc", "--compat", "13.2")
    said = [f["message"] for f in report["findings"] if f["code"] == "linux-only"]
    assert len(said) == 3 and report["status"] == "unusable"
    assert "on Linux only" in pc.tcprov("install", "c++", code=2).stderr


@slow
def test_an_old_visual_cxx_runtime_is_named(pc):
    pc.install("3.5")
    pc.add_gpus(86)
    (pc.root / "msvcp140.dll").unlink()
    shutil.copy(wine.old_runtime(), pc.root)
    said = finding(pc.ensure(), "vc-runtime-old")
    assert "msvcp140.dll is 14.29" in said and "winget install Microsoft.VCRedist" in said


@slow
@pytest.mark.parametrize(("triton", "code"), [(None, "triton-missing"), ("3.5", "triton-mismatch")])
def test_the_commands_for_the_right_packages(pc, triton, code):
    pc.install(triton, "2.14.1")
    pc.add_gpus(86)
    python = f'"{as_windows(pc.python)}"'
    said = finding(pc.ensure(command="doctor", code=1), "torch-cpu-only")
    assert f"{python} -m uv pip install --force-reinstall torch --torch-backend=cu130" in said
    report = pc.ensure("--arch", "RTX 3090", command="doctor")
    assert f"{python} -m pip install triton-windows==3.8.*" in finding(report, code)


@slow
def test_a_graph_that_needs_cl_falls_back_with_the_same_gradients(pc):
    pc.install(torch="2.14.1", is_embedded=True)
    source = """
        import sys, torch
        if sys.argv[1:]:
            import tcprov; tcprov.activate()
        model, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()), torch.ones(2, 4)
        results = []
        for form in (model, torch.compile(model)):
            y = form(x).sum()
            results.append((y, *torch.autograd.grad(y, list(model.parameters()))))
        torch.testing.assert_close(*results)
    """
    assert "cl is not found" in pc.program(source, fails_with="cxx-missing").stderr
    assert "winget install Microsoft.VisualStudio" in pc.program(source, "guarded").stderr


@slow
def test_a_child_that_hangs_is_killed_with_its_own_children(pc):
    pc.install()
    source = """
        import os, sys, time
        from tcprov.process.children import Child
        beat = "import time\\nwhile True: print(file=open('beat', 'a')); time.sleep(0.1)"
        parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {beat!r}])"
        print(Child([sys.executable, "-c", parent], os.environ, ".", 8).result().stopped)
        time.sleep(1)
        size = os.path.getsize("beat")
        time.sleep(1)
        print(size == os.path.getsize("beat"))
    """
    assert pc.program(source).stdout.split() == ["timeout", "True"]


@slow
def test_programs_that_start_together_share_one_download(pc):
    pc.install("3.5")
    pc.add_gpus(103)
    ranks = [pc.start(pc.python, "-m", "tcprov", "ensure", "--strict") for _ in range(3)]
    said = "".join(rank.communicate(timeout=600)[1] for rank in ranks)
    assert [rank.returncode for rank in ranks] == [0] * 3 and said.count("Downloading") == 1


def test_values_stay_text_in_cmd(pc):
    pc.install()
    source = f"""
        import os, subprocess, sys
        from tcprov.cli import shells
        script = shells.script("cmd", {{"A.B": {AWKWARD!a}, "GONE": None}})
        open("show.py", "w").write("import json, os; print(json.dumps(dict(os.environ)))")
        open("a.bat", "wb").write(script + b"@python\\\\python.exe show.py")
        subprocess.run(["cmd", "/c", "a.bat"])
    """
    seen = json.loads(pc.program(source, env={"GONE": "here"}).stdout)
    assert seen["A.B"] == AWKWARD and "GONE" not in seen


@slow
def test_values_stay_text_in_powershell():
    """PowerShell's own build for Linux."""
    value = AWKWARD + "\u2019; exit 3; '\U0001f600"
    script = shells.script("powershell", {"A.B": value, "GONE": None}).decode("ascii")
    pwsh = lab.conda_tool("powershell", "powershell")
    env = {**os.environ, "GONE": "here", "DOTNET_ROOT": str(pwsh / "lib/dotnet"), "LANG": "C.UTF-8"}
    command = [pwsh / "bin/pwsh", "-NoProfile", "-Command", f"{script}; /usr/bin/env"]
    env["PATH"] = f"{pwsh}/bin:{pwsh}/lib/dotnet:{env['PATH']}"
    lines = subprocess.check_output(command, env=env, encoding="utf-8").splitlines()
    assert f"A.B={value}" in lines and not [line for line in lines if line.startswith("GONE")]


@slow
def test_the_guides_commands_for_portable_comfyui(pc):
    pc.install("3.5", is_embedded=True, with_tcprov=False)
    pc.add_gpus(103)
    lab.call(lab.program("git"), "clone", "-q", lab.ROOT, pc.folder / "tcprov")
    pc.env.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=wine.as_windows(wine.wheels_for_pip()))
    del pc.env["TCPROV_NO_PERSIST"]
    program = f"{COMPILE.format(103)}; {BUILD}"
    pc.program(program, fails_with="ptxas-too-old-for-gpu")
    guide = (lab.ROOT / "docs/guide/windows.md").read_text()
    commands = re.findall(r"^python_embeded\\python.exe (.*)", guide, re.M)
    for command in commands:
        pc.run(pc.python, *command.split())
    assert "ptxas-12.9" in pc.program(program).stdout
