"""The commands with what Windows lacks taken away. This is no test on Windows itself."""

import json
import subprocess
import sys

import pytest

WITHOUT_UNIX = """
import builtins, json, os, signal, sys

OWN = "fedwild", "fedwild_cli", "server_app", "client_app", "strategies", "models"
UNIX = "fcntl", "resource", "pwd", "grp", "termios", "pty", "tty"
plain_import, plain_open = builtins.__import__, os.open

def is_own():  # Libraries choose by sys.platform, and so keep what they need.
    return sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] in OWN

def import_(name, *arguments, **options):
    if name in UNIX and is_own():
        raise ModuleNotFoundError(name)
    return plain_import(name, *arguments, **options)

def open_(path, *arguments, **options):
    if is_own() and os.path.isdir(path):
        raise PermissionError(path)
    return plain_open(path, *arguments, **options)

def hide(module, names):
    hidden = {name: vars(module).pop(name) for name in names.split() if name in vars(module)}

    def attribute(name):
        if name not in hidden or is_own():
            raise AttributeError(name)
        return hidden[name]

    module.__getattr__ = attribute

builtins.__import__, os.open = import_, open_
hide(os, "fork getuid geteuid getgid chown fchmod killpg setsid sched_getaffinity sysconf statvfs "
     "uname pread O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_CLOEXEC")
hide(signal, "SIGKILL SIGHUP SIGPIPE SIGALRM SIGUSR1 alarm pthread_sigmask")

from fedwild_cli.main import main

for arguments in json.loads(sys.argv[1]):
    sys.argv = ["fedwild", *arguments]
    try:
        main()
    except SystemExit as ended:
        assert not ended.code, arguments
"""


@pytest.mark.drill
def test_a_model_is_trained_used_and_exported(small_overrides, stripes, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDWILD_CACHE", str(tmp_path / "cache"))
    run, unseen = tmp_path / "run", stripes / "zoo"
    commands = [
        ["inspect", stripes],
        ["run", *small_overrides("recipe=fedavg", "rounds=1", "workers=1"), "--out", run],
        ["predict", run, unseen / "down", "--out", tmp_path / "said"],
        ["evaluate", run, unseen],
        ["report", run],
        ["export", run, "--out", tmp_path / "exported"],
        ["cache", "--clear"],
    ]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_UNIX, json.dumps(commands, default=str)],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads((run / "summary.json").read_text())["usage"]["peak_memory_mb"] > 100
    assert len((tmp_path / "said/predictions.jsonl").read_text().splitlines()) == 20
    assert list((tmp_path / "exported").glob("*.onnx"))
    assert not list((tmp_path / "cache").rglob("pixels.u8"))
