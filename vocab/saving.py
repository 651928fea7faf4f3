"""Writing a tokenizer's folder."""

from maskwright import storage
from maskwright.errors import UserError
from maskwright.text.tokenizer import Tokenizer


def save(tokenizer: Tokenizer, folder: str) -> None:
    files = tokenizer.files()
    for name, data in files.items():
        path = storage.join(folder, name)
        if storage.exists(path) and storage.read(path) != data:
            raise UserError(
                f"--output_dir={folder} holds a different vocabulary, which a model may depend on. "
                "Choose another folder, or delete that one."
            )
    storage.write_all(folder, files)
