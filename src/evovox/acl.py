"""A file's mode and POSIX access control list (ACL), read and written as one value."""

import errno
import os
import stat
import struct
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

READ = 0o4
EXECUTE = 0o1
_ALL = 0o7

# Linux's extended attribute: see include/uapi/linux/posix_acl.h and posix_acl_xattr.h.
_ATTRIBUTE = "system.posix_acl_access"
_HEADER = struct.pack("<I", 2)
_ENTRY = struct.Struct("<HHI")
_OWNER_TAG = 0x01
_NAMED_USER_TAG = 0x02
_GROUP_TAG = 0x04
_NAMED_GROUP_TAG = 0x08
_MASK_TAG = 0x10
_OTHER_TAG = 0x20
_NO_ID = 0xFFFFFFFF


class AclEntry(NamedTuple):
    """One entry of an ACL."""

    tag: int
    bits: int  # rwx
    id: int = _NO_ID  # of a named user or group

    @property
    def is_user(self) -> bool:
        """Whether the entry is for a named user."""
        return self.tag == _NAMED_USER_TAG


@dataclass(frozen=True)
class Permissions:
    """Effective rwx bits. With an ACL, the group bits of `st_mode` are only its mask."""

    owner: int
    group: int
    other: int
    named_entries: tuple[AclEntry, ...] = ()
    special_bits: int = 0  # setuid, setgid and sticky, at their positions in the mode

    @staticmethod
    def from_path(path: Path) -> "Permissions":
        """Read the permissions of `path`, following symbolic links.

        Raises:
            OSError: `path` or its ACL cannot be read.
        """
        mode = stat.S_IMODE(path.stat().st_mode)
        mask = mode >> 3 & _ALL
        entries = [entry._replace(bits=entry.bits & mask) for entry in _read_acl(path)]
        return Permissions(
            owner=mode >> 6 & _ALL,
            group=next((entry.bits for entry in entries if entry.tag == _GROUP_TAG), mask),
            other=mode & _ALL,
            named_entries=tuple(e for e in entries if e.tag in (_NAMED_USER_TAG, _NAMED_GROUP_TAG)),
            special_bits=mode & ~0o777,
        )

    def apply(self, path: Path) -> None:
        """Replace the mode and the ACL of `path`, with no wider access in between.

        Raises:
            OSError: The caller does not own `path`, or its file system has no permissions.
        """
        entries = [
            AclEntry(_OWNER_TAG, self.owner),
            AclEntry(_GROUP_TAG, self.group),
            AclEntry(_OTHER_TAG, self.other),
        ]
        mask = self.group
        if self.named_entries:
            mask |= self.other  # Linux ignores an ACL whose mask is 0, and so its deny entries
            for entry in self.named_entries:
                mask |= entry.bits
            entries += [*self.named_entries, AclEntry(_MASK_TAG, mask)]
        if sys.platform == "linux" and (self.named_entries or _read_acl(path)):
            entries.sort(key=lambda entry: (entry.tag, entry.id))
            os.setxattr(path, _ATTRIBUTE, _HEADER + b"".join(_ENTRY.pack(*e) for e in entries))
        path.chmod(self.special_bits | self.owner << 6 | mask << 3 | self.other)


def _read_acl(path: Path) -> list[AclEntry]:
    if sys.platform != "linux":
        return []
    try:
        content = os.getxattr(path, _ATTRIBUTE)
    except OSError as error:
        if error.errno in (errno.ENODATA, errno.ENOTSUP):
            return []
        raise
    return [AclEntry(*fields) for fields in _ENTRY.iter_unpack(content[len(_HEADER) :])]
