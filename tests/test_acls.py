"""An access control list never lets more users read an output than its source."""

import os
import shutil
import stat
import subprocess

import pytest

from evovox.audio.writing import write_audio
from evovox.permissions import OWNER_ONLY, PUBLIC, ReadPermissions
from evovox.reports.runs import write_report
from evovox.storage import lock_file, write_bytes
from tests.support import DATA_DIRECTORY, run_cli_subprocess

pytestmark = pytest.mark.needs("setfacl", "getfacl")
GROUP_ONLY = ReadPermissions(group_id=os.getegid())


@pytest.fixture(autouse=True)
def _default_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


@pytest.fixture
def source(tmp_path):
    write_audio(tmp_path / "in/a.wav", [0.0] * 800, 8000)
    return tmp_path / "in/a.wav"


def set_acl(path, entries):
    subprocess.run(["setfacl", "-m", entries, path], check=True)


def get_acl(path):
    return subprocess.check_output(["getfacl", "-acnpE", path], text=True).split()


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("u:1234:r,g::-,o::-", OWNER_ONLY),
        ("g:1234:r,g::-,o::-", OWNER_ONLY),
        ("u:1234:-", OWNER_ONLY),
        ("u:1234:r,m::w", OWNER_ONLY),
        ("u:1234:r,o::-", GROUP_ONLY),
        ("g:1234:-", GROUP_ONLY),
        ("u:1234:rw", PUBLIC),
    ],
)
def test_source_acl_limits_read_permissions(tmp_path, source, entries, expected):
    set_acl(source, entries)
    assert ReadPermissions.from_sources([source], tmp_path / "b.wav") == expected


@pytest.mark.parametrize("entries", ["u:1234:r", "u:1234:rx,g::-,o::-"])
def test_source_directory_acl_limits_read_permissions(tmp_path, source, entries):
    set_acl(source.parent, entries)
    assert ReadPermissions.from_sources([source], tmp_path / "b.wav") == OWNER_ONLY


def test_one_source_acl_limits_permissions_of_several_sources(tmp_path, source):
    other_source = shutil.copy(source, tmp_path / "other.wav")
    set_acl(other_source, "u:1234:-")
    assert ReadPermissions.from_sources([source, other_source], tmp_path / "b.wav") == OWNER_ONLY


@pytest.mark.parametrize("permissions", [OWNER_ONLY, GROUP_ONLY])
def test_default_acl_grants_nothing_beyond_read_permissions(tmp_path, permissions):
    set_acl(tmp_path, "d:u:1234:rwx,d:g:1234:rx")
    write_bytes(tmp_path / "new/b", b"", permissions)
    for path in (tmp_path / "new", tmp_path / "new/b"):
        assert not [entry for entry in get_acl(path) if "1234" in entry]
        assert "other::---" in get_acl(path)


def test_default_acl_keeps_denying_a_group_member(tmp_path):
    set_acl(tmp_path, "d:u:1234:-,d:g::r")
    write_bytes(tmp_path / "b", b"", GROUP_ONLY)
    assert {"user:1234:---", "group::r--"} <= set(get_acl(tmp_path / "b"))


def test_default_acl_applies_to_a_public_output(tmp_path):
    set_acl(tmp_path, "d:u:1234:rw")
    write_bytes(tmp_path / "b", b"")
    assert "user:1234:rw-" in get_acl(tmp_path / "b")


@pytest.mark.parametrize("entries", ["u:1234:r,g::-,o::-", "u:1234:-", "o::-"])
def test_overwriting_keeps_the_output_acl(tmp_path, source, entries):
    set_acl(source, entries)
    expected = get_acl(source)
    set_acl(source.parent, "d:u:5678:r")
    write_bytes(source, b"")
    assert get_acl(source) == expected


def test_symbolic_link_at_output_path_does_not_share_the_source_directory(tmp_path, source):
    source.parent.chmod(0o700)
    (tmp_path / "b.wav").symlink_to(source.with_name("old.wav"))
    assert ReadPermissions.from_sources([source], tmp_path / "b.wav") == OWNER_ONLY


@pytest.mark.slow
@pytest.mark.parametrize("restricted_name", ["in", "in/a.wav"])
def test_redirected_input_keeps_its_acl_restrictions(tmp_path, source, restricted_name):
    set_acl(tmp_path / restricted_name, "u:1234:-")
    with source.open("rb") as file:
        run_cli_subprocess("expand", "-", "-o", tmp_path / "b.wav", stdin=file)
    assert get_mode(tmp_path / "b.wav") == 0o600


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        pytest.param(0o644, 0o644, marks=pytest.mark.slow),
        (0o640, 0o640),
        pytest.param(0o600, 0o600, marks=pytest.mark.slow),
    ],
)
def test_report_is_as_readable_as_its_run(tmp_path, mode, expected):
    run_directory = shutil.copytree(
        DATA_DIRECTORY / "formats/1/search", tmp_path / "run", copy_function=shutil.copyfile
    )
    run_directory.chmod(0o755)
    (run_directory / "summary.json").chmod(mode)
    with lock_file(run_directory / ".lock"):
        assert get_mode(write_report(run_directory)) == expected
