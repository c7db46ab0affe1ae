"""Read permissions, so that no output is readable by more users than its source audio."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

from evovox.acl import EXECUTE, READ, Permissions

_FILE_MODE = 0o666
_DIRECTORY_MODE = 0o777


@dataclass(frozen=True)
class ReadPermissions:
    """The users other than the owner who may read a file. `a & b` allows those that both allow.

    Attributes:
        is_public: Whether all users may.
        group_id: Otherwise, the group whose members may, or None for the owner only.
    """

    is_public: bool = False
    group_id: int | None = None

    @staticmethod
    def from_sources(source_paths: Iterable[Path], output_path: Path) -> "ReadPermissions":
        """Return the permissions for `output_path`: the users who can read all of `source_paths`.

        Each parent directory of a source restricts them too, unless it also contains the output.
        """
        # A symbolic link at the output path is replaced, not followed.
        is_directory = output_path.is_dir()
        location = (
            output_path.resolve()
            if is_directory
            else output_path.parent.resolve() / output_path.name
        )
        paths = [path.resolve() for path in source_paths if path.exists()]
        if not all(map(Path.exists, paths)):  # /dev/fd/N of a pipe or of a deleted file
            return OWNER_ONLY
        directories = {parent for path in paths for parent in path.parents} - set(location.parents)
        limits = [ReadPermissions.from_path(path) for path in paths]
        limits += [ReadPermissions.from_path(directory, EXECUTE) for directory in directories]
        return reduce(ReadPermissions.__and__, limits, PUBLIC)

    @staticmethod
    def from_path(path: Path, access: int = READ) -> "ReadPermissions":
        """Return the widest class of users who all have `access` to `path`, by mode and ACL.

        Args:
            path: A file or a directory.
            access: `acl.READ` or `acl.EXECUTE`.
        """
        permissions = Permissions.from_path(path)
        denials = [entry for entry in permissions.named_entries if not entry.bits & access]
        # A denied user may be in the owning group. A denied group does not override that group.
        if not permissions.group & access or any(entry.is_user for entry in denials):
            return OWNER_ONLY
        if permissions.other & access and not denials:
            return PUBLIC
        return ReadPermissions(group_id=path.stat().st_gid)

    def __and__(self, other: "ReadPermissions") -> "ReadPermissions":
        if self.is_public or other.is_public:
            return other if self.is_public else self
        return self if self == other else OWNER_ONLY

    @property
    def mode_mask(self) -> int:
        """The mode bits that a file with these permissions may have."""
        if self.is_public:
            return _DIRECTORY_MODE
        return stat.S_IRWXU if self.group_id is None else stat.S_IRWXU | stat.S_IRWXG

    def restrict_path(self, path: Path, permissions: Permissions | None = None) -> None:
        """Set the mode and ACL of a file or directory, without access for any other user.

        Args:
            path: The file or directory. Its group becomes `group_id`, if possible.
            permissions: The widest mode and ACL to set. By default, its current ones.
        """
        current = Permissions.from_path(path)
        permissions = permissions or current
        if not self.is_public:
            if self.group_id not in (None, path.stat().st_gid):
                with suppress(OSError):  # only a member can assign a file to a group
                    os.chown(path, -1, self.group_id)
            is_shared = self.group_id == path.stat().st_gid
            denials = [e._replace(bits=0) for e in permissions.named_entries if not e.bits & READ]
            permissions = replace(
                permissions,
                group=permissions.group if is_shared else 0,
                other=0,
                named_entries=tuple(denials) if is_shared else (),
            )
        if permissions != current:
            with suppress(PermissionError):  # FAT and some network file systems have no modes
                permissions.apply(path)

    def create_file(self, path: Path, replaced_path: Path | None = None) -> None:
        """Create an empty file that no other user can open.

        Args:
            path: The new file, which must not exist.
            replaced_path: The file that it will replace, whose mode, ACL and group it keeps.
        """
        if self.is_public and not replaced_path:
            path.touch(_FILE_MODE, exist_ok=False)
            return
        # The first file only shows the effect of the umask and of the directory's default ACL.
        # An open descriptor survives a chmod, so the real file starts out private.
        path.touch(_FILE_MODE & self.mode_mask, exist_ok=False)
        permissions = Permissions.from_path(replaced_path or path)
        path.unlink()
        path.touch(_FILE_MODE & OWNER_ONLY.mode_mask, exist_ok=False)
        if replaced_path and replaced_path.stat().st_gid != path.stat().st_gid:
            try:
                os.chown(path, -1, replaced_path.stat().st_gid)
            except OSError:  # members of the old and the new group change class
                common_bits = permissions.group & permissions.other
                for entry in permissions.named_entries:
                    common_bits &= entry.bits
                permissions = replace(permissions, group=common_bits, other=common_bits)
        self.restrict_path(path, permissions)

    def create_directory(self, directory: Path) -> None:
        """Create `directory` and any missing parents, and restrict it even if it already exists."""
        directory.mkdir(_DIRECTORY_MODE & self.mode_mask, parents=True, exist_ok=True)
        self.restrict_path(directory)


PUBLIC = ReadPermissions(is_public=True)
OWNER_ONLY = ReadPermissions()


def create_parent_directories(source_path: Path, output_path: Path) -> ReadPermissions:
    """Create the missing parents of `output_path`, each restricted like that of `source_path`.

    Returns:
        The permissions for `output_path` itself.
    """
    missing_parents = [parent for parent in output_path.parents if not parent.exists()]
    pairs = list(zip(missing_parents, source_path.absolute().parents, strict=False))
    for parent, source_parent in reversed(pairs):
        ReadPermissions.from_sources([source_parent], parent).create_directory(parent)
    return ReadPermissions.from_sources([source_path], output_path)
