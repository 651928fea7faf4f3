"""Pretrain an encoder on raw text. The same command resumes."""

from maskwright import command, runtime
from pretrain.settings import PretrainSettings
from pretrain.texts import Texts


def run(settings: PretrainSettings) -> None:
    texts = Texts.open(settings)
    runtime.start_tensorflow()
    from pretrain.job import pretrain

    print(f"The model is in {pretrain(settings, texts)}")


if __name__ == "__main__":
    command.main(PretrainSettings, run, __doc__)
