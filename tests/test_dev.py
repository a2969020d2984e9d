"""dev.py's set-up, against stub system commands that record their arguments."""

import io
import os
import re
import tomllib

import pytest

import dev

INSTALLED_PACKAGES = "installed libgl1 \ninstalled libglib2.0-0t64 libglib2.0-0 (= 2.84)\nconfig-files libegl1 \n"
INSTALL_ARGUMENTS = "apt-get install --yes --no-install-recommends libegl1"


@pytest.fixture
def read_command_log(tmp_path, monkeypatch):
    """Put only stubs on PATH, and return a function that lists the logged command lines."""
    if os.name == "nt":
        pytest.skip("needs a POSIX shell")
    log_path = tmp_path / "commands.log"
    log_path.touch()
    scripts = {name: f'echo {name} "$@" >> "{log_path}"' for name in ("sudo", "env", "apt-get")}
    scripts["dpkg-query"] = f"printf '{INSTALLED_PACKAGES}'"
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    return lambda: log_path.read_text().splitlines()


def simulate_user(monkeypatch, user_id, typed_text="", is_terminal=True):
    stdin = io.StringIO(typed_text)
    stdin.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stdin", stdin)
    monkeypatch.setattr(os, "geteuid", lambda: user_id)
    return stdin


def test_find_missing_debian_packages_accepts_provided_names(read_command_log):
    assert dev.find_missing_debian_packages(["libgl1", "libglib2.0-0", "libegl1"]) == ["libegl1"]


def test_install_debian_packages_skips_apt_when_all_are_installed(read_command_log):
    assert dev.install_debian_packages(["libgl1"])
    assert read_command_log() == []


def test_install_debian_packages_as_root_omits_sudo(read_command_log, monkeypatch):
    simulate_user(monkeypatch, user_id=0)
    assert dev.install_debian_packages(["libgl1", "libegl1"])
    assert read_command_log()[-1] == f"env DEBIAN_FRONTEND=noninteractive {INSTALL_ARGUMENTS}"


def test_install_debian_packages_uses_sudo_after_consent(read_command_log, monkeypatch):
    simulate_user(monkeypatch, user_id=1000, typed_text="y\n")
    assert dev.install_debian_packages(["libegl1"])
    assert read_command_log()[-1] == f"sudo env DEBIAN_FRONTEND=noninteractive {INSTALL_ARGUMENTS}"


@pytest.mark.parametrize("typed_text", ["n\n", "\n", ""])
def test_install_debian_packages_without_consent_only_prints_command(read_command_log, monkeypatch, capfd, typed_text):
    simulate_user(monkeypatch, user_id=1000, typed_text=typed_text)
    assert not dev.install_debian_packages(["libegl1"])
    assert read_command_log() == []
    assert INSTALL_ARGUMENTS in capfd.readouterr().err


def test_install_debian_packages_leaves_piped_input_unread(read_command_log, monkeypatch):
    stdin = simulate_user(monkeypatch, user_id=1000, typed_text="y\n", is_terminal=False)
    assert not dev.install_debian_packages(["libegl1"])
    assert stdin.read() == "y\n"


def test_constraints_pin_every_direct_dependency():
    project = tomllib.loads(dev.PYPROJECT_PATH.read_text("utf-8"))["project"]
    extras = [items for extra, items in project["optional-dependencies"].items() if extra != "benchmark"]
    required_names = {
        re.match(r"[\w-]+", item)[0].lower() for items in (project["dependencies"], *extras) for item in items
    }
    pinned_names = set(re.findall(r"^([\w-]+)==", dev.CONSTRAINTS_PATH.read_text(), re.MULTILINE))
    assert required_names - pinned_names == set()
