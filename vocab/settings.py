"""The flags that building and extending share."""

import dataclasses
import re

from maskwright.flags import REQUIRED, flag
from maskwright.text.settings import MixtureSettings
from maskwright.text.wordpiece import SPECIALS


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearningSettings(MixtureSettings):
    output_dir: str = flag(REQUIRED, "The folder to write the tokenizer to.")
    keep_tokens: str | None = flag(
        None, "Your own tokens, such as ___,[NAME]. Each stays one piece and is never masked.", literal=True
    )

    @property
    def kept(self) -> list[str]:
        tokens = dict.fromkeys(re.findall(r"[^,\s]+", self.keep_tokens or ""))
        return [token for token in tokens if token not in SPECIALS.values()]
