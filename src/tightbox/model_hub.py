"""Models on the Hugging Face Hub, named `hf://user/repo[@revision][/file]`."""

import re
from pathlib import Path
from urllib.parse import unquote

from tightbox.errors import TightboxError

# A name that has been through `pathlib` has lost a slash.
_PREFIX = re.compile(r"hf:/")
_ADDRESS = re.compile(r"hf://?(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>refs/pr/\d+|[^/]+))?(/(?P<file>[^@]*))?")


def is_on_hub(source: str) -> bool:
    return _PREFIX.match(source) is not None


def download(source: str, default_file: str) -> Path:
    """The file in huggingface_hub's cache, fetched if it is not there yet. An OpenVINO export brings its weights."""
    address = _ADDRESS.fullmatch(source)
    if address is None:
        raise TightboxError(f"{source} is not an address on the Hub. Write hf://user/repo[@revision][/file].")
    file = address["file"] or ""
    if not Path(file).suffix:
        file = f"{file.rstrip('/')}/{default_file}".lstrip("/")
    revision = address["revision"] and unquote(address["revision"])
    if file.endswith(".xml"):
        _fetch(address["repo"], file.removesuffix(".xml") + ".bin", revision)
    return _fetch(address["repo"], file, revision)


def _fetch(repo: str, file: str, revision: str | None) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repo, file, revision=revision))
    except errors.LocalEntryNotFoundError as error:
        raise TightboxError(
            f"{file} of {repo} is not in the cache, and the Hub can't be reached. Check the connection."
        ) from error
    except errors.EntryNotFoundError as error:
        raise TightboxError(f"{repo} on the Hub has no {file}. Name the model in it: hf://{repo}/FILE.") from error
    except errors.RevisionNotFoundError as error:
        raise TightboxError(f"{repo} on the Hub has no branch, tag or commit {revision!r}. Check it.") from error
    except errors.RepositoryNotFoundError as error:
        raise TightboxError(
            f"The Hub has no model {repo} that you may read. Check the name; for a private one, run `hf auth login`."
        ) from error
    except (errors.HfHubHTTPError, ValueError) as error:
        raise TightboxError(f"Could not fetch {file} of {repo} from the Hub: {error}") from error
