"""A model or tokenizer named by a folder or by its name on the Hugging Face Hub."""

import contextlib
import dataclasses
import functools
import logging
import pathlib
import re
from typing import Any

from maskwright import storage
from maskwright.errors import UserError

_OLDER_NAMES = {"config.json": "bert_config.json"}
_HUB_NAME = re.compile(r"(?P<name>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>[\w./-]+))?")


@dataclasses.dataclass(frozen=True)
class Repo:
    """The files of one model or tokenizer, wherever they are."""

    flag: str  # what the user wrote, such as `--tokenizer=vocab/`, for messages
    location: str
    on_hub: bool = False
    revision: str | None = None

    @classmethod
    def named(cls, flag: str, value: str) -> "Repo":
        given = f"--{flag}={value}"
        if storage.is_folder(value):
            return cls(given, value)
        if storage.exists(value):
            raise UserError(f"{given} is a file. Give the folder that holds it.")
        match = _HUB_NAME.fullmatch(value)
        if not match or value.endswith((".txt", ".json")) or storage.is_folder(value.partition("/")[0]):
            raise UserError(f"{given}: there is no such file or folder. Check the path.")
        return cls(given, match["name"], on_hub=True, revision=match["revision"])

    def find(self, name: str) -> str | None:
        """Return the path of one of its files, downloaded if need be, or None if it has no such file."""
        if self.on_hub:
            found = _download(self, name)
        else:
            found = path if storage.exists(path := storage.join(self.location, name)) else None
        return found or (self.find(_OLDER_NAMES[name]) if name in _OLDER_NAMES else None)

    def json(self, name: str) -> dict[str, Any]:
        """Return the object in one of its JSON files, or an empty one if it has no such file."""
        path = self.find(name)
        return storage.read_json(path) if path else {}


@functools.cache
def _download(repo: Repo, name: str) -> str | None:
    from huggingface_hub import errors, hf_hub_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return hf_hub_download(repo.location, name, revision=repo.revision)
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.RevisionNotFoundError:
        raise UserError(f"{repo.flag}: the model has no such revision. Check what follows the @.") from None
    except (errors.HfHubHTTPError, errors.HFValidationError):
        raise UserError(
            f"{repo.flag} is neither a folder nor a model that the Hub will serve. "
            "Check the spelling; for a private or gated model, run `hf auth login` first."
        ) from None
    except errors.LocalEntryNotFoundError as error:
        _confirm_absent(repo, name, error.__cause__)
        return None
    except Exception as error:  # the client, its transport and its storage back end each have errors of their own
        raise UserError(
            f"{repo.flag}: the download of {name} failed ({type(error).__name__}: {error}). "
            "Check the network and the free space, then run the command again."
        ) from None


def _confirm_absent(repo: Repo, name: str, cause: BaseException | None) -> None:
    """Raise unless the model is known to lack a file that the Hub did not serve, since it would be read wrongly.

    A 404 shows it, now or when the cache was filled. With HF_HUB_OFFLINE set, the cached files are the whole model.
    """
    from huggingface_hub import errors, try_to_load_from_cache

    cached = functools.partial(try_to_load_from_cache, repo.location, revision=repo.revision)
    status = cause.response.status_code if isinstance(cause, errors.HfHubHTTPError) else None
    is_cached = isinstance(config := cached("config.json"), str)
    if status == 404 and is_cached:
        # The client remembers the Hub's own 404 in this way, but not a mirror's bare one.
        snapshot = pathlib.Path(config).parent
        mark = snapshot.parents[1] / ".no_exist" / snapshot.name / name
        with contextlib.suppress(OSError):  # The cache may be read-only.
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
    if status == 404 or cached(name) is not None or (is_cached and isinstance(cause, errors.OfflineModeIsEnabled)):
        return
    trouble = f"answers {status} for {name}" if status else "cannot be reached"
    if is_cached:
        raise UserError(
            f"{repo.flag}: the Hub {trouble}, and the cache does not tell whether the model has {name}. Run the "
            "command again later, or set HF_HUB_OFFLINE=1 if the whole model is in the cache."
        ) from None
    raise UserError(
        f"{repo.flag} is not a folder, and the Hub {trouble}. Check the spelling and the network, "
        f"or run `hf download {repo.location} --local-dir DIR` elsewhere and give that folder."
    ) from None
