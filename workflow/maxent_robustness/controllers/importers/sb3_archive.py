"""Read the members of a Stable-Baselines3 zip archive without executing any of its code."""

import base64
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

from maxent_robustness.errors import UserError
from maxent_robustness.storage import inert_pickle

MAX_MEMBER_BYTES = 2**30

ArchiveSource = Path | IO[bytes]


def read_member(source: ArchiveSource, member: str) -> bytes:
    """Return the uncompressed content of `member`, which may have up to `MAX_MEMBER_BYTES`."""
    try:
        with zipfile.ZipFile(source) as archive:
            if archive.getinfo(member).file_size > MAX_MEMBER_BYTES:
                raise UserError(
                    f"the zip's member `{member}` exceeds the limit of {MAX_MEMBER_BYTES:,} bytes",
                    code="limit-exceeded",
                )
            return archive.read(member)
    except KeyError:
        raise UserError(
            f"the zip lacks the member `{member}`, so it is not a Stable-Baselines3 model",
            code="not-an-sb3-archive",
        ) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError) as error:
        raise UserError(f"the zip is corrupt ({error})", code="corrupt-file") from None


def read_pickled_entry(entry: dict[str, Any]) -> Any:
    """Return, as inert data, an entry that Stable-Baselines3 pickled into the member `data`."""
    return inert_pickle.read_pickle(base64.b64decode(entry[":serialized:"]))
